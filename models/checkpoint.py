"""A training run's state on disk, so that an interrupted run continues where it stopped."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import nn


class Checkpoint:
    """A file of training state. `run` identifies the data and settings that may resume it."""

    def __init__(self, path: Path, run: str) -> None:
        self._path = path
        self._run = run

    def save(
        self, network: nn.Module, optimiser: torch.optim.Optimizer, progress: Mapping[str, Any]
    ) -> None:
        tensors = {f"network/{name}": value for name, value in network.state_dict().items()}
        for parameter, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{parameter}/{name}": value for name, value in state.items()}
        self._path.parent.mkdir(parents=True, exist_ok=True)
        partial = self._path.with_suffix(".partial")
        save_file(
            {name: value.contiguous() for name, value in tensors.items()},
            partial,
            metadata={"run": self._run, "progress": json.dumps(progress)},
        )
        partial.replace(self._path)

    def restore(self, network: nn.Module, optimiser: torch.optim.Optimizer) -> dict[str, Any]:
        """Returns the progress that was saved, which is empty if there is nothing to resume."""
        try:
            with safe_open(self._path, "pt") as file:
                metadata = file.metadata()
        except (FileNotFoundError, SafetensorError):  # a power cut can leave half a file
            return {}
        if metadata["run"] != self._run or "progress" not in metadata:
            return {}
        weights: dict[str, torch.Tensor] = {}
        moments: dict[int, dict[str, Any]] = {}
        for key, value in load_file(self._path).items():
            owner, *name = key.split("/")
            if owner == "network":
                weights[name[0]] = value
            else:
                moments.setdefault(int(name[0]), {})[name[1]] = value
        network.load_state_dict(weights)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": moments})
        return dict(json.loads(metadata["progress"]))
