"""Finds endoscopic stills in DICOM, and reads from their headers what was examined."""

import re
from collections.abc import Iterable

from pydicom import Dataset
from pydicom.uid import (
    SecondaryCaptureImageStorage,
    VideoEndoscopicImageStorage,
    VLEndoscopicImageStorage,
)

from handlers.geometry.images import Photo
from node.imaging import reading
from node.imaging.parsing import parse
from node.imaging.reading import DicomFile, number, text

_NASAL = re.compile(r"(?i)\bnas[aeo]|\bnose\b|\brhino|\bsinus|paranasal|\bsinonas|adenoid")
_ELSEWHERE = re.compile(
    r"colo[nr]|sigmoid|rect[aou]|gastr|stomach|duoden|o?esophag|\b(egd|ogd|ercp)\b|bronch|laryng"
    r"|larynx|cystos|bladder|ureter|hystero|laparo|arthro|otosc",
    re.IGNORECASE,
)
_NO_REGION = re.compile(r"(?i)head|neck|headneck|head and neck|face|ent|pharynx|unknown|")
"""Regions that are too broad to show whether the nose was examined."""


def is_endoscopic(header: Dataset) -> bool:
    """Many endoscopy systems store their stills as Secondary Capture."""
    sop_class = text(header, "SOPClassUID")
    is_capture = sop_class == SecondaryCaptureImageStorage and text(header, "Modality") == "ES"
    return is_capture or sop_class in (VLEndoscopicImageStorage, VideoEndoscopicImageStorage)


def colour_stills(files: Iterable[DicomFile]) -> list[DicomFile]:
    """The single-frame, 8-bit colour endoscopic images, in series and instance order."""

    def is_usable(header: Dataset) -> bool:
        has_size = bool(number(header, "Rows") and number(header, "Columns"))
        layout = number(header, "SamplesPerPixel"), number(header, "BitsAllocated")
        is_still = (number(header, "NumberOfFrames") or 1) == 1
        return is_endoscopic(header) and is_still and layout == (3, 8) and has_size

    def order(file: DicomFile) -> tuple[float, float, str]:
        series, image = number(file.header, "SeriesNumber"), number(file.header, "InstanceNumber")
        return series or 0, image or 0, text(file.header, "SOPInstanceUID")

    return sorted((file for file in files if is_usable(file.header)), key=order)


def photo_in(file: DicomFile) -> Photo:
    source = reading.source_image(file.header)
    return Photo(lambda: reading.pixels(parse(file.read())), source, source.has_burned_in_text)


def is_nasal(header: Dataset) -> bool | None:
    """Decided by the coded region, else the series description, else the study description."""
    coded = [text(item, "CodeMeaning") for item in reading.items(header, "AnatomicRegionSequence")]
    for region in (*coded, text(header, "BodyPartExamined")):
        if not _NO_REGION.fullmatch(region):
            return bool(_NASAL.search(region))
    for description in (text(header, "SeriesDescription"), text(header, "StudyDescription")):
        said = bool(_NASAL.search(description)), bool(_ELSEWHERE.search(description))
        if any(said):  # "nasolaryngoscopy" and "nasogastric" match both, so they decide nothing
            return None if all(said) else said[0]
    return None
