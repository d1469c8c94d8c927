"""Reads attributes from untidy DICOM files, without letting their values into a log."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from handlers.geometry.volume import SourceImage
from models.grid import Array
from node.base.limits import WHOLE_FILE_BYTES
from node.imaging.decoding import PixelData
from node.imaging.parsing import PARSE_ERRORS, LimitError, UnreadableError, parse, parse_header
from node.imaging.stored_frames import ReadPart, stored_frames

MANUFACTURER = "Hyoid"
SHORT_HEADER_BYTES = 2**20

_tag = cache(Tag)


@dataclass(frozen=True)
class DicomFile:
    """A file on disk, in a zip or in the spool. Only its header stays in memory."""

    read: Callable[[], bytes]
    read_part: ReadPart | None = None
    """Given for a large file, which is then not read whole unless its layout is unusual."""

    @property
    def header(self) -> Dataset:
        return self._header_and_end[0]

    def short_header(self) -> Dataset:
        """Enough to tell whose study it is. It may lack the descriptions of the frames."""
        found = self._header_in_the_first(SHORT_HEADER_BYTES, stop_before_frames=True)
        return found[0] if found else self.header

    def pixel_data(self) -> PixelData:
        header, end = self._header_and_end
        content, frames = b"" if self.read_part else self.read(), None
        if end is not None:
            read_part = self.read_part or (lambda start, count: content[start : start + count])
            with suppress(*PARSE_ERRORS):
                frames = stored_frames(read_part, header, end)
        if frames is None:
            return PixelData(parse(content or self.read()))
        return PixelData(header, frames, len(content))

    @cached_property
    def _header_and_end(self) -> tuple[Dataset, int | None]:
        return self._header_in_the_first(WHOLE_FILE_BYTES) or parse_header(self.read())

    def _header_in_the_first(
        self, count: int, stop_before_frames: bool = False
    ) -> tuple[Dataset, int] | None:
        if self.read_part is None:
            return None
        try:
            header, end = parse_header(self.read_part(0, count), stop_before_frames)
        except LimitError:
            raise
        except UnreadableError:  # it may only have been cut off
            return None
        return None if end is None else (header, end)


def pixels(dataset: Dataset, index: int = 0, raw: bool = False) -> Array:
    """Decodes one frame."""
    return PixelData(dataset).frame(index, raw)


def source_image(header: Dataset, frame: int | None = None) -> SourceImage:
    instance_number = number(header, "InstanceNumber")
    return SourceImage(
        series_uid=text(header, "SeriesInstanceUID"),
        sop_class_uid=text(header, "SOPClassUID"),
        sop_instance_uid=text(header, "SOPInstanceUID"),
        instance_number=None if instance_number is None else int(instance_number),
        frame=frame,
        has_burned_in_text=_has_burned_in_text(header, frame),
    )


def _has_burned_in_text(header: Dataset, frame: int | None) -> bool | None:
    """Any value but a plain "no" counts as yes. A converted file may state it for each frame."""
    holders = [header]
    if frame:
        own = value(header, "PerFrameFunctionalGroupsSequence")[frame - 1]
        holders += items(own, "UnassignedPerFrameConvertedAttributesSequence")
        for shared in items(header, "SharedFunctionalGroupsSequence"):
            holders += items(shared, "UnassignedSharedConvertedAttributesSequence")
    said = {text(each, "BurnedInAnnotation").strip("\0 ").upper() for each in holders} - {""}
    return bool(said - {"NO", "N", "FALSE", "0"}) if said else None


def value(dataset: Dataset, keyword: str) -> Any:
    """None for an attribute that is absent or cannot be decoded."""
    try:
        tag = _tag(keyword)  # by keyword, pydicom takes as long to miss one as to decode one
        return dataset[tag].value if tag in dataset else None
    except PARSE_ERRORS:
        return None


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    found = value(dataset, keyword)
    return list(found) if isinstance(found, Sequence) else []


def text(dataset: Dataset, keyword: str) -> str:
    """The attribute's values joined by backslashes, or an empty string."""
    return "\\".join(str(each).strip() for each in _values(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Empty unless every value is a finite number."""
    try:
        found = [decimal(each) for each in _values(dataset, keyword)]
    except (ValueError, TypeError):
        return []
    return found if all(map(math.isfinite, found)) else []


def decimal(written: Any) -> float:
    """Accepts a decimal comma, which software writes in some locales."""
    return float(written.replace(",", ".") if isinstance(written, str) else written)


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def uid(dataset: Dataset, keyword: str) -> str:
    """Validates a UID. Leading zeros are accepted, because some scanners write them."""
    found = text(dataset, keyword)
    if len(found) > 64 or not re.fullmatch(r"[0-9]+(\.[0-9]+)*", found):
        raise UnreadableError(f"{keyword} is missing or not a valid UID")
    return found


def is_own_result(header: Dataset) -> bool:
    """Whether Hyoid itself wrote this instance."""
    return text(header, "Manufacturer") == MANUFACTURER and text(header, "Modality") != "CT"


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    found = value(dataset, keyword)
    if found is None:
        return []
    return list(found) if isinstance(found, MultiValue | list) else [found]
