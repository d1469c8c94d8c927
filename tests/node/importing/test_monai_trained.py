"""A network that was trained on real scans gives the same masks in Hyoid as in its own software."""

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
from monai import transforms
from monai.data import MetaTensor
from monai.inferers import SlidingWindowInferer
from monai_models import (
    STRUCTURES,
    by_hyoid,
    by_monai,
    config,
    dice,
    patients,
    real_head,
    segmenter_of,
    trained_unet,
    turned,
    write_bundle,
    write_onnx,
)
from samples import as_files

from models.bundle import Bundle
from models.grid import Grid
from models.segmenter.segmenter import Segmenter
from node.demo.scanner import scan
from node.imaging.series_choice import rank_series
from node.importing import monai_bundle, onnx_segmenter
from node.importing.command import import_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def head():
    return real_head(patients("validation")[0])


def from_monai(folder, ct):
    write_bundle(folder, config(), trained_unet())
    converted = monai_bundle.convert(folder, monai_bundle.MonaiOptions())
    return segmenter_of(converted), by_monai(folder, ct)


def from_onnx(folder, ct):
    path = write_onnx(folder / "glands.onnx", trained_unet(), (1, 1, 32, 32, 24))
    session = onnxruntime.InferenceSession(path)
    prepare = transforms.Compose(
        [
            transforms.Orientation("RAS"),
            transforms.Spacing((4.5, 4.5, 5)),
            transforms.ScaleIntensityRange(-200, 400, 0, 1, clip=True),
        ]
    )
    image = prepare(MetaTensor(ct.get_fdata(dtype=np.float32)[None], ct.affine))
    scores = SlidingWindowInferer((32, 32, 24), overlap=0.5, mode="gaussian")(
        image[None], lambda patch: torch.from_numpy(session.run(None, {"ct": patch.numpy()})[0])
    )
    image = MetaTensor(scores[0].softmax(0).as_tensor()).copy_meta_from(image)
    options = onnx_segmenter.OnnxOptions(
        channels=dict(zip(STRUCTURES, (1, 2, 3), strict=True)),
        activation="softmax",
        spacing_mm=(4.5, 4.5, 5),
        intensity="window",
        window_hu=(-200, 400),
    )
    converted = onnx_segmenter.convert(path, options)
    assert converted.orientation is None
    return segmenter_of(converted, "RAS"), prepare.inverse(image).argmax(0).numpy()


def as_dicom(ct, feet_first):
    lps = turned(ct, "LPS")
    spacing = np.abs(np.diag(lps.affine)[:3])
    grid = Grid(
        np.asarray(lps.dataobj).T.astype(np.int16), lps.affine[:3, 3] * (-1, -1, 1), spacing
    )
    (candidate,), _ = rank_series(as_files(scan(grid, feet_first)))
    return candidate.volume


@pytest.mark.parametrize("imported", [from_monai, from_onnx])
def test_the_masks_are_the_same_however_the_scan_is_stored(imported, head, tmp_path):
    ct, drawn = head
    segmenter, expected = imported(tmp_path, ct)
    sources = [as_dicom(ct, feet_first) for feet_first in (False, True)]
    for letters in ("RAS", "LPS", "PLI", "SAR"):
        turned(ct, letters).to_filename(path := tmp_path / f"{letters}.nii")
        sources.append(path)
    for source in sources:
        found = by_hyoid(segmenter, source, ct)
        for number, name in enumerate(STRUCTURES, 1):
            assert dice(found == number, expected == number) >= 0.99, (name, source)
            assert dice(found == number, drawn == number) > 0.3, "it has not learnt"
        left, right = (
            nibabel.affines.apply_affine(ct.affine, np.argwhere(found == number)).mean(0)
            for number in (1, 2)
        )
        assert left[0] < right[0] - 50


def test_the_command_imports_a_bundle_and_checks_its_sample(head, tmp_path):
    by_monai(source := write_bundle(tmp_path / "source", config(), trained_unet()), head[0])
    (manifest := tmp_path / "glands.toml").write_text(
        'title = "Glands"\nsites = []\n'
        '[labels]\nparotid_left = "anatomy"\nparotid_right = "anatomy"\n'
        '[sample]\nct = "source/in/ct.nii"\nexpected = "source/out/ct_trans.nii.gz"\n'
        "least_dice = 0.99\n"
    )
    import_model(source, manifest, tmp_path / "glands")
    settings = Segmenter.load(Bundle.read(tmp_path / "glands")).settings
    assert (settings.orientation, settings.labels[1].numbers) == ("RAS", (2,))
