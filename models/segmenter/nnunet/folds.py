"""The networks of a model's folds, on the best device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from models.device import best_device
from models.runtime import CompiledNetwork, Network, for_module
from models.segmenter.nnunet.graph import openvino_graph
from models.segmenter.nnunet.network import load_fold
from models.segmenter.nnunet.plan import NnUnetPlan


class Folds:
    """Runs them in PyTorch on CUDA, and in OpenVINO on a CPU."""

    def __init__(self, plan: NnUnetPlan, contents: Mapping[str, bytes]) -> None:
        self.device = best_device()
        unets = (load_fold(plan, contents, index) for index in range(plan.folds))
        self._networks: list[Network] = [
            for_module(unet)
            if self.device.type == "cuda"
            else CompiledNetwork(openvino_graph(unet, plan.patch), plan.precision == "bfloat16")
            for unet in unets
        ]

    @contextmanager
    def using(self, index: int) -> Iterator[Network]:
        """A fold's working memory can be a gigabyte, so it is given back after each use."""
        try:
            yield (network := self._networks[index])
        finally:
            if isinstance(network, CompiledNetwork):
                network.release_memory()
