"""A norm over a large patch that is mostly air gives what PyTorch gives."""

import io

import pytest
import torch
from torch import nn

from models import runtime

CASES = {
    "instance": (nn.InstanceNorm3d(8, affine=True), (128, 128, 128), False),
    "odd sides": (nn.InstanceNorm3d(8, affine=True), (99, 130, 141), False),
    "any size": (nn.InstanceNorm3d(8, affine=True), (99, 130, 141), True),
    "group": (nn.GroupNorm(2, 8), (96, 96, 96), False),
    "2D": (nn.InstanceNorm2d(8, affine=True), (1000, 1010), False),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_a_large_norm_does_not_drift(case):
    norm, shape, is_dynamic = CASES[case]
    torch.manual_seed(0)
    convolution = (nn.Conv3d if len(shape) == 3 else nn.Conv2d)(1, 8, 3, padding=1)
    network, patch = nn.Sequential(convolution, norm).eval(), torch.full((1, 1, *shape), -3.84)
    patch[..., 70:, 60:] = 0.3 * torch.randn_like(patch[..., 70:, 60:])
    free = {"x": dict(enumerate("zyx", 2))} if is_dynamic else None
    file = io.BytesIO()
    torch.onnx.export(network, (patch,), file, input_names=["x"], dynamic_axes=free, dynamo=False)
    with torch.no_grad():
        expected = norm.double()(convolution(patch).double())
    norm.float()

    assert (runtime.for_onnx(file.getvalue())(patch) - expected).abs().mean() < 1e-4
