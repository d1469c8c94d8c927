"""Reads a photograph or a collage from a JPEG or PNG file."""

import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from handlers.geometry.images import Photo
from models.errors import HyoidError
from models.grid import Array
from node.base.limits import MAX_PHOTO_PIXELS

SUFFIXES = (".jpg", ".jpeg", ".png")
HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1", b"ftypmsf1")


class PhotoError(HyoidError):
    """A JPEG or PNG file cannot be read."""


def photos_at(path: Path) -> list[Path]:
    """The file itself if it is a photograph, or those in the folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    # A Mac leaves a "._" file beside each real one.
    return [each for each in files if each.suffix.lower() in SUFFIXES and each.name[:2] != "._"]


def read_photo(path: Path) -> Photo:
    def decode() -> Array:
        try:
            return decode_picture(path.read_bytes(), str(path))
        except OSError as error:
            raise PhotoError(f"{path} cannot be read: {error.strerror}") from error

    return Photo(decode)


def decode_picture(content: bytes, name: str) -> Array:
    """Returns (rows, columns, 3) in 8-bit RGB, turned upright by its EXIF orientation."""
    if content[4:12].startswith(HEIF_BRANDS):
        raise PhotoError(
            f"{name} is a HEIC photograph, which is not read. Export it as JPEG, or on an "
            "iPhone choose Settings, Camera, Formats, Most Compatible."
        )
    too_large = PhotoError(f"{name} is over {MAX_PHOTO_PIXELS // 10**6} megapixels, the limit.")
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as image,
        ):
            if image.width * image.height > MAX_PHOTO_PIXELS:
                raise too_large
            upright = ImageOps.exif_transpose(image)
            if upright.mode == "I;16":  # Pillow would clip it to white
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return np.asarray(upright.convert("RGB"))
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise PhotoError(f"{name} cannot be read as JPEG or PNG: it is neither.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise PhotoError(f"{name} cannot be read as JPEG or PNG: {error}") from error
