"""timm's networks, with weights from its hub or from a folder."""

from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import nn

from models.errors import HyoidError

Statistics = tuple[tuple[float, ...], tuple[float, ...]]


class Pretrained:
    """Where a network's starting weights come from: timm's hub, or a folder of NAME.safetensors."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def require(self, name: str, pixels: int) -> None:
        """Checks the weights in the whole network. A partial one would ignore some mismatches."""
        network = create(name, self).eval()
        try:
            with torch.no_grad():
                network(torch.zeros(1, 3, pixels, pixels))
        except (AssertionError, RuntimeError) as error:
            raise HyoidError(f"{name} does not take images of {pixels} pixels.") from error

    def options(self, name: str) -> dict[str, Any]:
        if self._folder is None:
            return {"pretrained": True}
        file = self._folder / f"{name}.safetensors"
        if not file.is_file():
            raise HyoidError(f"{file} does not exist. Save timm's weights for {name} as that file.")
        return {"pretrained": True, "pretrained_cfg_overlay": {"file": str(file)}}


def create(name: str, start: Pretrained | None, **options: Any) -> Any:
    """Builds a timm model. Without `start`, its weights are random until others are loaded."""
    import timm  # takes seconds, and the small network does without it

    if not timm.is_model(name):
        raise HyoidError(f"{name!r} is not a backbone. Use small, or a timm model like resnet50.")
    try:
        return timm.create_model(name, **options, **(start.options(name) if start else {}))
    except (OSError, RuntimeError, ValueError, KeyError, SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise HyoidError(
            f"The pretrained backbone {name} cannot be loaded: {cause} On a machine with no "
            f"internet, give --weights a folder that holds {name}.safetensors."
        ) from error


class Backbone(nn.Module):
    """A timm model with its normalisation. It takes images scaled from 0 to 1."""

    def __init__(self, body: Any, statistics: Statistics | None) -> None:
        from timm.data import resolve_model_data_config

        super().__init__()
        self.body = body
        config = resolve_model_data_config(body)
        mean, deviation = statistics or (config["mean"], config["std"])
        self.mean = nn.Buffer(torch.tensor(mean).view(3, 1, 1))
        self.deviation = nn.Buffer(torch.tensor(deviation).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> Any:
        return self.body((images - self.mean) / self.deviation)

    def as_maps(self, output: torch.Tensor) -> torch.Tensor:
        """A layer's output as (images, channels, rows, columns), whatever its own layout."""
        if output.ndim == 3:
            side = int(output.shape[1] ** 0.5)  # any class token comes before the patches
            return output[:, -(side**2) :].unflatten(1, (side, side)).movedim(-1, 1)
        is_channels_last = getattr(self.body, "output_fmt", "NCHW") == "NHWC"
        return output.movedim(-1, 1) if is_channels_last else output
