"""`hyoid models import` for a segmenter: its manifest, its sample, its card and what it refuses."""

import hashlib
import shutil
import zipfile

import nibabel
import numpy as np
import onnx
import pytest
from driving import hyoid
from nibabel import orientations
from onnx import TensorProto, helper, numpy_helper
from samples import save_dicom, save_nifti

from handlers.geometry.images import Scan
from handlers.kinds.segmenter.segmenting import Segmenting
from models import runtime
from models.bundle import CARD, Bundle
from models.errors import HyoidError
from models.grid import Grid
from models.locator.anatomy import Anatomy
from models.segmenter.segmenter import Segmenter
from node.demo.scanner import scan
from node.imaging.nifti import read_nifti

MANIFEST = """
title = "Walls"
sites = []
orientation = "LPS"

[labels]
wall_left = "anatomy"
wall_right = "anatomy"

[onnx]
channels = { wall_left = 1, wall_right = 2, "other thing" = 3 }
activation = "softmax"
spacing_mm = "scan"
intensity = "window"
window_hu = [0, 1000]
patch = [48, 48, 32]
"""
SAMPLE = '[sample]\nct = "ct.nii.gz"\nexpected = "labels.nii.gz"\n'


def block():
    """A CT with a block of bone that is off its centre, and the block's left and right walls."""
    hu, walls = np.zeros((2, 20, 36, 40), np.int16)
    hu[5:15, 8:24, 4:18] = 1000
    walls[5:15, 8:24, 15:18], walls[5:15, 8:24, 4:7] = 1, 2
    ct = Grid(hu, np.array([-30.0, 5, 100]), np.array([1.5, 1.5, 2]))
    return ct, ct.with_values(walls)


def save_wall_net(path):
    """Label 1 is bone that ends within three voxels along the first axis. Label 2 faces back."""
    weights = np.zeros((4, 1, 7, 1, 1), np.float32)
    weights[1:3, 0, 3], weights[1, 0, 6], weights[2, 0, 0] = 1, -1, -1
    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[3, 0, 0] * 2)],
        "walls",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 1, *"ijk"])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [1, 4, *"ijk"])],
        [
            numpy_helper.from_array(weights, "w"),
            numpy_helper.from_array(np.float32([0.5, 0, 0, 0]), "b"),
        ],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path
    )


@pytest.fixture
def folder(tmp_path):
    save_wall_net(tmp_path / "walls.onnx")
    for grid, name in zip(block(), ("ct", "labels"), strict=True):
        save_nifti(grid, tmp_path / f"{name}.nii.gz")
    return tmp_path


def run_import(folder, manifest=MANIFEST, source="walls.onnx", out="walls"):
    (folder / "m.toml").write_bytes(manifest if isinstance(manifest, bytes) else manifest.encode())
    arguments = folder / source, "--manifest", folder / "m.toml", "--out", folder / out
    return hyoid("models", "import", *arguments).stdout


def refusal(folder, *arguments):
    with pytest.raises(HyoidError) as raised:
        run_import(folder, *arguments)
    assert not (folder / "walls").exists()
    return str(raised.value)


def labels_from(bundle, folder):
    """On the axes of `block`. A NIfTI file is read with its rows and columns reversed."""
    ct = Scan(read_nifti(folder / "ct.nii.gz"), Anatomy({}, {}))
    return Segmenting(Segmenter.load(bundle), ct).run().label_map[:, ::-1, ::-1]


def test_it_writes_a_bundle_that_runs_and_a_card_that_says_what_is_not_known(folder):
    stated = 'credit = "A | <b>lab</b>"\nlicence = "MIT"\nperformance = "Dice 0.8, n = 50"\n'
    said = run_import(folder, stated + MANIFEST)
    bundle = Bundle.read(folder / "walls")
    assert np.array_equal(labels_from(bundle, folder), block()[1].values)
    assert Segmenter.load(bundle).settings.performance == "Dice 0.8, n = 50"
    card = bundle.contents[CARD].decode()
    for words in (
        r"| Credit | A \| \<b\>lab\</b\> |",
        hashlib.sha256((folder / "walls.onnx").read_bytes()).hexdigest(),
        "do not fix its orientation. The manifest says LPS",
        "No sample was given",
        "are not reported: other thing",
        "does not know which patients it learnt from",
    ):
        assert words in card
    assert said.splitlines()[-1].endswith(f"hyoid models install {folder / 'walls'}")
    with pytest.raises(HyoidError, match="already exists"):
        run_import(folder)


def test_the_same_model_and_manifest_give_the_same_hash_however_it_is_typed(folder):
    manifest = MANIFEST.replace("[]", '["oral cavity"]').replace(
        't = "anatomy"', 't = "primary"', 1
    )
    assert "--site 'oral cavity'" in run_import(folder, manifest)
    for old, new in {
        '["oral cavity"]': '"Oral_Cavity"',
        '"primary"': '" PRIMARY"',
        '"LPS"': '"lps"\nregion = "Scan"',
        'wall_right = "': '"Wall right" = "',
        "\n": "\r\n",
    }.items():
        manifest = manifest.replace(old, new)
    shutil.copytree(folder, elsewhere := folder / "elsewhere")
    run_import(elsewhere, manifest.encode("utf-8-sig"), out="again/walls")
    first = Bundle.read(folder / "walls")
    assert Bundle.read(elsewhere / "again/walls").sha256 == first.sha256
    assert "does not detect or exclude cancer" in first.contents[CARD].decode()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("title", "titel", "titel: is not a setting; did you mean title?"),
        ("title", "license = 'MIT'\ntitle", "did you mean licence?"),
        ("Walls", "W" * 65, "has 65 characters; shorten it to 64"),
        ("sites = []", "", "sites: is missing"),
        ("[]", '["larnyx"]', 'did you mean "larynx"?'),
        ('left = "anatomy"', 'left = "primary"', "runs only on a known cancer"),
        ('left = "anatomy"', 'left = "nodes"', 'is not a role; did you mean "node"?'),
        (
            'wall_left = "',
            'wall_lft = "',
            "Did you mean 'wall_left'? The model's labels are: 'wall_l",
        ),
        ('wall_left = "', 'wall.left = "', "put a name that has a dot in quotes"),
        ('wall_left = "', 'WALL_RIGHT = "', "names the label 'wall_right' twice"),
        ('wall_left = "anatomy"\nwall_right = "anatomy"', "", "'wall_right', 'other thing'"),
        ('orientation = "LPS"', "", "their letters mean the opposite"),
        ("LPS", "LRS", "'LRS' is not an orientation"),
        ("[labels]", '[labels]\nregion = "neck"', "move `region` to the top of the file"),
        ("[onnx]", "[onnx]\ncontrast = true", "onnx.contrast: belongs at the top of the file"),
        ("sites = []", "sites = []\noverlap = 0.2", "overlap: belongs under the heading of onnx"),
        ("[onnx]", "[nnunet]", "has a table [nnunet], but the options for"),
        ("activation", "activaton", "onnx.activaton: is not a setting; did you mean activation?"),
        ('"Walls"', "\u201cWalls\u201d", "Replace its curly quotes"),
        ("[onnx]", SAMPLE.replace("ct.nii", "scan.nii") + "[onnx]", "scan.nii.gz does not exist"),
    ],
)
def test_a_wrong_manifest_is_refused_with_the_cause(folder, old, new, words):
    assert words in refusal(folder, MANIFEST.replace(old, new))


@pytest.mark.parametrize(
    ("files", "source", "words"),
    [
        ([], "nothing", "does not exist"),
        (["a/b/last.pth"], "a/b/last.pth", "is a checkpoint alone"),
        (["a/b/model.ts"], "a/b/model.ts", "is a TorchScript program"),
        (["a/b/model.zip"], "a/b/model.zip", "is an archive. Unpack it"),
        (["a/b/model.h5"], "a/b/model.h5", "is a Keras model"),
        (["a/Task01/Trainer/plans.pkl"], "a", "nnU-Net v1"),
        (["a/plans.pkl"], "a", "nnU-Net v1"),
        (["a/b/net.onnx"], "a", "but holds one"),
        (["a/bundle.json"], "a", "already a Hyoid bundle"),
        (["a/plans.json", "a/dataset.json", "a/fold_0/c.pth"], "a/fold_0", "the folder above it"),
        (["a/plans.json", "a/dataset.json", "a/fold_0/c.pth"], "a/fold_0/c.pth", "Give its folder"),
        (["a/notes.txt"], "a", "is not a model that Hyoid knows"),
    ],
)
def test_another_kind_of_source_is_refused_by_name(tmp_path, files, source, words):
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("{}")
    assert words in refusal(tmp_path, MANIFEST.partition("[onnx]")[0], source)


def test_torchscript_is_known_under_a_checkpoints_suffix(folder):
    with zipfile.ZipFile(folder / "model.pt", "w") as archive:
        archive.writestr("model/constants.pkl", "")
    assert "is a TorchScript program" in refusal(folder, MANIFEST, "model.pt")


def test_a_model_that_fails_when_it_is_run_is_not_written(folder, monkeypatch):
    def failing(batch):
        raise RuntimeError("sizes must match")

    monkeypatch.setattr("models.segmenter.monai.networks.for_onnx", lambda _: failing)
    assert "failed when it was run (RuntimeError: sizes must match)" in refusal(folder)


@pytest.mark.parametrize("form", ["NIfTI", "DICOM"])
def test_a_sample_is_matched_by_position_and_recorded_on_the_card(folder, form):
    labels = nibabel.load(folder / "labels.nii.gz")
    turn = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("LPS", "IRA")))
    nibabel.save(labels.as_reoriented(turn), folder / "labels.nii.gz")
    save_dicom(scan(block()[0], feet_first=True), folder / "series")
    sample = SAMPLE if form == "NIfTI" else SAMPLE.replace("ct.nii.gz", "series")
    said = run_import(folder, MANIFEST.replace("[]", '[]\nregion = "neck"') + sample)
    assert "| wall_left | 1.000 |\n| wall_right | 1.000 |" in said
    assert "were on those sides of the patient" in said


def test_a_wrong_orientation_is_caught_by_the_sample_and_called_mirrored(folder):
    told = refusal(folder, MANIFEST.replace("LPS", "RAS") + SAMPLE)
    assert "wall_left: Dice 0.000" in told and "looks mirrored" in told
    assert 'The likeliest cause is orientation = "RAS"' in told
    unnamed = MANIFEST.replace("LPS", "RAS").replace("wall_left", "a").replace("wall_right", "b")
    assert "a was outlined where b was expected" in refusal(folder, unnamed + SAMPLE)


def test_a_sample_that_is_as_mirrored_as_the_model_is_caught_by_its_names(folder):
    _, walls = block()
    save_nifti(walls.with_values(np.int16([0, 2, 1])[walls.values]), folder / "labels.nii.gz")
    told = refusal(folder, MANIFEST.replace("LPS", "RAS") + SAMPLE)
    assert "wall_left lies to the right of wall_right" in told and "Dice" not in told


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda walls: walls[..., ::-1], "wall_left was outlined on the other side"),
        (lambda walls: np.roll(walls, 2, 1), "wall_left: Dice 0.875"),
        (lambda walls: walls * 0, "can check nothing"),
        (lambda walls: walls - 1000, "is not a label map"),
    ],
)
def test_a_sample_that_differs_is_refused(folder, change, words):
    _, walls = block()
    save_nifti(walls.with_values(change(walls.values)), folder / "labels.nii.gz")
    told = refusal(folder, MANIFEST + SAMPLE)
    assert words in told and ("mirrored" in told) == ("other side" in words)


def test_a_drawn_sample_may_have_a_lower_limit(folder):
    _, walls = block()
    save_nifti(walls.with_values(np.roll(walls.values, 2, 1)), folder / "labels.nii.gz")
    assert "| wall_left | 0.875 |" in run_import(folder, f"{MANIFEST}{SAMPLE}least_dice = 0.8")


def test_a_slow_model_is_not_run_to_the_end_of_the_phantom(folder, monkeypatch):
    runs = []

    def counting(content):
        network = runtime.for_onnx(content)
        return lambda batch: runs.append(batch) or network(batch)

    monkeypatch.setattr("models.segmenter.monai.networks.for_onnx", counting)
    monkeypatch.setattr("node.importing.trial_run.ENOUGH_SECONDS", 0)
    run_import(folder, MANIFEST.replace("[48, 48, 32]", "[24, 24, 24]"))
    assert len(runs) == 1 and Bundle.read(folder / "walls")
