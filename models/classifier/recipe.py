"""How an image network is built and trained. Imports no torch."""

from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict

SMALL = "small"
"""Hyoid's own backbone, which is not pretrained."""
SIDES = ("left", "right")
"""The classes of `Head.SIDES`, in order."""
SOFT_TISSUE_WINDOW = (40, 400)
"""Level and width, in HU."""


class Head(StrEnum):
    """How a network turns its views into one answer."""

    ANATOMY = "anatomy"
    ATTENTION = "attention"
    SIDES = "sides"
    PER_IMAGE = "per image"
    COLLAGE = "collage"


class Channels(StrEnum):
    """What the three channels of a network's input show."""

    ENHANCEMENT = "soft tissue, enhancement and air to bone"
    SOFT_TISSUE = "soft tissue"
    SOFT_TISSUE_AND_BONE = "soft tissue and bone"
    SOFT_TISSUE_AND_ENHANCEMENT = "soft tissue and enhancement"
    COLOUR = "colour"


IN_THE_WINDOW = (Channels.SOFT_TISSUE, Channels.SOFT_TISSUE_AND_ENHANCEMENT)
"""These channels read only the soft-tissue window, so they can use a picture in that window."""


class Augmentation(BaseModel):
    """The ranges of the random changes that are made to training images."""

    model_config = ConfigDict(frozen=True)

    degrees: float = 12
    zoom: float = 0.04
    shift: float = 0.12
    shear: float = 0
    mirror: bool = False
    """Only for a label that is the same on either side."""
    upturn: bool = False


class Recipe(BaseModel):
    """An image network's architecture and training settings."""

    model_config = ConfigDict(frozen=True)

    head: Head = Head.ATTENTION
    backbones: tuple[str, ...] = (SMALL,)
    """More than one is an ensemble."""
    channels: Channels = Channels.ENHANCEMENT
    statistics: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    """Each channel's mean and deviation, where they are not the backbone's own."""
    level_features: bool = True
    """Brings a pretrained backbone's features to one scale before attention."""
    encoder_pixels: int = 0
    """For `Head.ANATOMY`: a view's side at the locator's resolution. With 0, it uses no encoder."""
    sagittal_pair: tuple[int, int] | None = None
    """For `Head.ANATOMY`, if its views are not an axial stack: the views of the two sides."""
    dense_units: int = 0
    dropout: float = 0
    augmentation: Augmentation = Augmentation()
    probe_first: bool = False
    """Fits the last layer alone before anything else is changed."""
    learning_rate: float = 5e-3
    weight_decay: float = 0.02
    """Decoupled, as in AdamW; at 0 the optimiser is plain Adam."""
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    batch: int = 4
    """Counts images for a per-image head, and stacks for the others."""
    epochs: int = 30
    patience: int = 8
    seed: int = 0

    @property
    def pretrained(self) -> list[str]:
        return [name for name in self.backbones if name != SMALL]

    @property
    def settling_epochs(self) -> int:
        """Epochs with no early stopping: a network that is not pretrained starts near chance."""
        return 0 if self.pretrained or self.schedule != "cosine" else self.epochs * 2 // 3
