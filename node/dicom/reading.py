"""Reads DICOM files as they really come, without letting their values into a log."""

import io
import math
import re
import struct
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pydicom
from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.pixels import pixel_array

from handlers.contract.volume import SourceImage
from models.errors import HyoidError
from models.grid import Array

MANUFACTURER = "Hyoid"

PARSE_ERRORS = (
    InvalidDicomError,
    BytesLengthException,
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    NotImplementedError,
    RuntimeError,
    OverflowError,
    struct.error,
    zlib.error,
)
"""All that pydicom lets through from a damaged file."""


class UnreadableError(HyoidError):
    pass


@dataclass(frozen=True)
class DicomFile:
    """Wherever its bytes are kept. Only the header stays in memory."""

    read: Callable[[], bytes]

    @cached_property
    def header(self) -> Dataset:
        return parse(self.read(), stop_before_pixels=True)


def parse(content: bytes, stop_before_pixels: bool = False) -> Dataset:
    try:
        dataset = pydicom.dcmread(io.BytesIO(content), stop_before_pixels=stop_before_pixels)
    except PARSE_ERRORS as error:
        raise UnreadableError(f"not readable as DICOM ({type(error).__name__})") from None
    dataset.buffer = None  # or each header would keep its whole file alive
    return dataset


def pixels(dataset: Dataset, index: int | None = None, raw: bool = False) -> Array:
    try:
        return pixel_array(dataset, index=index, raw=raw)
    except PARSE_ERRORS as error:
        syntax = getattr(dataset.file_meta.get("TransferSyntaxUID"), "name", "no syntax")
        raise UnreadableError(
            f"the pixels of image {text(dataset, 'SOPInstanceUID')} cannot be decoded "
            f"({syntax}, {type(error).__name__})"
        ) from None


def source_image(header: Dataset, frame: int | None = None) -> SourceImage:
    instance_number = number(header, "InstanceNumber")
    return SourceImage(
        series_uid=text(header, "SeriesInstanceUID"),
        sop_class_uid=text(header, "SOPClassUID"),
        sop_instance_uid=text(header, "SOPInstanceUID"),
        instance_number=None if instance_number is None else int(instance_number),
        frame=frame,
    )


def silence_value_warnings() -> None:
    """pydicom and highdicom quote the values that they dislike, and those may be a name."""
    warnings.filterwarnings("ignore", module=r"(pydicom|highdicom|pynetdicom)\b")


def value(dataset: Dataset, keyword: str) -> Any:
    """None for an attribute that is absent or cannot be decoded."""
    try:
        return dataset.get(keyword)
    except PARSE_ERRORS:
        return None


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(str(each).strip() for each in _values(dataset, keyword))


def items(dataset: Dataset, keyword: str) -> list[Dataset]:
    found = value(dataset, keyword)
    return list(found) if isinstance(found, pydicom.Sequence) else []


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Empty unless every value is a finite number."""
    try:
        found = [float(each) for each in _values(dataset, keyword)]
    except (ValueError, TypeError):
        return []
    return found if all(map(math.isfinite, found)) else []


def number(dataset: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(dataset, keyword)), None)


def uid(dataset: Dataset, keyword: str) -> str:
    """Leading zeros, which the standard forbids and scanners write, are let through."""
    found = text(dataset, keyword)
    if len(found) > 64 or not re.fullmatch(r"[0-9]+(\.[0-9]+)*", found):
        raise UnreadableError(f"{keyword} is missing or not a valid UID")
    return found


def is_own_result(header: Dataset) -> bool:
    return text(header, "Manufacturer") == MANUFACTURER and text(header, "Modality") != "CT"


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    found = value(dataset, keyword)
    if found is None:
        return []
    return list(found) if isinstance(found, MultiValue | list) else [found]
