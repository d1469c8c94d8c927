"""A loaded segmenter, whichever framework trained it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, Self

from models.bundle import Bundle
from models.grid import Array
from models.segmenter.settings import SegmenterSettings

Box = tuple[slice, slice, slice]
OnProgress = Callable[[float], None]
"""Is told the share of the work that is done. It may raise an error to stop the work."""


class TooLargeError(Exception):
    """The scan would need too much memory or time. The message follows "not assessed:"."""


class Pipeline(Protocol):
    """Prepares a CT, runs the network over it, and brings the labels back to the CT's grid."""

    def patches(self, shape: tuple[int, ...], affine: Array) -> int:
        """At most how many times the network runs for a CT of this shape. Does no real work.

        Raises TooLargeError for a CT that is past a limit.
        """

    def segment(self, ct: Array, affine: Array, box: Box, on_progress: OnProgress) -> Array:
        """The model's own label numbers, in the shape of `ct`. They are 0 outside `box`.

        `ct` is float32 HU, and `affine` gives RAS millimetres, both as nibabel would read them
        from a file in the model's orientation.
        """


@dataclass(frozen=True)
class Segmenter:
    """A segmenter that is ready to run."""

    settings: SegmenterSettings
    pipeline: Pipeline

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        settings = SegmenterSettings.model_validate(bundle.manifest.settings)
        module = import_module(f"models.segmenter.{settings.pipeline}.pipeline")
        return cls(settings, module.load(settings.plan, bundle.contents))
