"""imagecodecs as a pydicom plugin, for greyscale JPEG Lossless and JPEG 2000.

It is three times as fast as GDCM for the one, and lets other threads run for both.
"""

import imagecodecs
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner
from pydicom.uid import JPEG2000, UID, JPEG2000Lossless, JPEGLossless, JPEGLosslessSV1

NAME = "imagecodecs"
SYNTAXES = (JPEGLossless, JPEGLosslessSV1, JPEG2000Lossless, JPEG2000)
DECODER_DEPENDENCIES = dict.fromkeys(SYNTAXES, (NAME,))
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"


def is_available(syntax: UID) -> bool:
    return syntax in SYNTAXES


def decode_frame(codestream: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in (JPEG2000Lossless, JPEG2000):
        pixels = imagecodecs.jpeg2k_decode(codestream)
    elif codestream.rfind(END_OF_IMAGE) > codestream.rfind(START_OF_SCAN):
        pixels = imagecodecs.jpeg8_decode(codestream)
    else:
        raise ValueError("it is cut short")  # libjpeg would make up the rest
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(NAME, (__name__, decode_frame.__name__))
