"""De-identifies what a cohort stores: patient IDs, UIDs, CT files and notes.

A pseudonym is a keyed hash, so it is the same in every cohort that one node builds.
"""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

import numpy as np
from pydicom import DataElement, Dataset, FileMetaDataset, config
from pydicom.datadict import dictionary_VR
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian
from pydicom.valuerep import format_number_as_ds

from node.fhir.matching import MatchedPatient
from node.fhir.source import Json, objects
from node.imaging import reading
from node.imaging.parsing import UnreadableError, encode
from node.imaging.reading import text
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
"""Text attributes that the scanner writes. Nobody can type a name into these."""
UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")
SEQUENCES = tuple(
    f"{name}Sequence" for name in ("SharedFunctionalGroups", "PerFrameFunctionalGroups", *MACROS)
)
_TAGS = {keyword: Tag(keyword) for keyword in (*NUMBERS, *WORDS, *SEQUENCES)}
_KEYWORDS = {tag: keyword for keyword, tag in _TAGS.items()}

PEOPLE = (
    *("PatientName", "OtherPatientNames", "OperatorsName", "ReviewerName", "ContentCreatorName"),
    *("ReferringPhysicianName", "PhysiciansOfRecord"),
)
SHORTEST_NUMBER = 4
"""A shorter number is removed from a note only where it is a whole word."""
SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "ø": "oe", "å": "aa"})


def _uid_for(uid: str, key: SiteKey) -> str:
    return f"2.25.{int(key.digest(uid.encode(), 'cohort uid')[:32], 16)}"


def pseudonymised(file: reading.DicomFile, pseudonym: str, key: SiteKey) -> bytes:
    """Makes a new CT file that has only the attributes listed above. Nothing else is copied."""
    header = file.header
    try:
        image = _allowed(header, key)
        image.SpecificCharacterSet, image.SOPClassUID = "ISO_IR 192", header.SOPClassUID
        image.PatientID, image.PatientIdentityRemoved = pseudonym, "YES"
        for keyword in UIDS:
            setattr(image, keyword, _uid_for(reading.text(header, keyword), key))
        is_lossy = Technique.of(Attributes(header, {})).is_lossy
        image.LossyImageCompression = "01" if is_lossy else "00"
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
            value = [_formatted(each, kind) for each in numbers]
            if kind == "US or SS":
                kind = "SS" if numbers[0] < 0 else "US"
        kept.add(DataElement(tag, kind, value, validation_mode=config.IGNORE))
    # These may be typed by hand, so only their meaning is kept.
    if (has_agent := names_an_agent(Attributes(source, {}))) is not None:
        kept.ContrastBolusAgent = "CONTRAST" if has_agent else "NONE"
    if stack := reading.text(source, "StackID"):
        kept.StackID = stack if stack.isdigit() and len(stack) < 4 else _uid_for(stack, key)[-16:]
    return kept


def _formatted(number: float, kind: str) -> str | float:
    """Formats a number again, because the source may have a decimal comma."""
    if kind == "DS":
        return format_number_as_ds(number)
    return number if kind == "FD" else int(number)


def _state_energy(image: Dataset, source: Dataset) -> None:
    """Writes the keV in the standard attribute, as the text or private one is not copied."""
    groups = reading.items(image, "PerFrameFunctionalGroupsSequence")
    frames = zip(groups, attributes_by_frame(source), strict=True)
    for holder, attributes in frames if groups else [(image, Attributes(source, {}))]:
        if kev := Technique.of(attributes).spectrum.kev:
            energy = Dataset()
            energy.MonoenergeticEnergyEquivalent = kev
            holder.MultienergyCTCharacteristicsSequence = [energy]


def _bare_pixels(file: reading.DicomFile) -> bytes:
    """Decodes the pixels: compressed data can hold comments, and unused bits an overlay."""
    stored = file.pixel_data()
    count = int(reading.number(file.header, "NumberOfFrames") or 1)
    frames = np.stack([stored.frame(index, raw=True) for index in range(count)])
    return frames.astype(frames.dtype.newbyteorder("<")).tobytes()


def scrubbed(note: str, patient: MatchedPatient, header: Dataset) -> str:
    """Removes the patient's names, numbers and birth date, whatever their case or spacing."""
    people = [each.resource for each in patient.entries]
    people += [contact for each in people for contact in objects(each.get("contact"))]
    names = [text(header, keyword) for keyword in ("PatientName", "OtherPatientNames")]
    names += [name for each in people for name in _names(each)]
    numbers = [text(header, keyword) for keyword in ("PatientID", "AccessionNumber")]
    numbers += [number for each in people for number in _numbers(each)]

    words = {word for name in names for word in re.findall(r"[^\W\d_]+", _composed(name).lower())}
    words |= {word.translate(SPELT_OUT) for word in words}
    patterns = [_word(_folded(word)) for word in words if len(word) > 1 or not word.isascii()]
    patterns += [_number(parts) for each in numbers if (parts := re.findall(r"\w", _folded(each)))]
    patterns += [pattern for each in people for pattern in _birthdays(each)]

    note = _composed(note)
    letters, plain = list(note), _folded(note)
    for found in (found for pattern in patterns for found in re.finditer(pattern, plain)):
        letters[found.start() : found.end()] = " " * len(found[0])
    return " ".join("".join(letters).split())


_DAY, _YEAR, _GAP = r"(?:[0-2]?\d|3[01])", r"(?:19|20)\d\d", r"[\s./_-]{1,2}"
_MONTH = r"(?:jan|feb|mar(?!g)|apr|ma[iy]|ju[nl]|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}"
DATE_IN_A_NAME = (
    rf"(?<!\d)(?:{_YEAR}\D{{1,2}}{_DAY}\D{{1,2}}{_DAY}|(?:{_DAY}{_GAP}){{1,2}}{_YEAR}"
    rf"|{_DAY}[./-]{_DAY}[./-]\d\d|(?:{_DAY}[\s./_-]*)?(?<![a-z]){_MONTH}[\s./_-]*"
    rf"(?:{_DAY}\W+)?{_YEAR}|{_DAY}[\s./_-]*{_MONTH}[\s./_-]*\d\d)(?!\d)"
)
"""Dose levels, as in 70/63/56, are no day and month."""


def without_people(roi_name: str, header: Dataset) -> str:
    """Puts # for dates and long numbers, and for the ID and the names in the file's header."""
    names = " ".join(text(header, keyword) for keyword in PEOPLE)
    words = [e for e in re.findall(r"[^\W\d_]+", _composed(names).lower()) if len(e) > 1]
    words = [_folded(each) for word in words for each in (word, word.translate(SPELT_OUT))]
    patterns = [re.escape(each) if len(each) > 3 else _word(each) for each in words]
    if parts := re.findall(r"\w", _folded(text(header, "PatientID"))):
        patterns.append(_number(parts))
    roi_name = _composed(roi_name)
    letters, plain = list(roi_name), _folded(roi_name)
    for pattern in (*patterns, r"\d{6,}", DATE_IN_A_NAME):
        for found in re.finditer(pattern, plain):
            letters[found.start() : found.end()] = "#" * len(found[0])
    return re.sub("#+", "#", "".join(letters))


def _as_list(value: object) -> list[object]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _names(person: Json) -> Iterator[str]:
    for name in objects(_as_list(person.get("name"))):
        yield from (
            str(e) for part in ("text", "family", "given") for e in _as_list(name.get(part))
        )


def _numbers(person: Json) -> Iterator[str]:
    for each in objects(person.get("identifier")) + objects(person.get("telecom")):
        value = str(each.get("value") or "")
        yield value
        if len(bare := re.sub(r"^[\D0]+", "", value)) > SHORTEST_NUMBER:  # as people write it
            yield bare
    for address in objects(_as_list(person.get("address"))):
        for part in ("text", "line", "postalCode"):
            yield from map(str, _as_list(address.get(part)))


def _birthdays(person: Json) -> Iterator[str]:
    with suppress(ValueError):
        born = date.fromisoformat(str(person.get("birthDate")))
        day, year = rf"0?{born.day}(?:st|nd|rd|th)?", rf"(?:{born.year // 100})?{born:%y}"
        month = rf"(?:0?{born.month}|{born:%b}[a-z]*)".lower()
        for order in ((year, month, day), (day, month, year), (month, day, year)):
            yield r"(?<!\d)" + r"\W{1,2}".join(order) + r"(?!\d)"
        yield f"{born:%Y%m%d}"


def _word(word: str) -> str:
    """The pattern has no \\b, because some writing systems put no space between words."""
    return rf"(?<![a-z]){re.escape(word)}(?![a-z])"


def _number(parts: list[str]) -> str:
    if len(parts) < SHORTEST_NUMBER:
        return rf"\b{''.join(parts)}\b"
    return r"(?<![1-9])" + r"\W{0,2}".join(parts) + r"(?!\d)"


def _composed(written: str) -> str:
    return unicodedata.normalize("NFC", written)


def _folded(written: str) -> str:
    """The text in lower case and without accents, with its length unchanged."""
    return "".join(unicodedata.normalize("NFD", letter)[0].lower()[0] for letter in written)
