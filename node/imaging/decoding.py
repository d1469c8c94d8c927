"""Decodes a file's frames one at a time, after checking that each has a sane size."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from pydicom import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import as_pixel_options, get_decoder
from pydicom.uid import (
    HTJ2K,
    JPEG2000,
    UID,
    JPEG2000TransferSyntaxes,
    JPEGLossless,
    JPEGLosslessSV1,
    JPEGLSNearLossless,
    JPEGLSTransferSyntaxes,
    RLELossless,
)

from models.grid import Array
from node.base.limits import MAX_PHOTO_PIXELS
from node.imaging import fast_codecs
from node.imaging.parsing import PARSE_ERRORS, LimitError, UnreadableError
from node.imaging.stored_frames import StoredFrames

# pydicom tries GDCM first, and GDCM ends the whole process on some damaged streams.
_PLUGINS = {
    **dict.fromkeys((JPEGLossless, JPEGLosslessSV1), "gdcm"),
    **dict.fromkeys(JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(JPEG2000TransferSyntaxes, "pylibjpeg"),
}
MAY_BE_LOSSY = (JPEG2000, HTJ2K, JPEGLSNearLossless)
OVERSHOOT_SHARE = 1 / 16
"""How far lossy compression may push a value out of range, as a share of that range."""
_JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "
_START_OF_SCAN = 0xDA
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def in_stored_bits(values: Array, bits_stored: int) -> Array:
    """Clears the bits above Bits Stored, which may hold an overlay. The sign is kept."""
    unused = 8 * values.itemsize - bits_stored
    return values << unused >> unused if unused > 0 else values


class PixelData:
    """A file's pixels as they are stored. The rest of the dataset is not kept in memory."""

    def __init__(
        self, dataset: Dataset, frames: StoredFrames | None = None, held_bytes: int = 0
    ) -> None:
        """With `frames`, which keep `held_bytes` in memory, the dataset needs no pixels."""
        self._image, self._syntax = "an image", UID("")
        with self._explained():
            self._syntax = UID(dataset.file_meta.TransferSyntaxUID)
            if (uid := str(dataset.get("SOPInstanceUID"))).replace(".", "").isdigit():
                self._image = f"image {uid[:64]}"
            self._decoder = get_decoder(self._syntax)
            options = self._options = as_pixel_options(dataset, pixel_keyword="PixelData")
            self._may_overshoot = (
                self._syntax in MAY_BE_LOSSY and dataset.get("LossyImageCompression") != "00"
            )
            self._size = options["rows"], options["columns"], options["samples_per_pixel"]
            if options["rows"] * options["columns"] > MAX_PHOTO_PIXELS:
                megapixels = MAX_PHOTO_PIXELS // 10**6
                raise LimitError(f"{self._image} is over {megapixels} megapixels, the limit")
            if options["bits_allocated"] not in (8, 16):  # GDCM would end the process
                raise ValueError("neither a CT nor a photograph")
            self._is_split = bool(frames) or self._syntax.is_encapsulated
            self._stored: StoredFrames | list[bytes]
            if frames:
                self._stored, self.stored_bytes = frames, held_bytes
                options.pop("extended_offsets", None)
                options["number_of_frames"] = 1
                return
            options["pixel_vr"], stored = dataset["PixelData"].VR, dataset.PixelData
            self._stored, self.stored_bytes = [stored], len(stored)
            if self._syntax.is_encapsulated:
                # Split once: with no offset table, finding one frame means walking them all.
                count, offsets = options["number_of_frames"], options.pop("extended_offsets", None)
                self._stored = list(
                    generate_frames(stored, number_of_frames=count, extended_offsets=offsets)
                )
                if count > 1 and len(self._stored) != count:
                    raise ValueError("frames would be matched with the wrong positions")
                options["number_of_frames"] = 1
            elif self._has_unstated_columns():
                raise ValueError("the image would be sheared")

    def frame(self, index: int, raw: bool) -> Array:
        """Decodes one frame. With `raw`, colours are not converted to RGB."""
        with self._explained():
            source, index = (self._stored[index], 0) if self._is_split else (self._stored[0], index)
            if self._syntax.is_encapsulated:
                self._require_stated_size(source)
                source = encapsulate([source])
            is_fast = self._syntax in fast_codecs.SYNTAXES and self._size[2] == 1
            plugin = fast_codecs.NAME if is_fast else _PLUGINS.get(self._syntax, "")
            decoded, _ = self._decoder.as_array(
                source, index=index, raw=raw, decoding_plugin=plugin, **self._options
            )
            return self._without_unused_bits(decoded) if self._syntax.is_encapsulated else decoded

    def _without_unused_bits(self, decoded: Array) -> Array:
        """pydicom does not clear the unused bits in JPEG 2000 and JPEG-LS."""
        bits = self._options["bits_stored"]
        if self._may_overshoot and bits < 8 * decoded.itemsize:
            least = -(2 ** (bits - 1)) if decoded.dtype.kind == "i" else 0
            clipped = decoded.clip(least, least + 2**bits - 1)
            # Dropping the bit of an overshoot would turn metal into air.
            if np.abs(decoded - clipped).max() <= OVERSHOOT_SHARE * 2**bits:
                return clipped
        return in_stored_bits(decoded, bits)

    def _has_unstated_columns(self) -> bool:
        """Whether there is data for more columns than stated. pydicom would call it padding."""
        rows, columns, samples = self._size
        column_bytes = rows * samples * self._options["bits_allocated"] // 8
        found, rest = divmod(self.stored_bytes, column_bytes * self._options["number_of_frames"])
        return bool(found > columns and not rest)

    def _require_stated_size(self, codestream: bytes) -> None:
        rows, columns, samples = self._size
        if self._syntax == RLELossless:  # RLE states no size, and at worst doubles the data
            plain_bytes = rows * columns * samples * self._options["bits_allocated"] // 8
            if len(codestream) > 2 * plain_bytes + 1024:
                raise LimitError(f"{self._image} has over twice its size in RLE data, the limit")
        elif (found := _codestream_size(codestream)) != self._size:
            inside, stated = " x ".join(map(str, found)), f"{rows} x {columns} x {samples}"
            raise LimitError(
                f"{self._image} is compressed as {inside} samples, but its header "
                f"states {stated}, which is the limit"
            )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except PARSE_ERRORS as error:
            syntax = self._syntax.name if self._syntax.is_valid else "no valid syntax"
            has_no_decoder = isinstance(error, NotImplementedError)
            cause = "" if has_no_decoder else ", so the file may be cut short or damaged"
            raise UnreadableError(
                f"the pixels of {self._image} cannot be decoded{cause} "
                f"({syntax}, {type(error).__name__})"
            ) from None


def _codestream_size(codestream: bytes) -> tuple[int, int, int]:
    """The rows, columns and samples that a JPEG, JPEG-LS or JPEG 2000 codestream declares.

    A decoder allocates memory by these, whatever the DICOM header says, and pydicom does not check.
    """
    if codestream.startswith(b"\xff\xd8"):
        return _jpeg_size(codestream)
    start = _jp2_content(codestream) if codestream.startswith(_JP2_SIGNATURE) else 0
    magic, right, bottom, left, top, samples = struct.unpack_from(">4s4x4I16xH", codestream, start)
    if magic != b"\xff\x4f\xff\x51":
        raise ValueError("no known codestream")
    return bottom - top, right - left, samples


def _jpeg_size(codestream: bytes) -> tuple[int, int, int]:
    """Parses strictly, because GDCM ends the whole process on a header that libjpeg warns of."""
    at = 2
    sizes: list[tuple[int, int, int]] = []
    while codestream[at] == 0xFF:
        marker, length = struct.unpack_from(">BH", codestream, at + 1)
        if marker == _START_OF_SCAN and len(sizes) == 1:
            return sizes[0]
        if marker < 0xC0 or 0xD0 <= marker <= _START_OF_SCAN:
            break
        if marker == 0xE0 and codestream[at + 4 : at + 9] == b"JFIF\0" and codestream[at + 9] != 1:
            break
        if marker in _START_OF_FRAME:
            precision, rows, columns, samples = struct.unpack_from(">BHHB", codestream, at + 4)
            if not 2 <= precision <= 16:
                break
            sizes.append((rows, columns, samples))
        at += 1 if marker == 0xFF else 2 + length
    raise ValueError("a damaged JPEG header")


def _jp2_content(codestream: bytes) -> int:
    """Where the codestream starts in a JP2 box. DICOM forbids this wrapping, but it occurs."""
    at = 0
    while True:
        length, kind = struct.unpack_from(">I4s", codestream, at)
        if kind == b"jp2c":
            return at + 8
        if length < 8:
            raise ValueError("a box with no length")
        at += length
