"""Reads how a slice was acquired and reconstructed, from single-frame or multi-frame files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.uid import JPEGBaseline8Bit, JPEGExtended12Bit

from node.imaging import spectral
from node.imaging.contrast import description_denies, says_contrast
from node.imaging.decoding import MAY_BE_LOSSY
from node.imaging.reading import items, number, numbers, text

MACROS = (
    "UnassignedSharedConvertedAttributes",
    "UnassignedPerFrameConvertedAttributes",
    "PlanePosition",
    "PlaneOrientation",
    "PixelMeasures",
    "PixelValueTransformation",
    "FrameContent",
    "CTImageFrameType",
    "CTReconstruction",
    "CTXRayDetails",
    "CTExposure",
    "FrameVOILUT",
    "ContrastBolusUsage",
    "MultienergyCTCharacteristics",
)
USUAL_DOSE = {
    "CTDIvol": 12.0,
    "XRayTubeCurrentInmA": 200.0,
    "XRayTubeCurrent": 200.0,
    "ExposureInmAs": 150.0,
    "Exposure": 150.0,
}
"""Typical values for a diagnostic neck CT, in mGy, mA and mAs. The first one stated is used."""
DESCRIPTIONS = ("SeriesDescription", "FrameComments", "ImageComments", "DerivationDescription")
_ATTENUATION_CT = re.compile(r"\b(AC ?CT|CT ?AC|ATTENUATION|LOW ?DOSE|LD ?CT)\b")
BONE_WINDOW_HU = 1000
"""Soft tissue is shown in a window of 300 to 500 HU, and bone or lung in one of 1,500 or more."""


class Sharpness(IntEnum):
    """How sharp a reconstruction kernel is."""

    SOFT = 0
    MEDIUM = 1
    SHARP = 2


SOFT, MEDIUM, SHARP = Sharpness

# Vendors' names for their kernels. The first pattern that matches decides.
_KERNELS = {
    # Canon and Toshiba. The number is a family, and not a scale: FC64 is for the brain.
    r"\bFC(3\d|5\d|8\d|90)": SHARP,
    r"\bFC[01][45]|BODY.?SHARP": MEDIUM,
    r"\bFC\d\d": SOFT,
    # GE, United Imaging (B_SOFT_B, B_VSHARP_C), Philips IMR, and the standard's groups.
    r"BONE|LUNG|EDGE|SHARP|ULTRA|INNER.?EAR": SHARP,
    r"DETAIL|DTL|CHE?ST": MEDIUM,
    r"SOFT|STANDARD|STN?D|SMOOTH|ROUTINE|BRAIN|BODY": SOFT,
    # Siemens: a family, then a resolution index. B50f, Br59, Hr64, and U for ultra-high.
    r"\b(U[A-Z]?\d\d|[B-Z][A-Z]?5\d|[A-Z]{1,2}[6-9]\d)": SHARP,
    r"\b[B-Z][A-Z]?4[5-9]": MEDIUM,
    r"\b[BCDHIJQST][A-Z]?[1-4]\d": SOFT,
    # Philips.
    r"^(D|E|L|Y[A-F])$": SHARP,
    r"^[EU]?C$": MEDIUM,
    r"^[CEUX]?[AB]$": SOFT,
}
_HITACHI = re.compile(r"HITACHI|FUJI")
_HITACHI_LUNG_OR_BONE = re.compile(r"F?[24]\d[A-Z]?")


def _sharpness_of(kernel: str, manufacturer: str, window_width: float | None) -> Sharpness:
    """Takes text in capitals. For an unknown kernel, the scanner's window width is a hint."""
    names = [name.strip() for name in kernel.split("\\")]
    if _HITACHI.search(manufacturer) and any(map(_HITACHI_LUNG_OR_BONE.fullmatch, names)):
        return SHARP
    known = []
    for name in names:
        known += [sharpness for regex, sharpness in _KERNELS.items() if re.search(regex, name)][:1]
    return max(known, default=MEDIUM if (window_width or 0) >= BONE_WINDOW_HU else SOFT)


class Attributes:
    """A frame's attributes: from its own functional groups, else shared ones, else the header."""

    def __init__(self, header: Dataset, holders: dict[int, Dataset]) -> None:
        self.header, self._holders = header, holders

    def holder(self, keyword: str) -> Dataset:
        return self._holders.get(tag_for_keyword(keyword) or 0, self.header)

    def datasets(self) -> list[Dataset]:
        return [*{id(each): each for each in self._holders.values()}.values(), self.header]

    def items(self, keyword: str) -> list[Dataset]:
        return items(self.holder(keyword), keyword)

    def text(self, *keywords: str) -> str:
        """The first of these attributes that has a value, in capitals."""
        return next(filter(None, (text(self.holder(k), k).upper() for k in keywords)), "")

    def numbers(self, keyword: str) -> list[float]:
        return numbers(self.holder(keyword), keyword)

    def number(self, *keywords: str) -> float | None:
        found = (number(self.holder(keyword), keyword) for keyword in keywords)
        return next((each for each in found if each is not None), None)


def attributes_by_frame(header: Dataset) -> Iterator[Attributes]:
    shared = _holders_in(items(header, "SharedFunctionalGroupsSequence"))
    for own in items(header, "PerFrameFunctionalGroupsSequence"):
        yield Attributes(header, shared | _holders_in([own]))


def _holders_in(groups: list[Dataset]) -> dict[int, Dataset]:
    return {
        tag: item
        for group in groups
        for macro in MACROS
        for item in items(group, f"{macro}Sequence")
        for tag in item.keys()  # noqa: SIM118 - iterating would decode every value
    }


@dataclass(frozen=True)
class Technique:
    """How one slice was acquired and reconstructed."""

    kind: frozenset[str]
    """The words of its image type, such as DERIVED, LOCALIZER or MIP."""
    kernel: str
    sharpness: Sharpness
    thickness_mm: float
    kilovolts: float
    spectrum: spectral.Spectrum
    dose: float | None
    """The dose as a share of the usual dose."""
    least_dose: float | None
    """The same by the lowest measure. Some vendors' values are always low, so it only breaks
    ties."""
    is_called_low_dose: bool
    has_contrast: bool | None
    is_contrast_in_doubt: bool
    """A protocol may name its agent on every series, even on those before the injection."""
    is_lossy: bool
    stack: str
    phase: float
    acquisition: float
    acquired_at: str

    @classmethod
    def of(cls, found: Attributes) -> Self:
        kind = [found.text("FrameType", "ImageType"), found.text("VolumeBasedCalculationTechnique")]
        if found.holder("ImageType") is not found.header:  # as it was before conversion
            kind.append(found.text("ImageType"))
        kernel = f"{found.text('ConvolutionKernel')}\\{found.text('ConvolutionKernelGroup')}"
        image_type, descriptions = " ".join(kind), [found.text(each) for each in DESCRIPTIONS]
        return cls(
            kind=frozenset(re.findall(r"\w+", image_type)),
            kernel=kernel,
            sharpness=_sharpness_of(
                kernel, found.text("Manufacturer"), found.number("WindowWidth")
            ),
            thickness_mm=found.number("SliceThickness") or 0.0,
            kilovolts=found.number("KVP") or 0.0,
            spectrum=spectral.spectrum_of(found.datasets(), image_type, descriptions),
            dose=next(_doses(found), None),
            least_dose=min(_doses(found), default=None),
            is_called_low_dose=bool(_ATTENUATION_CT.search(re.sub("[_-]", " ", descriptions[0]))),
            has_contrast=_has_contrast(found),
            is_contrast_in_doubt=description_denies(descriptions[0])
            or found.number("ContrastBolusVolume") == 0,
            is_lossy=_is_lossy(found),
            stack=found.text("StackID"),
            phase=found.number("TemporalPositionIndex", "TemporalPositionIdentifier") or 0,
            acquisition=found.number("FrameAcquisitionNumber", "AcquisitionNumber") or 0,
            acquired_at=found.text("FrameAcquisitionDateTime", "AcquisitionDateTime")
            or found.text("AcquisitionDate") + found.text("AcquisitionTime"),
        )


def _has_contrast(found: Attributes) -> bool | None:
    """Many scanners leave the agent out even when there was one."""
    if given := found.text("ContrastBolusAgentAdministered"):
        return given == "YES"
    return names_an_agent(found)


def names_an_agent(found: Attributes) -> bool | None:
    """Text that denies contrast outweighs a coded agent, which may come with the protocol."""
    written = says_contrast(found.text("ContrastBolusAgent"))
    meanings = (text(each, "CodeMeaning") for each in found.items("ContrastBolusAgentSequence"))
    coded = {says_contrast(each) if each else True for each in meanings} - {None}
    return any(coded) if coded and written is not False else written


def _doses(found: Attributes) -> Iterator[float]:
    for keyword, usual in USUAL_DOSE.items():
        if (stated := found.number(keyword) or 0) > 0:
            yield stated / usual


def _is_lossy(found: Attributes) -> bool:
    """The flag survives decompression. If a syntax may be lossy, a missing flag means lossy."""
    flag, syntax = found.number("LossyImageCompression"), found.header.file_meta.TransferSyntaxUID
    if syntax in MAY_BE_LOSSY:
        return flag != 0
    return flag == 1 or syntax in (JPEGBaseline8Bit, JPEGExtended12Bit)
