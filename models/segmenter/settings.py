"""What a segmenter's bundle says about it, whichever framework trained it."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

SEGMENTATION = "segmentation"
"""The task of every segmenter's bundle."""


class Role(StrEnum):
    """What an outline is of. It decides how the outline is measured and reported."""

    PRIMARY = "primary"
    NODE = "node"
    ANATOMY = "anatomy"


class Label(BaseModel):
    """A structure that is reported, under the model's own name for it."""

    model_config = ConfigDict(frozen=True)

    name: str
    role: Role
    numbers: tuple[int, ...]
    """Its values in the label map. One of nnU-Net's regions has several."""


class SegmenterSettings(BaseModel):
    """The `settings` of a segmenter's bundle.json."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: str
    sites: tuple[str, ...]
    """The known cancers that it is for. With none, it outlines normal anatomy in any neck."""
    region: Literal["scan", "neck"] = "scan"
    labels: tuple[Label, ...]
    contrast: bool = False
    """It is only for contrast-enhanced scans."""
    performance: str = ""
    """What its makers say of its accuracy. Hyoid has not checked it."""
    orientation: str
    """Where the three axes of its input point, in nibabel's letters, such as "RAS"."""
    pipeline: Literal["nnunet", "monai", "unet"]
    """The package in `models.segmenter` that prepares its input and runs it."""
    plan: dict[str, Any]
    """That package's own settings."""
