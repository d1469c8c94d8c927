"""What every importer of a segmenter is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ConvertedSegmenter:
    """What a model's own files say. The manifest adds what the model is for."""

    framework: str
    """For the model card, such as "nnU-Net v2"."""
    pipeline: Literal["nnunet", "monai"]
    plan: dict[str, Any]
    files: Mapping[str, bytes]
    """The weights, by their names in the bundle."""
    labels: Mapping[str, tuple[int, ...]]
    """Each of the model's own names but the background, with its values in the label map."""
    orientation: str | None
    """None if the model's files do not fix it, so that the manifest must."""
    facts: Mapping[str, str] = field(default_factory=dict)
    """Rows for the model card, such as the network, the spacing and the folds."""
