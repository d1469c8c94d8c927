"""imagecodecs as a pydicom plugin, for greyscale JPEG Lossless and JPEG 2000.

It decodes JPEG Lossless three times as fast as GDCM, and lets other threads run for both formats.
pydicom requires the names DECODER_DEPENDENCIES and is_available.
"""

import imagecodecs
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner
from pydicom.uid import JPEG2000, UID, JPEG2000Lossless, JPEGLossless, JPEGLosslessSV1

from models.grid import Array

NAME = "imagecodecs"
SYNTAXES = (JPEGLossless, JPEGLosslessSV1, JPEG2000Lossless, JPEG2000)
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, (NAME,))
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def is_available(syntax: UID) -> bool:
    return syntax in SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    is_jpeg_2000 = runner.transfer_syntax in (JPEG2000Lossless, JPEG2000)
    pixels = imagecodecs.jpeg2k_decode(codestream) if is_jpeg_2000 else _whole_jpeg(codestream)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


def _whole_jpeg(codestream: bytes) -> Array:
    """Where the data runs out, libjpeg silently makes the remaining rows mid-grey."""
    end = codestream.rfind(END_OF_IMAGE)
    if end < codestream.rfind(START_OF_SCAN):
        raise ValueError("it is cut short")
    pixels = imagecodecs.jpeg8_decode(codestream)
    if (pixels[-1] == pixels[-1, 0]).all() and int(pixels[-1, 0]).bit_count() == 1:
        # Only a decoder that has run out reads on into what is added.
        longer = codestream[:end].rstrip(b"\xff") + b"\x55" * pixels.nbytes + END_OF_IMAGE
        if (imagecodecs.jpeg8_decode(longer) != pixels).any():
            raise ValueError("a part of it is missing")
    return pixels


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, decode_frame.__name__))
