"""Whole timm classifiers, alone or as an ensemble, that read one image at a time."""

import math
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from models.classifier.backbones import Backbone, Pretrained, create
from models.classifier.network import (
    Network,
    Pass,
    each_view,
    moments,
    summarised,
    weighted_entropy,
)
from models.classifier.recipe import Recipe
from models.device import in_batches


class PerImageNetwork(Network):
    """Reads each view alone. A stack's probabilities are the mean over views and members."""

    def __init__(self, recipe: Recipe, classes: int, start: Pretrained | None) -> None:
        super().__init__()
        self.ensemble = nn.ModuleList(
            EnsembleMember(name, recipe, classes, start) for name in recipe.backbones
        )

    @property
    def members(self) -> list["EnsembleMember"]:
        return [each for each in self.ensemble if isinstance(each, EnsembleMember)]

    def loss(
        self, images: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
    ) -> torch.Tensor:
        batch, views = each_view(images), images.shape[2]
        each = classes.repeat_interleave(views), weights.repeat_interleave(views)
        return torch.stack([weighted_entropy(m(batch), *each) for m in self.members]).sum()

    def read(self, images: torch.Tensor) -> Pass:
        batch, stacks = each_view(images), len(images)
        readings = [in_batches(member.read, batch) for member in self.members]
        by_member = [torch.cat([each.logits.detach() for each in own]) for own in readings]
        by_view = torch.stack(by_member, 1).log_softmax(2)
        by_stack = by_view.reshape(stacks, -1, by_view.shape[-1])
        features = [
            summarised(torch.cat(layer), stacks)
            for own in readings
            for layer in zip(*(each.moments for each in own), strict=True)
        ]

        def grad_cam(class_index: int) -> torch.Tensor:
            maps = [
                torch.cat([member.grad_cam(each, class_index) for each in own])
                for member, own in zip(self.members, readings, strict=True)
            ]
            finest = max(each.shape[1:] for each in maps)
            alike = [nn.functional.interpolate(m[None], finest, mode="bilinear")[0] for m in maps]
            return torch.stack(alike).mean(0).unflatten(0, (stacks, -1))

        logits = by_stack.logsumexp(1) - math.log(by_stack.shape[1])
        return Pass(logits, torch.cat(features, 1), grad_cam)


@dataclass(frozen=True)
class MemberPass:
    """One ensemble member's forward pass over one batch."""

    logits: torch.Tensor
    late: torch.Tensor
    """The layer from which gradients are recorded."""
    moments: tuple[torch.Tensor, torch.Tensor]
    """The `moments` of an early layer and of the late layer."""


class EnsembleMember(nn.Module):
    """One timm backbone with a classifier on top."""

    def __init__(self, name: str, recipe: Recipe, classes: int, start: Pretrained | None) -> None:
        super().__init__()
        body = create(name, start, num_classes=0, drop_rate=recipe.dropout)
        self.backbone = Backbone(body, recipe.statistics)
        width = getattr(body, "head_hidden_size", body.num_features)
        dense = [nn.Linear(width, recipe.dense_units), nn.ReLU()] if recipe.dense_units else []
        self.dense = nn.Sequential(*dense)
        self.classifier = nn.Linear(recipe.dense_units or width, classes)
        layers = [each["module"] for each in body.feature_info]
        # After a plain vision transformer's last block, only the class token reaches the answer.
        ends_in_token = hasattr(body, "cls_token") and not hasattr(body, "blocks_token_only")
        self._early, self._late = layers[0], layers[-2 if ends_in_token else -1]

    def embed(self, images: torch.Tensor) -> torch.Tensor:
        return self.dense(self.backbone(images))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.embed(images))

    def read(self, images: torch.Tensor) -> MemberPass:
        """Records gradients from the late layer on, so Grad-CAM needs no second pass.

        That saves 43 % of the CPU time for VGG19, and 56 % for ResNet50 with MobileNetV1.
        """
        kept = {}

        def keep_early(_module: nn.Module, _inputs: Any, output: torch.Tensor) -> None:
            kept["early"] = moments(self.backbone.as_maps(output))

        def keep_late(_module: nn.Module, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
            stack.enter_context(torch.enable_grad())
            kept["late"] = output.detach().requires_grad_()
            return kept["late"].clone()  # the next layer may work in place

        with torch.no_grad(), ExitStack() as stack:
            for name, hook in ((self._early, keep_early), (self._late, keep_late)):
                stack.callback(
                    self.backbone.body.get_submodule(name).register_forward_hook(hook).remove
                )
            logits = self(images)
        late = kept["late"]
        return MemberPass(logits, late, (kept["early"], moments(self.backbone.as_maps(late))))

    def grad_cam(self, done: MemberPass, class_index: int) -> torch.Tensor:
        logits, late = done.logits, done.late
        with torch.enable_grad():
            lead = (logits[:, class_index] - logits.mean(1)).sum()
            (gradient,) = torch.autograd.grad(lead, late, retain_graph=True)
        maps, gradient = self.backbone.as_maps(late), self.backbone.as_maps(gradient)
        if late.ndim != 3:  # a mean would blur the gradient of a transformer's patches
            gradient = gradient.mean((2, 3), keepdim=True)
        return (gradient * maps.detach()).sum(1).relu() * maps[0, 0].numel()

    @torch.no_grad()
    def probe(self, embeddings: torch.Tensor, classes: torch.Tensor) -> None:
        """Fits the last layer alone, so that fine-tuning disturbs the backbone less."""
        from sklearn.linear_model import LogisticRegression  # slow to load

        mean, spread = embeddings.mean(0), embeddings.std(0).mean().clamp_min(1e-6)
        regression = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000)
        regression.fit(((embeddings - mean) / spread).cpu().numpy(), classes.cpu().numpy())
        weight = torch.tensor(regression.coef_).to(mean)
        bias = torch.tensor(regression.intercept_).to(mean)
        if len(weight) == 1:
            weight, bias = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2
        self.classifier.weight.copy_(weight / spread)
        self.classifier.bias.copy_(bias - weight @ mean / spread)
