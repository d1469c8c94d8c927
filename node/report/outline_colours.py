"""The colour of each outline, which is the same in the pictures and in the DICOM objects."""

import zlib

from handlers.contract.outlines import Outline
from models.segmenter.settings import Role

LESION_COLOURS = {Role.PRIMARY: "#ffd60a", Role.NODE: "#4de1ff"}
"""Yellow and blue, which readers with red-green colour blindness can still tell apart."""
ANATOMY_COLOURS = (
    *("#e5484d", "#2f9e55", "#8e6bf0", "#d6549f", "#c96a1f"),
    *("#12968c", "#4a78f0", "#7f8f2a", "#b653d6", "#a8795a"),
)
"""All are much darker than a lesion's, so the difference does not depend on hue."""


def colour_of(outline: Outline) -> str:
    """As "#rrggbb". A structure of normal anatomy has the same colour in every study."""
    if outline.role in LESION_COLOURS:
        return LESION_COLOURS[outline.role]
    return ANATOMY_COLOURS[zlib.crc32(outline.title.encode()) % len(ANATOMY_COLOURS)]
