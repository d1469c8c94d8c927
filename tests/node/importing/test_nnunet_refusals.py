"""What cannot be converted is refused by name, and nothing in a model's files is ever run."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import nnunet_parts
import numpy as np
import pytest
import torch
from nnunet_parts import Tiny
from paths import ROOT

from models.errors import HyoidError
from node.importing.checkpoints import MAX_CHECKPOINT_BYTES, read_checkpoint
from node.importing.nnunet import NnUnetOptions, convert

pytestmark = pytest.mark.slow

CHECKPOINT = "fold_0/checkpoint_final.pth"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return Tiny().write(tmp_path_factory.mktemp("sound"))


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "model")


def refusal(folder, **options):
    with pytest.raises(HyoidError) as caught:
        convert(folder, NnUnetOptions(**options))
    return str(caught.value)


def resave(folder, **changes):
    torch.save(torch.load(folder / CHECKPOINT) | changes, folder / CHECKPOINT)


def with_index(folder, pickled):
    with zipfile.ZipFile(folder / CHECKPOINT, "w") as archive:
        archive.writestr("archive/data.pkl", pickled)
        archive.writestr("archive/version", "3\n")


@pytest.mark.parametrize(
    ("part", "key", "value", "named"),
    [
        ("architecture", "network_class_name", "os.system", "network, 'os.system'"),
        ("architecture", "network_class_name", "ours.PlainConvUNet", "'ours.PlainConvUNet'"),
        ("network", "nonlin", "subprocess.Popen", "nonlin, 'subprocess.Popen'"),
        ("network", "conv_op", "builtins.eval", "conv_op, 'builtins.eval'"),
        ("network", "dropout_op", "builtins.exec", "dropout_op, 'builtins.exec'"),
        ("network", "norm_op", "torch.nn.GroupNorm", "norm_op, 'GroupNorm'"),
        ("network", "nonlin_first", True, "'nonlin_first' = True"),
        ("network", "attention", 4, "'attention' = 4"),
        ("network", "n_stages", 10**9, "the limit is 12"),
        ("network", "features_per_stage", [4, 8], "different numbers of stages"),
        ("network", "features_per_stage", [4, 8, 16], "do not fit the network"),
        ("network", "n_conv_per_stage", 10**9, "encoder_blocks"),
        ("configuration", "previous_stage", "3d_lowres", "is a cascade"),
        ("configuration", "inherits_from", "3d_fullres", "inherits from itself"),
        ("configuration", "inherits_from", "gone", "'gone' is missing"),
        ("configuration", "preprocessor_name", "Ours", "preprocessor, 'Ours'"),
        ("configuration", "normalization_schemes", ["RGBTo01Normalization"], "RGBTo01"),
        ("configuration", "resampling_fn_data", "no_resampling_hack", "no_resampling_hack"),
        ("configuration", "resampling_fn_probabilities_kwargs", {"order": 3}, "order above 1"),
        ("configuration", "spacing", [1, 0, float("nan")], "spacing.2"),
        ("configuration", "patch_size", [12, 16, 21], "cannot be divided"),
        ("configuration", "patch_size", 7, "not as nnU-Net v2 writes it"),
        ("plans", "image_reader_writer", "Tiff3DIO", "image reader, 'Tiff3DIO'"),
        ("plans", "transpose_forward", [2, 0, 1], "transpose_backward"),
        ("dataset", "channel_names", {"0": "CT", "1": "PET"}, "2 channels ('CT', 'PET')"),
        ("dataset", "channel_names", {"0": "T2"}, "named 'T2'"),
        ("dataset", "labels", {"background": 0, "a": 1, "b": 5}, "not numbered 0, 1, 2"),
        ("dataset", "labels", {"background": 0, "a": [1, 2]}, "'regions_class_order' is missing"),
    ],
)
def test_a_plan_is_refused_by_name(folder, part, key, value, named):
    getattr(model := Tiny(), part)[key] = value
    model.rewrite(folder)
    assert named in refusal(folder)


def test_a_channel_that_is_not_named_ct(folder):
    (model := Tiny()).dataset["channel_names"] = {"0": "zscore"}
    model.rewrite(folder)
    assert convert(folder, NnUnetOptions()).files
    model.plans["foreground_intensity_properties_per_channel"]["0"]["min"] = 0
    model.rewrite(folder)
    assert 'modality = "CT"' in refusal(folder)
    assert convert(folder, NnUnetOptions(modality="CT")).files


def test_missing_and_doubtful_parts(folder, tmp_path):
    assert "has no fold_3/checkpoint_final.pth" in refusal(folder, folds=[0, 3])
    assert f"what it has:\n  {CHECKPOINT}" in refusal(folder, checkpoint="checkpoint_best.pth")
    assert "the manifest asks for '2d'" in refusal(folder, configuration="2d")
    shutil.copytree(folder, tmp_path / "second")
    assert "holds several models" in refusal(tmp_path)
    (folder / "dataset.json").write_text("[" * 100_000)
    assert "cannot be read as JSON" in refusal(folder)
    (folder / "plans.json").rename(folder / "plans.pkl")
    assert "nnU-Net v1" in refusal(folder)


def test_weights_that_are_not_the_planned_networks(folder):
    weights = torch.load(folder / CHECKPOINT)["network_weights"]
    resave(folder, trainer_name="Ours", network_weights=weights | {"gate.weight": torch.ones(1)})
    assert all(each in refusal(folder) for each in ("trainer 'Ours'", "'gate.weight' is not in"))
    resave(folder, network_weights={name: value * np.nan for name, value in weights.items()})
    assert "not finite" in refusal(folder)
    resave(folder, network_weights=weights, inference_allowed_mirroring_axes=(0, 7))
    assert "mirroring axes" in refusal(folder)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda saved, path: torch.save(saved, path, pickle_protocol=4),
        lambda saved, path: torch.save(np.array([saved], object), path),
        lambda saved, path: path.write_bytes(pickle.dumps(saved)),
    ],
)
def test_a_checkpoint_that_would_run_code(save, folder, tmp_path):
    save({"logging": Trap(tmp_path / "ran")}, folder / CHECKPOINT)
    assert "would run code when it is loaded: it calls 'posix.mkdir'" in refusal(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_other_files_that_are_not_weights(folder):
    whole = (folder / CHECKPOINT).read_bytes()
    (folder / CHECKPOINT).write_bytes(whole[: len(whole) // 2])
    assert "is damaged" in refusal(folder)
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), folder / CHECKPOINT)
    assert "is a TorchScript archive" in refusal(folder)
    torch.save(torch.nn.ReLU(), folder / CHECKPOINT)
    assert "torch.nn.modules.activation.ReLU" in refusal(folder)
    torch.save({"weight": torch.ones(1)}, folder / CHECKPOINT)
    assert "names no trainer" in refusal(folder)


def test_numpy_values_of_either_numpy_are_passed_over(folder):
    log = {"dice": [np.float32(0.5), np.arange(3.0)], "epoch": 7}
    pickled = pickle.dumps(log, 2)
    assert b"numpy._core" in pickled
    for each in (pickled, pickled.replace(b"numpy._core", b"numpy.core")):
        with_index(folder, each)
        assert read_checkpoint(folder / CHECKPOINT)["epoch"] == 7


def test_what_is_too_large_is_refused_with_little_memory(sound, tmp_path):
    def copy(name):
        return shutil.copytree(sound, tmp_path / name)

    def planned(name, network=(), **configuration):
        (model := Tiny()).configuration.update(configuration)
        model.network.update(network)
        model.rewrite(copy(name))

    planned("wide", {"features_per_stage": [4096] * 3})
    planned("patch", patch_size=[2048] * 3)
    planned("fine", spacing=[0.1] * 3)
    planned("flat", spacing=[100, 0.2, 0.2])
    planned("slow", spacing=[0.5] * 3)
    (model := Tiny(patch=(128, 16, 16))).dataset["labels"] |= {f"n{i}": i for i in range(3, 500)}
    model.write(tmp_path / "classes")
    os.truncate(copy("file") / CHECKPOINT, MAX_CHECKPOINT_BYTES + 1)
    resave(copy("claim"), network_weights={"weight": torch.ones(1).expand(2**20, 2**20)})
    with zipfile.ZipFile(copy("bomb") / CHECKPOINT, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("checkpoint_final/data/zeros", bytes(2**25))
    # Each step encodes the last one's bytes as hexadecimal, which doubles them.
    encode, doubling = b"c_codecs\nencode\n", b"X\x03\x00\x00\x00hex\x86R"
    start = b"X\x01\x00\x00\x00aX\x06\x00\x00\x00latin1\x86R"
    with_index(copy("doubling"), b"\x80\x02" + encode * 41 + start + doubling * 40 + b".")
    expected = {
        "wide": "parameters, and the limit is 300,000,000",
        "patch": "one patch would need over",
        "fine": "3000 x 5120 x 5120 voxels",
        "flat": "202 x 2560 x 2560 voxels",
        "slow": "times for this scan, and the limit is 200,000",
        "classes": "GiB, and the limit is 8 GiB",
        "file": "larger than the limit of 4,096 MiB",
        "claim": "claim to be larger than the limit",
        "bomb": "would unpack to far more",
        "doubling": "needs more memory than its size explains",
    }
    command = [sys.executable, nnunet_parts.__file__, "1024", *expected]
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    for name, said in json.loads(done.stdout).items():
        assert expected[name] in said
