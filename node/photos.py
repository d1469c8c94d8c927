"""A photograph from a JPEG or PNG file."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from handlers.contract.images import Photo
from models.errors import HyoidError
from models.grid import Array
from node.limits import MAX_PHOTO_PIXELS

SUFFIXES = (".jpg", ".jpeg", ".png")


def photos_at(path: Path) -> list[Path]:
    """The file itself if it is a photograph, or those in the folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    # A Mac leaves a "._" file beside each real one.
    return [each for each in files if each.suffix.lower() in SUFFIXES and each.name[:2] != "._"]


def read_photo(path: Path) -> Photo:
    def decode() -> Array:
        too_large = HyoidError(f"{path} is over {MAX_PHOTO_PIXELS // 10**6} megapixels, the limit.")
        try:
            with (
                warnings.catch_warnings(action="ignore"),
                Image.open(path, formats=("JPEG", "PNG")) as image,
            ):
                if image.width * image.height > MAX_PHOTO_PIXELS:
                    raise too_large
                return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
        except Image.DecompressionBombError:
            raise too_large from None
        except (OSError, SyntaxError, ValueError) as error:
            raise HyoidError(f"{path} cannot be read as JPEG or PNG: {error}") from error

    return Photo(decode)
