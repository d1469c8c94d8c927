"""A plan's network, from MONAI or ONNX, behind one interface: a 3D patch in, its scores out."""

from collections.abc import Mapping
from typing import Any, Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import nn

from models.bundle import WEIGHTS
from models.errors import HyoidError, listed
from models.onnx_files import OnnxModel, described
from models.runtime import Network, for_module, for_onnx
from models.segmenter.monai.architectures import MonaiNetwork
from models.segmenter.monai.plan import ONNX_FILE, MonaiPlan

MAX_LAYER_VALUES = 2**29

Shape = tuple[int, ...]


class _Source(Protocol):
    def output_shape(self, shape: Shape) -> tuple[int | None, ...]:
        """Does no real work. Refuses a shape that does not fit, or needs too much memory."""

    def network(self, shape: Shape) -> Network: ...


class PatchNetwork:
    """Checks each size of patch once, before any memory is used for it."""

    def __init__(self, plan: MonaiPlan, contents: Mapping[str, bytes]) -> None:
        self._plan = plan
        file = WEIGHTS if plan.network else ONNX_FILE
        if file not in contents:
            raise HyoidError(f"The bundle has no {file}. Import the model again.")
        self._source: _Source = (
            _FromMonai(plan.network, contents[file])
            if plan.network
            else _FromOnnx(OnnxModel.parse(contents[file]))
        )
        self._ready: dict[Shape, Network] = {}

    def for_patch(self, patch: Shape) -> Network:
        if (network := self._ready.get(patch)) is None:
            network = self._checked(patch)
            self._ready = {patch: network}
        return network

    def _checked(self, patch: Shape) -> Network:
        plan, classes = self._plan, self._plan.labelling.classes
        sizes = [size for axis, size in enumerate(patch) if axis != plan.windows.slice_axis]
        taken, wanted = (
            (1, *sizes, channels) if plan.channels_last else (1, channels, *sizes)
            for channels in (1, classes)
        )
        if (given := self._source.output_shape(taken)) != wanted:
            raise HyoidError(
                f"For an input of {described(taken)}, the network gives {described(given)}. "
                f"Hyoid needs a score for each class and voxel, {described(wanted)}."
            )
        network = self._source.network(taken)

        def run(batch: torch.Tensor) -> torch.Tensor:
            scores = network(batch.reshape(taken))
            scores = scores.movedim(-1, 1) if plan.channels_last else scores
            return scores.reshape(1, classes, *patch)

        return run


def require_same_weights(network: nn.Module, weights: Mapping[str, torch.Tensor]) -> None:
    """A weight that is left out would stay random, and a random network gives no result."""
    wanted = network.state_dict()
    faults = [f"{name} is missing" for name in wanted if name not in weights]
    for name, value in weights.items():
        if name not in wanted:
            faults.append(f"{name[:80]!r} is not part of the network")
        elif value.shape != wanted[name].shape:
            faults.append(f"{name} is {list(value.shape)}, not {list(wanted[name].shape)}")
        elif not value.isfinite().all():
            faults.append(f"{name} has values that are not numbers")
    if faults:
        raise HyoidError(
            "The weights do not fit the network that is described. Check that both come from "
            f"the same version of the model:{listed(faults)}"
        )


class _FromMonai:
    def __init__(self, description: MonaiNetwork, content: bytes) -> None:
        self._name, self._outline = description.name, description.outline()
        try:
            weights = load(content)
        except SafetensorError as error:
            raise HyoidError("The bundle's weights are damaged. Import the model again.") from error
        require_same_weights(self._outline, weights)
        for layer in self._outline.modules():
            layer.register_forward_hook(self._require_modest)
        with torch.random.fork_rng(devices=[]):
            module = description.build()
        module.load_state_dict(weights)
        self._network = for_module(module)

    def output_shape(self, shape: Shape) -> tuple[int | None, ...]:
        try:
            with torch.no_grad():
                return tuple(self._outline(torch.empty(shape, device="meta")).shape)
        except (RuntimeError, ValueError, IndexError) as error:
            raise HyoidError(
                f"The {self._name} cannot take an input of {described(shape[2:])} voxels: "
                f"{str(error)[:200]!r}."
            ) from error

    def network(self, shape: Shape) -> Network:
        return self._network

    def _require_modest(self, layer: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor) and output.numel() > MAX_LAYER_VALUES:
            raise HyoidError(
                f"The {self._name}'s input is too large: one layer would take "
                f"{output.numel() * 4 / 2**30:.0f} GB of memory. Use smaller patches."
            )


class _FromOnnx:
    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._batch = next(iter(model.input_shape), 1) or 1
        """Some files fix a batch size over 1. Each place in the batch then gets the same patch."""

    def output_shape(self, shape: Shape) -> tuple[int | None, ...]:
        return (1, *self._fixed(shape).output_shapes[0][1:])

    def network(self, shape: Shape) -> Network:
        network = for_onnx(self._fixed(shape).content)
        return lambda patch: network(patch.expand(self._batch, *shape[1:]))[:1]

    def _fixed(self, shape: Shape) -> OnnxModel:
        return self._model.fixed((self._batch, *shape[1:]))
