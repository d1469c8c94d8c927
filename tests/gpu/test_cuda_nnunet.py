"""On a real GPU, an nnU-Net model runs in half precision and gives the CPU's masks."""

import pytest
import torch
from nnunet_model import dice
from nnunet_parts import blobs, labels_of

from models.device import on_the_cpu
from models.segmenter.nnunet.network import build_unet, fold_file
from models.segmenter.nnunet.pipeline import load
from models.segmenter.nnunet.plan import NnUnetPlan

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]


@pytest.mark.parametrize("mm", [(1.5, 1.5, 2.0), (1.2, 1.2, 5.0)])
def test_the_masks_are_the_cpus(mm):
    plan = {
        "architecture": {
            "features": [8, 16],
            "kernels": [[3, 3, 3]] * 2,
            "strides": [[1, 1, 1], [2, 2, 2]],
            "encoder_blocks": [2, 2],
            "decoder_blocks": [2],
        },
        "patch": [12, 16, 20],
        "spacing": [2.4, 1.7, 1.9],
        "outputs": 2,
        "normalisation": {"deviation": 500},
        "mirror_axes": [0, 2],
    }
    torch.manual_seed(0)
    unet = build_unet(NnUnetPlan(**plan))
    files, ct = fold_file(0, unet.apply(unet.initialize).state_dict()), blobs(mm=mm)
    with on_the_cpu():
        expected = labels_of(load(plan, files), ct)
    assert 0.05 < expected.mean() < 0.95
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda layer, _, out: (
            seen.add((out.device.type, out.dtype)) if isinstance(layer, torch.nn.Conv3d) else None
        )
    ):
        ours = labels_of(load(plan, files), ct)
    assert seen == {("cuda", torch.float16)}
    assert min(dice(ours, expected, label) for label in (0, 1)) >= 0.99
