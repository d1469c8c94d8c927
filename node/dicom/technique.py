"""How a slice was acquired and reconstructed, wherever its file's class keeps that."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.uid import (
    HTJ2K,
    JPEG2000,
    JPEGBaseline8Bit,
    JPEGExtended12Bit,
    JPEGLSNearLossless,
)

from node.dicom.reading import items, number, text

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
    "ContrastBolusUsage",
)


class Attributes:
    """A frame's own functional groups come first, then the shared ones, then the file's header."""

    def __init__(self, header: Dataset, holders: dict[int, Dataset]) -> None:
        self.header, self._holders = header, holders

    def holder(self, keyword: str) -> Dataset:
        return self._holders.get(tag_for_keyword(keyword) or 0, self.header)

    def text(self, *keywords: str) -> str:
        """The first that has a value, in capitals."""
        return next(filter(None, (text(self.holder(k), k).upper() for k in keywords)), "")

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
    kind: frozenset[str]
    """The words of its image type, such as DERIVED, LOCALIZER or MIP."""
    kernel: str
    thickness_mm: float
    kilovolts: float
    has_contrast: bool | None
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
        return cls(
            kind=frozenset(re.findall(r"\w+", " ".join(kind))),
            kernel=f"{found.text('ConvolutionKernel')}\\{found.text('ConvolutionKernelGroup')}",
            thickness_mm=found.number("SliceThickness") or 0.0,
            kilovolts=found.number("KVP") or 0.0,
            has_contrast=_has_contrast(found),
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
    if items(found.holder("ContrastBolusAgentSequence"), "ContrastBolusAgentSequence"):
        return True
    agent = found.text("ContrastBolusAgent")
    return names_an_agent(agent) if agent else None


def names_an_agent(agent: str) -> bool:
    return agent not in ("NONE", "NO", "N", "0")


def _is_lossy(found: Attributes) -> bool:
    """The flag outlasts decompression. Where a syntax may be either, no flag counts as lossy."""
    flag, syntax = found.number("LossyImageCompression"), found.header.file_meta.TransferSyntaxUID
    if syntax in (JPEG2000, HTJ2K, JPEGLSNearLossless):
        return flag != 0
    return flag == 1 or syntax in (JPEGBaseline8Bit, JPEGExtended12Bit)
