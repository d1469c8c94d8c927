"""The manifest's keys for an ONNX segmenter do what they say."""

import tomllib

import numpy as np
import pytest
import torch
from monai import transforms
from monai_models import UNET, blobs, built, segmenter_of, write_onnx
from pydantic import ValidationError
from torch import nn

from models.errors import HyoidError
from node.importing.onnx_segmenter import OnnxOptions, convert

CT = blobs((16, 20, 12)).get_fdata(dtype=np.float32)
PLAIN = {"channels": {"a": 1}, "activation": "softmax", "spacing_mm": "scan", "intensity": "hu"}
SMALL = UNET | {"channels": [4, 8], "strides": [2], "out_channels": 3, "norm": "instance"}


class Wrapped(nn.Module):
    def __init__(self, forward, network=None):
        super().__init__()
        self.network, self.forward = network, forward


def labels(path, **options):
    converted = convert(path, OnnxOptions(**PLAIN | options))
    box = tuple(slice(0, size) for size in CT.shape)
    found = segmenter_of(converted, "RAS").pipeline.segment(CT, np.eye(4), box, lambda _: None)
    return found, converted.labels


def test_the_error_for_missing_keys_is_a_table_that_works(tmp_path):
    open_sizes = {"ct": dict(enumerate("nkxyz"))}
    path = write_onnx(tmp_path / "m.onnx", built(SMALL), (1, 1, 8, 8, 8), dynamic_axes=open_sizes)
    with pytest.raises(HyoidError) as caught:
        convert(path, OnnxOptions())
    table = tomllib.loads(str(caught.value).partition("\n\n")[2])["onnx"]
    assert convert(path, OnnxOptions(**table)).labels == {"tumour": (1,), "node": (2,)}
    with pytest.raises(HyoidError, match=r"\[onnx\]\npatch = [^\n]*$"):
        convert(path, OnnxOptions(**PLAIN))


CLIPPED = CT.clip(-100, 300)


@pytest.mark.parametrize(
    ("options", "prepared"),
    [
        ({"intensity": "window", "scaled_to": (-1, 1)}, (CLIPPED - 100) / 200),
        ({"intensity": "window", "mean": 0.25, "std": 2}, CLIPPED / 800),
        ({"intensity": "z-score"}, (CLIPPED - CLIPPED.mean()) / CLIPPED.std()),
        ({"intensity": "z-score", "mean": 40, "std": 90}, (CLIPPED - 40) / 90),
        ({"intensity": "hu"}, CLIPPED),
    ],
)
def test_intensities(options, prepared, tmp_path):
    edges = np.quantile(np.unique(prepared), [0.3005, 0.7005]).tolist()
    steps = Wrapped(lambda x: torch.cat([edges[0] - x, 0 * x, x - edges[1]], 1))
    path = write_onnx(tmp_path / "m.onnx", steps, (1, 1, 8, 8, 8))
    found, _ = labels(path, window_hu=(-100, 300), **options)
    assert np.array_equal(found, np.digitize(prepared, edges))


def test_a_2d_network_with_channels_last_and_a_fixed_batch_takes_resized_slices(tmp_path):
    network = built(SMALL | {"spatial_dims": 2})
    last = Wrapped(lambda x: network(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), network)
    found, _ = labels(write_onnx(tmp_path / "m.onnx", last, (2, 24, 12, 1)), resize=(24, 12))
    for k in range(CT.shape[2]):
        scores = network(transforms.Resize((24, 12), mode="bilinear")(CT[None, ..., k])[None])[0]
        expected = transforms.Resize((16, 20), mode="bilinear")(scores.detach().softmax(0))
        assert np.array_equal(found[..., k], expected.argmax(0))
    assert len(np.unique(found)) == 3


@pytest.mark.parametrize("ending", [lambda x: x, torch.sigmoid])
def test_a_sigmoid_is_applied_once_and_masks_may_overlap(ending, tmp_path):
    nested = Wrapped(lambda x: ending(torch.cat([x - 0.5, x - 200.5], 1)))
    path = write_onnx(tmp_path / "m.onnx", nested, (1, 1, 8, 8, 8))
    found, numbers = labels(path, activation="sigmoid", channels={"outer": 0, "inner": 1})
    assert np.array_equal(np.isin(found, numbers["outer"]), CT > 0)
    assert np.array_equal(np.isin(found, numbers["inner"]), CT > 200)


@pytest.mark.parametrize(
    ("forward", "channels", "named"),
    [
        (lambda x: torch.cat([x, -x], 1).argmax(1), 1, "without its last argmax"),
        (lambda x: torch.cat([x, -x], 1)[..., 2:], 1, "a score for each class and voxel"),
        (lambda x: torch.cat([x, -x], 1).sigmoid(), 1, "ends in a sigmoid"),
        (lambda x: -x, 1, "needs a sigmoid"),
        (lambda x: -x, 2, "one channel of CT"),
    ],
)
def test_what_is_no_plain_segmenter_is_refused(forward, channels, named, tmp_path):
    with pytest.raises(HyoidError, match=named):
        labels(write_onnx(tmp_path / "m.onnx", Wrapped(forward), (1, channels, 8, 8, 8)))


@pytest.mark.parametrize("options", [{"window_hu": (400, 40)}, {"std": 2}, {"scaled_to": (0, 2)}])
def test_keys_that_contradict_each_other_are_refused(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        OnnxOptions(**PLAIN | options)
