"""Each kind of transform, inferer and network gives what MONAI's own bundle runner gives."""

import json

import numpy as np
import pytest
import torch
from monai_models import (
    ARGMAX,
    HALF,
    RAS,
    SIGMOID,
    SOFTMAX,
    SPACING,
    UNET,
    WINDOW,
    blobs,
    built,
    by_hyoid,
    by_monai,
    config,
    dice,
    invert,
    post,
    pre,
    segmenter_of,
    turned,
    write_bundle,
)

from models.segmenter.monai.architectures import NETWORKS
from models.segmenter.segmenter import TooLargeError
from node.importing.monai_bundle import MonaiOptions, convert, is_monai_bundle

SMALL = UNET | {"channels": [4, 8], "strides": [2], "norm": "instance"}
WHOLE = (slice(0, 45), slice(0, 38), slice(0, 21))
SIMPLE = {"_target_": "SimpleInferer"}
LARGEST = post("KeepLargestConnectedComponent", applied_labels=[1, 2], connectivity=1)


def windows(size=(16, 12, 8), **arguments):
    return {"_target_": "SlidingWindowInferer", "roi_size": size, **arguments}


VARIANTS = {
    "labels, then nearest": {
        "before": [
            RAS,
            SPACING,
            pre("ScaleIntensity", minv=-4, maxv=4),
        ],
        "after": [SOFTMAX, ARGMAX, invert(True)],
        "inferer": windows((40, 16, 8), mode="gaussian", padding_mode="replicate"),
    },
    "voxels exactly between two others": {
        "before": [RAS, pre("Spacing", pixdim=[6, 1.5, 8], mode="nearest"), WINDOW],
        "after": [invert(True), ARGMAX],
        "image": blobs(spacing=(3, 3, 4)),
    },
    "cropped and padded": {
        "before": [
            WINDOW,
            pre("CropForeground", source_key="image", margin=1),
            pre("Orientation", axcodes="LPS"),
            SPACING,
            pre("SpatialPad", spatial_size=[40, 8, 8], mode="edge"),
            pre("BorderPad", spatial_border=[1, 2, 3], value=0.5),
        ],
        "after": [invert(False), SOFTMAX, ARGMAX, LARGEST],
        "image": turned(blobs(), "LPS"),
    },
    "oblique, with axes swapped": {
        "before": [
            pre("Orientation", axcodes="SPL"),
            pre("Spacing", pixdim=[-1, 3, 4], align_corners=True, padding_mode="zeros"),
            pre(
                "CropForeground", source_key="image", select_fn="$lambda x: x > -500", k_divisible=4
            ),
            pre("ThresholdIntensity", threshold=300, above=False, cval=300),
            pre("NormalizeIntensity", subtrahend=50, divisor=200),
        ],
        "inferer": windows(overlap=[0.5, 0.25, 0], mode="gaussian", sigma_scale=0.25),
        "image": blobs(spacing=(3.7, 3.7, 6.5), degrees=12),
    },
    "resized": {
        "before": [RAS, WINDOW, pre("Resize", spatial_size=[24, 48, 16])],
        "inferer": SIMPLE,
    },
    "resized smoothly and cropped": {
        "before": [
            RAS,
            pre("ScaleIntensityRangePercentiles", lower=30, upper=95, b_min=0, b_max=1, clip=True),
            pre("Resize", spatial_size=[30, 30, 30], mode="trilinear", align_corners=True),
            pre("ResizeWithPadOrCrop", spatial_size=[24, 36, 26]),
        ],
        "inferer": SIMPLE,
    },
    "cleaned before and after": {
        "before": [
            RAS,
            SPACING,
            WINDOW,
            pre("GaussianSmooth", sigma=0.5),
            pre("DivisiblePad", k=8),
        ],
        "after": [ARGMAX, LARGEST, invert(True), post("FillHoles")],
        "inferer": SIMPLE,
    },
    "slice by slice": {
        "network": SMALL | {"spatial_dims": 2},
        "inferer": {"_target_": "SliceInferer", "roi_size": [16, 40], "spatial_dim": 2},
    },
    "no orientation": {
        "before": [SPACING, pre("NormalizeIntensity", nonzero=True)],
        "image": turned(blobs(), "PLI"),
        "orientation": "PLI",
    },
}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_labels_are_those_of_monai(name, tmp_path):
    variant = {"network": SMALL} | VARIANTS[name]
    image, orientation = variant.pop("image", blobs()), variant.pop("orientation", None)
    write_bundle(tmp_path, config(**variant), built(variant["network"]), suffix="yaml")
    assert is_monai_bundle(tmp_path)
    converted = convert(tmp_path, MonaiOptions())
    assert (converted.orientation is None) == bool(orientation)
    expected = by_monai(tmp_path, image)
    found = by_hyoid(segmenter_of(converted, orientation), tmp_path / "in/ct.nii", image)
    for number in (1, 2, 3):
        assert dice(found == number, expected == number) >= 0.999


@pytest.mark.parametrize(
    ("names", "after"),
    [
        (("a", "b", "c"), [SIGMOID, invert(False), HALF]),
        (("background", "b", "c"), [SIGMOID, HALF, LARGEST, invert(True)]),
        (("background", "a"), [invert(False), SIGMOID, HALF]),
    ],
)
def test_channels_that_overlap_lose_no_voxel(names, after, tmp_path):
    network = SMALL | {"out_channels": 1 if len(names) == 2 else 3}
    write_bundle(tmp_path, config(network, after=after), built(network), names)
    converted = convert(tmp_path, MonaiOptions())
    expected = by_monai(tmp_path, image := blobs()).reshape(*image.shape, -1) > 0
    found = by_hyoid(segmenter_of(converted), tmp_path / "in/ct.nii", image)
    assert list(converted.labels) == [name for name in names if name != "background"]
    for n, numbers in enumerate(converted.labels.values()):
        assert numbers[0] == n + 1
        assert dice(np.isin(found, numbers), expected[..., n - len(converted.labels)]) >= 0.999
    assert len(names) == 2 or expected[..., 1:].all(-1).any()


def test_macros_relative_references_and_a_wrapped_checkpoint(tmp_path):
    written = config(
        "%train.json#net",
        before=[
            RAS,
            SPACING | {"pixdim": "%sizes::mm"},
            WINDOW,
            pre("ShiftIntensity", offset=9, _disabled_=True),
        ],
        inferer=windows("@#sw_batch_size", sw_batch_size=8),
        quiet={"_target_": "StatsHandler", "output_transform": "$lambda x: None"},
        sizes={"mm": [5, "@sizes::mm::0", "$2 * 3"]},
        initialize=["$@network.load_state_dict(torch.load('/their/disk/best.pt')['mean'])"],
    )
    del written["loader"], written["evaluator"], written["run"]
    write_bundle(tmp_path, written)
    (tmp_path / "configs/train.json").write_text(json.dumps({"net": SMALL}))
    torch.save(
        {"mean": built(SMALL).state_dict(), "model": {}, "epoch": 3}, tmp_path / "models/best.pt"
    )
    converted = convert(tmp_path, MonaiOptions(channels={"gland": 2}))
    assert [step["name"] for step in converted.plan["preparation"]] == [
        "Spacing",
        "ScaleIntensityRange",
    ]
    assert converted.facts["Spacing"] == "5 mm x 5 mm x 6 mm"
    assert converted.facts["Patch"] == "8 x 8 x 8 voxels"
    assert (converted.facts["Weights"], converted.labels) == ("best.pt", {"gland": (2,)})


ARGUMENTS = {
    "AttentionUnet": {"channels": [2, 4], "strides": [2]},
    "BasicUNet": {"features": [2] * 6, "act": ["LeakyReLU", {"negative_slope": 0.2}]},
    "DynUNet": {
        "kernel_size": [3, 3, 3],
        "strides": [1, 2, [2, 2]],
        "upsample_kernel_size": [2, 2],
        "filters": [2, 4, 4],
        "deep_supervision": True,
    },
    "HighResNet": {},
    "MedNeXt": {"init_filters": 2, "kernel_size": 3, "blocks_down": [1], "blocks_up": [1]},
    "SegResNet": {"init_filters": 2, "norm": ["GROUP", {"num_groups": 2}]},
    "SegResNetDS": {"init_filters": 2, "blocks_down": [1, 1, 1], "dsdepth": 2},
    "SwinUNETR": {"feature_size": 12, "depths": [1, 1, 1, 1]},
    "UNet": {"channels": [2, 4], "strides": [2]},
    "UNETR": {
        "img_size": [64, 64],
        "feature_size": 2,
        "hidden_size": 24,
        "mlp_dim": 8,
        "num_heads": 2,
    },
    "VNet": {"dropout_dim": 2},
}


@pytest.mark.filterwarnings("ignore:dropout")
@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_gives_its_own_scores(name, tmp_path):
    common = {"spatial_dims": 2, "in_channels": 1, "out_channels": 4}
    description = {"_target_": f"monai.networks.nets.{name}", **common, **ARGUMENTS[name]}
    inferer = {"_target_": "SliceInferer", "roi_size": [64, 64], "spatial_dim": 2}
    write_bundle(
        tmp_path, config(description, [RAS], inferer=inferer), network := built(description)
    )
    pipeline = segmenter_of(convert(tmp_path, MonaiOptions())).pipeline
    ct = np.random.default_rng(0).normal(0, 30, (64, 64, 1)).astype(np.float32)
    found = pipeline.segment(ct, np.eye(4), (slice(0, 64), slice(0, 64), slice(0, 1)), print)
    expected = network(torch.from_numpy(ct)[None, None, ..., 0])[0].argmax(0).numpy()
    assert len(np.unique(expected)) > 1
    assert (found[..., 0] == expected).mean() > 0.995


@pytest.mark.parametrize("after", [[SOFTMAX, invert(False), ARGMAX], [ARGMAX, invert(True)]])
def test_a_box_is_quicker_and_keeps_the_z_score_of_the_whole_scan(after, tmp_path):
    # With a kernel of one voxel, a label does not depend on where the patches lie.
    pointwise = {"kernel_size": 1, "up_kernel_size": 1, "strides": [1], "norm": "batch"}
    network, before = SMALL | pointwise, [RAS, SPACING, pre("NormalizeIntensity")]
    write_bundle(tmp_path, config(network, before, after, windows()), built(network))
    pipeline = segmenter_of(convert(tmp_path, MonaiOptions())).pipeline
    image, box = blobs(), (slice(10, 30), slice(20, 38), slice(4, 9))
    ct, shares = image.get_fdata(dtype=np.float32), []
    whole = pipeline.segment(ct, image.affine, WHOLE, lambda _: None)
    part = pipeline.segment(ct, image.affine, box, shares.append)
    assert len(np.unique(whole[box])) > 1
    assert np.array_equal(part[box], whole[box])
    assert np.count_nonzero(part) == np.count_nonzero(whole[box])
    assert shares == sorted(shares) and shares[-1] == 1
    most = pipeline.patches(ct[box].shape, image.affine)
    assert len(set(shares)) <= most < pipeline.patches(ct.shape, image.affine) / 4


def test_a_network_for_whole_scans_takes_any_size_that_fits_in_memory(tmp_path, monkeypatch):
    network = built(description := SMALL | {"channels": [4, 4, 4], "strides": [2, 2]})
    write_bundle(tmp_path, config(description, [RAS], inferer=SIMPLE), network)
    pipeline = segmenter_of(convert(tmp_path, MonaiOptions())).pipeline
    ct = blobs().get_fdata(dtype=np.float32)
    padded = torch.from_numpy(np.pad(ct, [(1, 2), (1, 1), (1, 2)], "edge"))
    expected = network(padded[None, None])[0].argmax(0)[1:-2, 1:-1, 1:-2].numpy()
    assert (pipeline.segment(ct, np.eye(4), WHOLE, print) == expected).mean() > 0.999
    monkeypatch.setattr("models.segmenter.monai.networks.MAX_LAYER_VALUES", 10_000)
    with pytest.raises(TooLargeError, match="input is too large"):
        pipeline.segment(ct[:30], np.eye(4), WHOLE, print)


def test_a_z_score_is_not_undone_on_the_labels(tmp_path):
    """MONAI 1.6's Invertd does that, which turns the label 1 into a value in HU."""
    before, image = [RAS, SPACING, pre("NormalizeIntensity")], blobs()
    write_bundle(tmp_path, config(SMALL, before, [ARGMAX, invert(True)]), built(SMALL))
    _, ranks = np.unique(by_monai(tmp_path, image), return_inverse=True)
    segmenter = segmenter_of(convert(tmp_path, MonaiOptions()))
    assert (by_hyoid(segmenter, tmp_path / "in/ct.nii", image) == ranks).mean() > 0.999
