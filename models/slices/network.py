"""The slice classifier's network."""

import torch
from torch import nn

from models.errors import HyoidError

SMALL = "small"
EMBEDDING = 48


class SliceNetwork(nn.Module):
    """Images (batch, 3, slices, rows, columns), scaled to 0-1, to class logits.

    A logit is a plain sum of `evidence` over every place in every slice. So Grad-CAM on that
    layer is each place's true share of the answer, and compares across slices.
    """

    def __init__(self, backbone: str, classes: int, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone: nn.Module = _Small() if backbone == SMALL else _Timm(backbone, pretrained)
        self.embed = nn.LazyLinear(EMBEDDING)
        self.place = nn.Linear(3, EMBEDDING, bias=False)
        self.attend = nn.LazyLinear(1, bias=False)
        self.evidence = _Weighting()
        self.classifier = nn.Linear(EMBEDDING, classes, bias=False)
        with torch.no_grad():  # gives the lazy layers their sizes
            self.eval()(torch.zeros(1, 3, 1, 64, 64))

    def features(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """What is at each place, and its claim to attention: (batch, -, slices, rows, columns)."""
        batch = images.transpose(1, 2).flatten(0, 1).contiguous(memory_format=torch.channels_last)
        near, wide = (
            m.movedim(1, -1).unflatten(0, (len(images), -1)) for m in self.backbone(batch)
        )
        features = self.embed(wide) + self.place(places_in(wide.shape[1:4], wide.device))
        return features.relu().movedim(-1, 1), self.attend(near).movedim(-1, 1)

    def head(self, evidence: torch.Tensor) -> torch.Tensor:
        logits = self.classifier(evidence.sum((2, 3, 4)))
        # Centred, so that the winning class always has positive evidence to show.
        return logits - logits.mean(1, keepdim=True)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.evidence(*self.features(images)))


def places_in(shape: torch.Size, device: torch.device) -> torch.Tensor:
    """Three coordinates for each place, from -1 to 1."""
    axes = [torch.linspace(-1, 1, size, device=device) for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


class _Weighting(nn.Module):
    """Attention over all places, so that a small lesion is not averaged away."""

    def forward(self, features: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return features * scores.flatten(1).softmax(1).view_as(scores)


class _Small(nn.Module):
    """Attention is given a narrow view, so that it falls on a lesion and not merely near one."""

    def __init__(self) -> None:
        super().__init__()
        self.near = _block(3, 16, halve=True)
        self.wide = nn.Sequential(_block(16, 24, halve=True), _block(24, 24), _block(24, 32))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        near = self.near(images)
        return nn.functional.avg_pool2d(near, 2), self.wide(near)


def _block(inputs: int, outputs: int, halve: bool = False) -> nn.Module:
    # An even kernel keeps each output centred on its inputs, so the heatmap does not shift.
    convolution = nn.Conv2d(inputs, outputs, 4 if halve else 3, 1 + halve, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Timm(nn.Module):
    def __init__(self, name: str, pretrained: bool) -> None:
        import timm  # takes seconds, and the default backbone does without it

        super().__init__()
        if not timm.is_model(name):
            raise HyoidError(f"{name!r} is not a backbone: use {SMALL!r} or a timm model's name.")
        try:
            self.body = timm.create_model(
                name, pretrained=pretrained, features_only=True, out_indices=(-1,)
            )
        except (OSError, RuntimeError) as error:
            raise HyoidError(f"The pretrained backbone {name} cannot be had: {error}") from error
        if getattr(self.body, "output_fmt", "NCHW") != "NCHW":
            raise HyoidError(f"{name} is not a convolutional backbone.")
        config = timm.data.resolve_model_data_config(self.body)
        self.mean = nn.Buffer(torch.tensor(config["mean"]).view(3, 1, 1))
        self.deviation = nn.Buffer(torch.tensor(config["std"]).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        (maps,) = self.body((images - self.mean) / self.deviation)
        return maps, maps
