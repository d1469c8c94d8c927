"""A bundle that would run code, is too large or cannot be followed is refused by name."""

import json
import subprocess
import sys
from pathlib import Path

import capped_monai
import numpy as np
import onnx
import pytest
import torch
from monai.bundle import ConfigParser
from monai_models import (
    ARGMAX,
    HALF,
    RAS,
    SIGMOID,
    SOFTMAX,
    SPACING,
    UNET,
    WINDOW,
    built,
    config,
    invert,
    onnx_graph,
    post,
    pre,
    write_bundle,
)
from onnx import helper, numpy_helper

from models.errors import HyoidError
from models.segmenter.monai.pipeline import load
from node.importing.monai_bundle import MonaiOptions, convert


def refusal(folder, **options):
    with pytest.raises(HyoidError) as caught:
        convert(folder, MonaiOptions(**options))
    return str(caught.value)


@pytest.mark.parametrize(
    "item",
    [
        "$open('MARK', 'w').close()",
        "$__import__('pathlib').Path('MARK').touch()",
        "$[f('MARK', 'w').close() for f in [open]]",
        "$[0 for open in []] or open('MARK', 'w').close()",
        "$(lambda: open('MARK', 'w').close())()",
        "$f\"{open('MARK', 'w').close()}\"",
        "$torch.save(1, 'MARK')",
        "$sorted(['MARK'], key=os.mkdir)",
        "$print(torch.device('cpu'), end=os.mkdir('MARK'))",
        {"_target_": "os.mkdir", "path": "MARK"},
        {"_target_": "Compose", "_requires_": "$os.mkdir('MARK')"},
    ],
)
def test_code_is_refused_even_where_hyoid_does_not_need_it(item, tmp_path):
    mark = tmp_path / "ran"
    item = json.loads(json.dumps(item).replace("MARK", str(mark)))
    said = refusal(write_bundle(tmp_path, config(unused=item)))
    assert "would run code" in said and "'unused" in said
    assert not mark.exists()
    ConfigParser(config(unused=item)).get_parsed_content("unused")
    assert mark.exists(), "MONAI would not have run it either"


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"imports": ["$import scripts.helpers"]}, "scripts.helpers"),
        ({"imports": ["$from os import system as len"]}, "system as len"),
        ({"imports": ["$import os; os.getpid()"]}, "getpid"),
        ({"extra": "$torch.load('other.pt')"}, "torch.load"),
        ({"extra": "$@network_def(1)"}, "@network_def(1)"),
        ({"extra": "$setattr(torch, 'load', None)"}, "setattr"),
        ({"network": UNET | {"_target_": "scripts.UNet"}}, "scripts.UNet"),
        ({"network": UNET | {"_target_": "FlexibleUNet", "pretrained": True}}, "FlexibleUNet"),
        ({"network": UNET | {"_mode_": "debug"}}, "debug"),
        ({"network": UNET | {"pretrained": True}}, "pretrained"),
        ({"network": UNET | {"norm": ["batch", {"device": "cpu"}]}}, "norm"),
        ({"network": UNET | {"init_filters": 8}}, "init_filters"),
        ({"network": UNET | {"in_channels": 2}}, "2 input channels"),
        ({"network": UNET | {"strides": [2]}}, "cannot build this UNet"),
        ({"network": UNET | {"spatial_dims": 2}}, "SliceInferer"),
        ({"network": UNET | {"num_res_units": 2}}, "is missing"),
        ({"network": UNET | {"out_channels": 5}}, "[monai]\nchannels = {"),
        ({"network": UNET | {"out_channels": 13}, "after": [SIGMOID, HALF]}, "can overlap"),
        ({"network": UNET | {"out_channels": 1}}, "needs a sigmoid"),
        ({"before": [pre("Lambda", func="$lambda x: -x")]}, "Lambdad"),
        ({"before": [RAS, pre("Flip", spatial_axis=0)]}, "Flipd"),
        ({"before": [SPACING | {"diagonal": True}]}, "'diagonal'"),
        ({"before": [pre("LoadImage", reader="ITKReader", reverse_indexing=True)]}, "reverse_ind"),
        ({"before": [WINDOW, pre("CastToType", dtype="$torch.uint8")]}, "CastToType"),
        ({"before": [pre("CropForeground", source_key="label")]}, "source_key"),
        ({"before": [SPACING, pre("Orientation", axcodes="SPL")]}, "swaps axes"),
        ({"before": [pre("Orientation", axcodes="RAL")]}, "'RAL'"),
        ({"pixdim": "$[1.0] * 3 if torch.cuda.is_available() else [3.0] * 3"}, "is_available"),
        ({"pixdim": "@nowhere"}, "'nowhere'"),
        ({"pixdim": "@patch", "patch": "@pixdim"}, "circle"),
        ({"patch": [30, 30, 30]}, "cannot take an input of 30 x 30 x 30"),
        ({"after": [ARGMAX, invert(False)]}, "blends label numbers"),
        ({"after": [invert(True) | {"transform": SPACING}, ARGMAX]}, "whole preprocessing"),
        ({"after": [SOFTMAX, SIGMOID, ARGMAX]}, "two activations"),
        ({"after": [ARGMAX, HALF]}, "other labels"),
        ({"after": [post("FillHoles"), ARGMAX]}, "FillHoles"),
        ({"after": [invert(True)]}, "how the scores become labels"),
    ],
)
def test_what_cannot_be_followed_is_named(changes, named, tmp_path):
    assert named in refusal(write_bundle(tmp_path, config(**changes)))


def test_a_model_for_mri_is_refused(tmp_path):
    assert "'MRI'" in refusal(write_bundle(tmp_path, config(), modality="MRI"))


def test_a_name_must_have_a_channel_of_the_network(tmp_path):
    write_bundle(tmp_path, config(), names=("left", "right", "jaw"))
    assert "does not name each" in refusal(tmp_path)
    assert "Channel 0 is the background" in refusal(tmp_path, channels={"left": 0})
    assert "same channel" in refusal(tmp_path, channels={"left": 1, "right": 1})


def test_code_in_the_weights_or_beside_the_config_is_refused(tmp_path):
    mark = tmp_path / "ran"

    class Touches:
        def __reduce__(self):
            return Path.touch, (mark,)

    write_bundle(tmp_path, config())
    log = "[handler_a]\nclass=StreamHandler\nargs=({},)\n"
    (tmp_path / "configs/logging.conf").write_text(log.format("sys.stdout"))
    assert convert(tmp_path, MonaiOptions()).labels["mandible"] == (3,)
    torch.save({"model": Touches()}, tmp_path / "models/model.pt")
    assert "would run code" in refusal(tmp_path)
    (tmp_path / "configs/logging.conf").write_text(log.format(f"open('{mark}', 'w')"))
    assert "logging.conf" in refusal(tmp_path)
    (tmp_path / "configs/other.yaml").write_text(f"a: !!python/object/apply:os.mkdir ['{mark}']")
    assert "not plain JSON or YAML" in refusal(tmp_path, config="configs/other.yaml")
    assert not mark.exists()


def test_no_file_outside_the_bundle_is_read(tmp_path):
    (tmp_path / "outside.json").write_text(json.dumps({"net": UNET}))
    torch.save(built(UNET).state_dict(), tmp_path / "outside.pt")
    macro = write_bundle(tmp_path / "macro", config("%../outside.json::net"))
    weights = write_bundle(tmp_path / "link", config()) / "models/model.pt"
    weights.unlink()
    weights.symlink_to(tmp_path / "outside.pt")
    for folder in (macro, tmp_path / "link"):
        assert "not a file inside" in refusal(folder)


@pytest.mark.parametrize(
    "changes",
    [
        {"network": {"name": "FlexibleUNet", "arguments": {}}},
        {"network": {"name": "SegResNetDS", "arguments": {"preprocess": "os.system"}}},
        {"preparation": [{"name": "LoadImage"}]},
        {"preparation": [{"name": "SpatialPad", "spatial_size": 10**6}]},
        {"labelling": {"classes": 4, "cleaning_after": [{"name": "SaveImage"}]}},
    ],
)
def test_an_edited_plan_is_refused_when_it_is_loaded(changes, tmp_path):
    converted = convert(write_bundle(tmp_path, config()), MonaiOptions())
    with pytest.raises(HyoidError, match="plan is not allowed"):
        load(converted.plan | changes, converted.files)


def test_scores_that_are_not_numbers_give_no_empty_result(tmp_path):
    network = built(UNET)
    next(network.parameters()).data[:] = 3e38
    converted = convert(write_bundle(tmp_path, config(), network), MonaiOptions())
    pipeline, ct = load(converted.plan, converted.files), np.full((20, 20, 20), 400, np.float32)
    with pytest.raises(HyoidError, match="not numbers"):
        pipeline.segment(ct, np.diag([4, 4, 4, 1.0]), (slice(0, 20),) * 3, print)


@pytest.mark.slow
def test_what_is_too_large_is_refused_quickly_with_little_memory(tmp_path):
    doubling = {f"a{n}": [f"@a{n + 1}"] * 8 for n in range(12)} | {"a12": 1, "pixdim": "@a0"}
    bundles = {
        "wide": config(UNET | {"channels": [8192] * 3}),
        "patch": config(patch=[1024] * 3),
        "fine": config(pixdim=[0.01] * 3),
        "references": config(**doubling),
        "macros": json.loads(json.dumps(config(**doubling)).replace('"@a', '"%a')),
        "long scan": config(),
    }
    for name, written in bundles.items():
        write_bundle(tmp_path / name, written)
    aliases = write_bundle(tmp_path / "aliases", {}, suffix="yaml") / "configs/inference.yaml"
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 8)}]" for n in range(12))
    aliases.write_text("\n".join(["a0: &a0 1", *lines]))
    sizes = [numpy_helper.from_array(np.array([2000] * 3), "sizes")]
    nodes = [
        helper.make_node("Add", ["sizes", "sizes"], ["twice"]),
        helper.make_node("ConstantOfShape", ["twice"], ["huge"]),
        helper.make_node("ReduceMax", ["huge"], ["most"]),
        helper.make_node("Add", ["x", "most"], ["y"]),
    ]
    onnx.save(onnx_graph(nodes, sizes), tmp_path / "constant.onnx")
    with (tmp_path / "file.onnx").open("wb") as file:
        file.truncate(3 * 2**30)
    command = [sys.executable, capped_monai.__file__, "800", *tmp_path.iterdir()]
    said = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert len(said) == 9
    for name, (message, seconds) in said.items():
        assert "too large" in message and seconds < 10, name
    assert "1024 x 1024 x 3000" in said["long scan"][0]
