"""All that is needed to prepare a CT for one of Hyoid's own U-Nets, and to run it."""

from math import prod
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_STRUCTURES = 60
"""A voxel's structures are the bits of one integer."""
MAX_PATCH_VOXELS = 256**3

Millimetres = Annotated[float, Field(ge=0.1, le=100)]
Side = Annotated[int, Field(ge=8, le=512)]
Channels = Annotated[int, Field(ge=1, le=1024)]


class UNetPlan(BaseModel):
    """The `plan` in the settings of a bundle whose pipeline is "unet"."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    spacing_mm: tuple[Millimetres, Millimetres, Millimetres]
    """Along x, y and z."""
    patch: tuple[Side, Side, Side]
    """In voxels along z, y and x."""
    channels: tuple[Channels, ...] = Field(min_length=2, max_length=6)
    """One entry for each level of the U-Net."""
    features: Channels = 16
    """The channels at full resolution."""
    structures: tuple[str, ...] = Field(min_length=1, max_length=MAX_STRUCTURES)
    """One for each output. The first has the label number 1."""
    mirrored: tuple[int | None, ...]
    """For each output, the one that shows it in a mirror image, if any does."""
    overlaps: tuple[tuple[int, ...], ...] = ()
    """Sets of outputs that may share a voxel. Each has a label number, after the structures'."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        outputs = range(len(self.structures))
        partners = [each for each in self.mirrored if each is not None]
        named = {*partners, *(each for shared in self.overlaps for each in shared)}
        if len(self.mirrored) != len(outputs) or not named <= set(outputs):
            raise ValueError("it names outputs that the network does not have")
        if any(side % self.stride for side in self.patch) or prod(self.patch) > MAX_PATCH_VOXELS:
            raise ValueError("its patch is too large, or cannot be divided by its strides")
        return self

    @property
    def stride(self) -> int:
        return int(2 ** (len(self.channels) - 1))

    def numbers_of(self, name: str) -> tuple[int, ...]:
        """A structure's values in the label map: its own, and those that it shares."""
        output, first = self.structures.index(name), len(self.structures) + 1
        return output + 1, *(n for n, each in enumerate(self.overlaps, first) if output in each)
