"""The size that a JPEG, JPEG-LS or JPEG 2000 codestream gives itself.

A decoder allocates by this, whatever the DICOM header says. pydicom does not check it.
"""

import struct

_JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "
_START_OF_SCAN = 0xDA
_START_OF_FRAME = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def size_of(codestream: bytes) -> tuple[int, int, int]:
    """Rows, columns and samples per pixel. Raises one of PARSE_ERRORS where it does not say."""
    if codestream.startswith(b"\xff\xd8"):
        return _jpeg_size(codestream)
    start = _jp2_content(codestream) if codestream.startswith(_JP2_SIGNATURE) else 0
    markers, right, bottom, left, top, samples = struct.unpack_from(
        ">4s4x4I16xH", codestream, start
    )
    if markers != b"\xff\x4f\xff\x51":
        raise ValueError("no known codestream")
    return bottom - top, right - left, samples


def _jpeg_size(codestream: bytes) -> tuple[int, int, int]:
    """Strict up to the scan: GDCM ends the whole process on a header that libjpeg warns about."""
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
    """DICOM forbids this wrapping, and some systems write it."""
    at = 0
    while True:
        length, kind = struct.unpack_from(">I4s", codestream, at)
        if kind == b"jp2c":
            return at + 8
        if length < 8:
            raise ValueError("a box with no length")
        at += length
