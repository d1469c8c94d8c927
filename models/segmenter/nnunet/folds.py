"""The networks of a model's folds, on the best device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from math import prod

from models.device import best_device
from models.runtime import CompiledNetwork, Network, for_module, has_bfloat16
from models.segmenter.nnunet.graph import openvino_graph
from models.segmenter.nnunet.network import load_fold
from models.segmenter.nnunet.plan import NnUnetPlan
from models.segmenter.nnunet.precision import CheckedBfloat16

LEAST_WORK_FOR_BFLOAT16 = 2**27
"""A patch's voxels times the square of its features. A smaller network is quick in float32."""


class Folds:
    """Runs them in PyTorch on CUDA, and in OpenVINO on a CPU."""

    def __init__(self, plan: NnUnetPlan, contents: Mapping[str, bytes]) -> None:
        self.device, self._has_regions = best_device(), plan.region_labels is not None
        unets = [load_fold(plan, contents, index) for index in range(plan.folds)]
        self._on_cuda = list(map(for_module, unets)) if self.device.type == "cuda" else []
        graphs = [] if self._on_cuda else [openvino_graph(unet, plan.patch) for unet in unets]
        self._exact = list(map(CompiledNetwork, graphs))
        is_large = prod(plan.patch) * plan.architecture.features[0] ** 2 >= LEAST_WORK_FOR_BFLOAT16
        is_wanted = plan.precision == "auto" and is_large
        self._quick = [
            CompiledNetwork(each, "bf16") for each in graphs if is_wanted and has_bfloat16()
        ]

    def for_one_scan(self) -> list[Network]:
        pairs = zip(self._quick, self._exact, strict=False)
        checked = [CheckedBfloat16(quick, exact, self._has_regions) for quick, exact in pairs]
        return [*(self._on_cuda or checked or self._exact)]


@contextmanager
def releasing(network: Network) -> Iterator[None]:
    """A fold's working memory can be a gigabyte, so it is given back after each use."""
    try:
        yield
    finally:
        if isinstance(network, CompiledNetwork | CheckedBfloat16):
            network.release_memory()
