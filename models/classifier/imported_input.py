"""Turns Hyoid's views into the input that an imported classifier learnt from."""

from enum import StrEnum

import numpy as np
from nibabel import orientations
from pydantic import BaseModel, ConfigDict

from models.grid import Array

VIEWS_POINT = "IPL"
"""Axial views run from the top down, their rows backwards, and their columns to the left."""


class InputForm(StrEnum):
    """What the network reads in one pass."""

    BLOCK = "block"
    SLICES = "slices"
    COLLAGE = "collage"
    PHOTOS = "photos"


class ImportedInput(BaseModel):
    """The layout and the scaling of an imported classifier's input."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    form: InputForm
    shape: tuple[int, ...]
    """Of one pass, with the batch axis. A block may have no axis for channels."""
    channels: int
    channels_last: bool = False
    orientation: str | None = None
    """Where the axes of a block or a slice point, in nibabel's letters."""
    windows: tuple[tuple[float, float], ...] = ()
    """The HU that become 0 and 1: one pair, or one for each channel."""
    bgr: bool = False
    standardise: bool = False
    """Each channel of each pass is brought to a mean of 0 and a deviation of 1."""
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)

    def batches(self, views: Array) -> Array:
        """(passes, *shape), from CT views in HU or from 8-bit RGB photographs."""
        if self.form == InputForm.PHOTOS:
            values = (views[..., ::-1] if self.bgr else views) / 255
        else:
            values = self._laid_out(views)[..., None].repeat(self.channels, -1).astype(float)
        if self.windows:
            low, high = np.transpose(self.windows)
            values = ((values - low) / (high - low)).clip(0, 1)
        if self.standardise:
            axes = tuple(range(1, values.ndim - 1))
            spread = values.std(axes, keepdims=True)
            values = (values - values.mean(axes, keepdims=True)) / np.where(spread, spread, 1)
        values = (values - self.mean) / self.std
        values = values if self.channels_last else np.moveaxis(values, -1, 1)
        return np.ascontiguousarray(values, np.float32).reshape(-1, *self.shape)

    def _laid_out(self, hu: Array) -> Array:
        """The first axis counts the passes."""
        if self.form == InputForm.COLLAGE:
            return np.block([[hu[0], hu[1]], [hu[2], hu[3]]])[None]
        is_block = self.form == InputForm.BLOCK
        wanted = self.orientation if is_block else f"{VIEWS_POINT[0]}{self.orientation}"
        turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, (VIEWS_POINT, wanted)))
        turned = orientations.apply_orientation(hu, turn)
        return turned[None] if is_block else turned
