"""Makes a new CT file from the few attributes that a model needs. Nothing else is carried over."""

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset, config
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from node.cohort.pseudonyms import uid_for
from node.imaging import reading
from node.imaging.decoding import PixelData
from node.imaging.parsing import UnreadableError, encode, parse
from node.imaging.technique import (
    MACROS,
    USUAL_DOSE,
    Attributes,
    Technique,
    attributes_by_frame,
    names_an_agent,
)
from node.storage.keys import SiteKey

NUMBERS = (
    *("Rows", "Columns", "SamplesPerPixel", "NumberOfFrames", "PixelRepresentation"),
    *("BitsAllocated", "BitsStored", "HighBit", "RescaleSlope", "RescaleIntercept"),
    *("PixelPaddingValue", "PixelPaddingRangeLimit"),
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness", "KVP"),
    *("InstanceNumber", "AcquisitionNumber", "FrameAcquisitionNumber"),
    *("TemporalPositionIndex", "TemporalPositionIdentifier"),
    *USUAL_DOSE,
)
WORDS = (
    *("Modality", "Manufacturer", "ManufacturerModelName", "PhotometricInterpretation"),
    *("ImageType", "FrameType", "VolumeBasedCalculationTechnique", "RescaleType"),
    *("ConvolutionKernel", "ConvolutionKernelGroup", "ContrastBolusAgentAdministered"),
)
"""Written by the scanner, and not typed by anyone."""
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
SEQUENCES = tuple(
    f"{name}Sequence" for name in ("SharedFunctionalGroups", "PerFrameFunctionalGroups", *MACROS)
)
_TAGS = {keyword: Tag(keyword) for keyword in (*NUMBERS, *WORDS, *SEQUENCES)}
_KEYWORDS = {tag: keyword for keyword, tag in _TAGS.items()}


def pseudonymised(file: reading.DicomFile, pseudonym: str, key: SiteKey) -> bytes:
    header = file.header
    try:
        image = _allowed(header, key)
        image.SpecificCharacterSet, image.SOPClassUID = "ISO_IR 192", header.SOPClassUID
        image.PatientID, image.PatientIdentityRemoved = pseudonym, "YES"
        for keyword in UIDS:
            setattr(image, keyword, uid_for(reading.text(header, keyword), key))
        image.LossyImageCompression = "01" if _technique(header).is_lossy else "00"
        _state_energy(image, header)
        image.add_new("PixelData", "OW", _bare_pixels(file))
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        return encode(image)
    except reading.PARSE_ERRORS:
        raise UnreadableError("an image's header is damaged") from None


def _allowed(source: Dataset, key: SiteKey) -> Dataset:
    kept = Dataset()
    for tag in _KEYWORDS.keys() & source.keys():
        keyword, kind = _KEYWORDS[tag], dictionary_VR(tag)
        value: object = None
        if keyword in SEQUENCES:
            value = [_allowed(item, key) for item in reading.items(source, keyword)]
        elif keyword in WORDS:
            value = reading.text(source, keyword)
        elif numbers := reading.numbers(source, keyword):
            value = [_written(each, kind) for each in numbers]
            if kind == "US or SS":
                kind = "SS" if numbers[0] < 0 else "US"
        kept.add(DataElement(tag, kind, value, validation_mode=config.IGNORE))
    # These may be typed by hand, so only their sense is kept.
    if (has_agent := names_an_agent(Attributes(source, {}))) is not None:
        kept.ContrastBolusAgent = "CONTRAST" if has_agent else "NONE"
    if stack := reading.text(source, "StackID"):
        kept.StackID = stack if stack.isdigit() and len(stack) < 4 else uid_for(stack, key)[-16:]
    return kept


def _written(number: float, kind: str) -> str | float:
    """Anew, as the source may have a decimal comma."""
    if kind == "DS":
        return format_number_as_ds(number)
    return number if kind == "FD" else int(number)


def _state_energy(image: Dataset, source: Dataset) -> None:
    """In the standard's attribute, as the text or private attribute that gave it is not kept."""
    groups = reading.items(image, "PerFrameFunctionalGroupsSequence")
    frames = zip(groups, attributes_by_frame(source), strict=True)
    for holder, attributes in frames if groups else [(image, Attributes(source, {}))]:
        if kev := Technique.of(attributes).spectrum.kev:
            energy = Dataset()
            energy.MonoenergeticEnergyEquivalent = kev
            holder.MultienergyCTCharacteristicsSequence = [energy]


def _technique(header: Dataset) -> Technique:
    return Technique.of(Attributes(header, {}))


def _bare_pixels(file: reading.DicomFile) -> bytes:
    """Decoded, as a codestream can hold comments, and unused bits an overlay."""
    stored = PixelData(parse(file.read()))
    count = int(reading.number(file.header, "NumberOfFrames") or 1)
    frames = np.stack([stored.frame(index, raw=True) for index in range(count)])
    return frames.astype(frames.dtype.newbyteorder("<")).tobytes()
