"""Networks that read a whole stack of slices: by attention, or by comparing left with right."""

import torch
from torch import nn
from torch.nn import functional as F

from models.classifier.backbones import Backbone, Pretrained, create
from models.classifier.network import (
    Network,
    Pass,
    each_view,
    moments,
    summarised,
    weighted_entropy,
)
from models.classifier.recipe import SMALL, Recipe
from models.device import in_batches

EMBEDDING = 48
HIDDEN_RADIUS = 0.6
"""As a share of half the field of view. It is about 45 mm in a neck."""


class PlacedFeatures(Network):
    """A backbone's features at each place in a stack, combined with the position of that place."""

    def __init__(self, recipe: Recipe, pixels: int, start: Pretrained | None) -> None:
        super().__init__()
        (name,) = recipe.backbones
        self.backbone: nn.Module = _Small() if name == SMALL else _Timm(name, recipe, start)
        with torch.no_grad():
            near, wide = self.backbone.eval()(torch.zeros(1, 3, pixels, pixels))
        self.near_channels = near.shape[1]
        self.embed = nn.Linear(wide.shape[1], EMBEDDING)
        self.place = nn.Linear(3, EMBEDDING, bias=False)

    def encode(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Wide and narrow features, each (stacks, views, rows, columns, -), and a summary."""
        views, summaries = each_view(images), [images.new_empty(len(images), 0)]
        if self.training:  # the summary is slow to compute, and training does not use it
            maps = self.backbone(views)
        else:
            maps = [torch.cat(each) for each in zip(*in_batches(self.backbone, views), strict=True)]
            summaries = [summarised(moments(each), len(images)) for each in maps]
        near, wide = (each.movedim(1, -1).unflatten(0, (len(images), -1)) for each in maps)
        features = self.embed(wide) + self.place(_places_in(wide.shape[1:4], wide.device))
        return features.relu(), near, torch.cat(summaries, 1)


class AttentionNetwork(PlacedFeatures):
    """Pools a stack by attention. A logit is a sum of `evidence` over every place in every slice.

    Grad-CAM on that layer is therefore each place's true share of the answer, in every slice.
    """

    def __init__(self, recipe: Recipe, classes: int, pixels: int, start: Pretrained | None) -> None:
        super().__init__(recipe, pixels, start)
        self.attend = nn.Linear(self.near_channels, 1, bias=False)
        self.evidence = _Weighting()
        self.classifier = nn.Linear(EMBEDDING, classes, bias=False)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features, scores, _ = self._attended(images)
        return self._head(self.evidence(features, scores))

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        features, scores, _ = self._attended(images)
        # Attention cannot find a lesion that no feature yet responds to; max pooling can.
        by_place = features.movedim(1, -1).flatten(1, 3)  # as they lie in memory
        pooled = _attended_sum(by_place, scores), by_place.max(1).values
        logits = torch.cat([self._logits(each) for each in pooled])
        error = weighted_entropy(logits, classes.repeat(2), weights.repeat(2), smoothing=0.05)
        return error + self._background_loss(by_place, scores)

    @torch.no_grad()
    def read(self, images: torch.Tensor) -> Pass:
        features, scores, summary = self._attended(images)
        evidence = self.evidence(features, scores)

        def grad_cam(class_index: int) -> torch.Tensor:
            weights = self.classifier.weight.detach()
            gradient = weights[class_index] - weights.mean(0)  # the head is linear
            return torch.einsum("c,scvyx->svyx", gradient, evidence).relu()

        return Pass(self._head(evidence), summary, grad_cam)

    def _attended(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Features and attention scores, (stacks, -, views, rows, columns), and a summary."""
        features, near, summary = self.encode(images)
        return features.movedim(-1, 1), self.attend(near).movedim(-1, 1), summary

    def _head(self, evidence: torch.Tensor) -> torch.Tensor:
        return self._logits(evidence.sum((2, 3, 4)))

    def _logits(self, pooled: torch.Tensor) -> torch.Tensor:
        logits = self.classifier(pooled)
        # Centred, so that the winning class always has positive evidence to show.
        return logits - logits.mean(1, keepdim=True)

    def _background_loss(self, features: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """A loss for favouring any class when the attended region is hidden.

        Otherwise the mildest class becomes the default, with a heatmap on some normal structure.
        """
        places = _places_in(scores.shape[2:], scores.device)
        attended = places.flatten(0, 2)[scores.flatten(1).argmax(1)]
        hidden = (places - attended[:, None, None, None]).norm(dim=-1) < HIDDEN_RADIUS
        rest = _attended_sum(features, scores.masked_fill(hidden[:, None], -torch.inf))
        return -self._logits(rest).log_softmax(1).mean()


def _attended_sum(features: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """The sum of the evidence, without making it. `features` is (stacks, places, -)."""
    return (scores.flatten(2).float().softmax(2).to(features.dtype) @ features)[:, 0]


def _places_in(shape: torch.Size, device: torch.device) -> torch.Tensor:
    """Three coordinates for each place, from -1 to 1."""
    axes = [torch.linspace(-1, 1, size, device=device) for size in shape]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1)


class _Weighting(nn.Module):
    """Attention over all places, so that a small lesion is not averaged away."""

    def forward(self, features: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        return features * scores.flatten(1).softmax(1).view_as(scores)


class _Small(nn.Module):
    """A small backbone. Attention gets a narrow view, so that it falls on the lesion itself."""

    def __init__(self) -> None:
        super().__init__()
        self.near = _block(3, 16, halve=True)
        self.wide = nn.Sequential(_block(16, 24, halve=True), _block(24, 24), _block(24, 32))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        near = self.near(images)
        return F.avg_pool2d(near, 2), self.wide(near)


def _block(inputs: int, outputs: int, halve: bool = False) -> nn.Module:
    # An even kernel keeps each output centred on its inputs, so the heatmap does not shift.
    kernel, stride = (4, 2) if halve else (3, 1)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Timm(Backbone):
    def __init__(self, name: str, recipe: Recipe, start: Pretrained | None) -> None:
        body = create(name, start, features_only=True, out_indices=(-1,))
        super().__init__(body, recipe.statistics)
        self._is_levelled = recipe.level_features

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        maps = self.as_maps(super().forward(images)[0])
        if self._is_levelled:
            maps = F.group_norm(maps, 1)
        return maps, maps


class SidesNetwork(PlacedFeatures):
    """Tells left from right. One detector scores the left half of a scan and of its mirror.

    A mirrored scan thus gets exactly the opposite answer, and every patient teaches both sides.
    """

    def __init__(self, recipe: Recipe, pixels: int, start: Pretrained | None) -> None:
        super().__init__(recipe, pixels, start)
        self.suspicion = nn.Linear(EMBEDDING, 1, bias=False)

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        halves = _left_halves(self._scores(images)[0])
        return weighted_entropy(halves.flatten(2).logsumexp(2), classes, weights, smoothing=0.1)

    @torch.no_grad()
    def read(self, images: torch.Tensor) -> Pass:
        scores, summary = self._scores(images)
        halves = _left_halves(scores)

        def grad_cam(class_index: int) -> torch.Tensor:
            half = halves[:, class_index]
            gradient = half.flatten(1).softmax(1).view_as(half)
            whole = F.pad(gradient, (scores.shape[-1] // 2, 0))
            return whole.flip(-1) if class_index else whole

        return Pass(halves.flatten(2).logsumexp(2), summary, grad_cam)

    def _scores(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """(stacks, as it is or mirrored, views, rows, columns), and a summary of the features."""
        features, _, summary = self.encode(torch.cat([images, images.flip(-1)]))
        # Disease shows on neighbouring slices, and noise does not.
        # Pooled in 2D, as the gradient of 3D pooling differs from run to run on a GPU.
        each = self.suspicion(features).movedim(-1, 1)
        scores = F.avg_pool2d(each.flatten(3), (3, 1), 1, (1, 0)).view_as(each)
        return torch.cat(scores.chunk(2), 1), torch.stack(summary.chunk(2)).mean(0)


def _left_halves(scores: torch.Tensor) -> torch.Tensor:
    return scores[..., scores.shape[-1] // 2 :]
