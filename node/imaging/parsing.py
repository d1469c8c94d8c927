"""Parses DICOM bytes within limits, because a small file can ask for any amount of memory."""

import io
import re
import struct
import zlib
from collections.abc import Callable

from pydicom import Dataset, FileDataset, FileMetaDataset, Sequence
from pydicom.charset import convert_encodings, python_encoding
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag
from pydicom.uid import (
    DeflatedExplicitVRLittleEndian,
    ExplicitVRBigEndian,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
)

from models.errors import HyoidError
from node.base.limits import (
    MAX_FIELDS_PER_ITEM,
    MAX_HEADER_FIELDS,
    MAX_INFLATED_BYTES,
    MAX_PLAIN_FIELDS,
    MAX_SEQUENCE_DEPTH,
    MAX_SEQUENCE_ITEMS,
)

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
    ArithmeticError,
    struct.error,
    zlib.error,
)
"""Every kind of error that pydicom raises for a damaged file."""

StopWhen = Callable[[BaseTag, str | None, int], bool]

FRAMES_GROUP, PIXEL_GROUP = 0x5200, 0x7FE0
PIXEL_TAGS = {0x7FE00008, 0x7FE00009, 0x7FE00010}
_FIRST_GROUPS = (b"\x02\x00", b"\x08\x00", b"\x00\x08")
"""The first bytes of a file that was saved without a preamble."""
_TOO_DEEP = f"its sequences are nested over {MAX_SEQUENCE_DEPTH} deep, which is the limit"


class UnreadableError(HyoidError):
    """A DICOM file is damaged. The message never quotes the file's values."""


class LimitError(UnreadableError):
    """A DICOM file exceeds one of Hyoid's limits, which the message names."""


class _MeteredStream(io.BytesIO):
    """Counts reads, because pydicom takes a run of zeros for millions of fields and builds each."""

    fields, allowed = 0, MAX_PLAIN_FIELDS

    def read(self, size: int | None = -1, /) -> bytes:
        self.fields += 1
        if self.fields == MAX_PLAIN_FIELDS:
            in_items = MAX_FIELDS_PER_ITEM * item_tags_in(self.getvalue())
            self.allowed = min(MAX_PLAIN_FIELDS + in_items, MAX_HEADER_FIELDS)
        if self.fields > self.allowed:
            raise LimitError(f"its header has over {self.allowed:,} fields, the limit")
        return super().read(size)


def parse(content: bytes, stop_before_pixels: bool = False) -> Dataset:
    """Raises UnreadableError for a damaged file, and LimitError for one that is over a limit."""
    return _parse(_MeteredStream(content), _is_pixels if stop_before_pixels else None)


def parse_header(content: bytes, stop_before_frames: bool = False) -> tuple[Dataset, int | None]:
    """The header, and where it ends. That is None if the content ends first, or is deflated."""
    stream, stops = _MeteredStream(content), []

    def is_the_end(tag: BaseTag, *_: object) -> bool:
        if _is_pixels(tag) or (stop_before_frames and tag.group >= FRAMES_GROUP):
            stops.append(tag)
        return bool(stops)

    header = _parse(stream, is_the_end)
    is_deflated = header.file_meta.TransferSyntaxUID == DeflatedExplicitVRLittleEndian
    return header, stream.tell() if stops and not is_deflated else None


def _is_pixels(tag: BaseTag, *_: object) -> bool:
    return int(tag) in PIXEL_TAGS  # pydicom compares its tags slowly


def _parse(stream: _MeteredStream, stop_when: StopWhen | None) -> Dataset:
    try:
        dataset = _read(stream, stop_when)
        _respell_character_set(dataset)
        _require_shallow(dataset)
    except PARSE_ERRORS as error:
        _raise_any_limit_behind(error)
        cause = "cut short or damaged" if isinstance(error, zlib.error) else type(error).__name__
        raise UnreadableError(f"not readable as DICOM ({cause})") from None
    dataset.buffer = None  # or each header would keep its whole file alive
    return dataset


def _respell_character_set(dataset: Dataset) -> None:
    """pydicom reads a misspelt character set as Latin-1, which garbles the patient's name."""
    declared = dataset.get("SpecificCharacterSet") or ""
    terms = [declared] if isinstance(declared, str) else list(declared)
    if any(term not in python_encoding for term in terms):
        meant = [_TERMS.get(_letters(str(term)), term) for term in terms]
        is_implicit, is_little_endian = dataset.original_encoding
        dataset.set_original_encoding(is_implicit, is_little_endian, convert_encodings(meant))


def _letters(term: str) -> str:
    return re.sub(r"[^A-Z0-9]|2022", "", term.upper())


_TERMS = {_letters(term): term for term in python_encoding}
_TERMS["ISOIR203"] = "iso8859_15"  # Latin-9, which pydicom lacks


def _raise_any_limit_behind(error: BaseException | None) -> None:
    """Finds a limit error that pydicom wrapped because it arose inside a sequence."""
    while error:
        if isinstance(error, LimitError):
            raise LimitError(str(error)) from None
        if isinstance(error, RecursionError):
            raise LimitError(_TOO_DEEP) from None
        error = error.__context__


def _read(stream: _MeteredStream, stop_when: StopWhen | None) -> FileDataset:
    content = stream.getvalue()  # it is not copied
    may_be_bare = content.startswith(_FIRST_GROUPS)
    preamble = read_preamble(stream, force=may_be_bare)
    meta = FileMetaDataset(read_dataset(stream, False, True, stop_when=lambda t, *_: t.group != 2))
    syntax = meta.get("TransferSyntaxUID")
    if syntax == DeflatedExplicitVRLittleEndian:  # pydicom would inflate it with no limit
        content = _inflated(memoryview(content)[stream.tell() :])
        _require_few_items(content)
        body = read_dataset(
            _MeteredStream(content),
            is_implicit_VR=False,
            is_little_endian=True,
            stop_when=stop_when,
        )
        dataset = FileDataset(stream, body, preamble, meta, False, True)
        dataset.set_original_encoding(False, True, body.original_character_set)
        return dataset

    _require_few_items(content)
    stream.seek(0)
    dataset = read_partial(stream, stop_when, force=may_be_bare)
    if not syntax:
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = ExplicitVRLittleEndian if is_little_endian else ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def _inflated(deflated: memoryview) -> bytes:
    """Measures the inflated size first, in pieces that are thrown away."""
    inflater, size, step = zlib.decompressobj(-zlib.MAX_WBITS), 0, 2**13
    for start in range(0, len(deflated), step):
        size += len(inflater.decompress(deflated[start : start + step]))
        if size > MAX_INFLATED_BYTES:
            raise LimitError(f"it inflates to over {MAX_INFLATED_BYTES >> 20} MiB, the limit")
        if inflater.eof:
            break
    return zlib.decompress(deflated, -zlib.MAX_WBITS, size + 1)


def item_tags_in(encoded: bytes) -> int:
    """Counts item tags in either byte order, which bounds the number of sequence items."""
    return encoded.count(b"\xfe\xff\x00\xe0") + encoded.count(b"\xff\xfe\xe0\x00")


def _require_few_items(content: bytes) -> None:
    if len(content) > 8 * MAX_SEQUENCE_ITEMS and item_tags_in(content) > MAX_SEQUENCE_ITEMS:
        raise LimitError(f"it has over {MAX_SEQUENCE_ITEMS:,} sequence items, the limit")


def _require_shallow(dataset: Dataset, levels_left: int = MAX_SEQUENCE_DEPTH) -> None:
    """Checks the depth now, because pydicom parses some sequences only when they are used."""
    for tag, element in list(dataset.items()):
        found = element.value
        if tag.group == PIXEL_GROUP:
            continue
        if isinstance(found, bytes) and len(found) > 8 * levels_left:
            if item_tags_in(found) <= levels_left:
                continue
            try:
                found = dataset[tag].value
            except PARSE_ERRORS as error:  # one damaged attribute does not spoil the file
                _raise_any_limit_behind(error)
        if isinstance(found, Sequence):
            for item in found:
                if not levels_left:
                    raise LimitError(_TOO_DEEP)
                _require_shallow(item, levels_left - 1)


def encode(dataset: Dataset) -> bytes:
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()
