"""Each kind of nnU-Net model gives the masks that nnU-Net's predictor gives.

An untrained network has close calls everywhere, so a small difference in preparation shows.
"""

import nibabel
import numpy as np
import pytest
import torch
from nnunet_model import dice, predicted
from nnunet_parts import Tiny, blobs, labels_of, pipeline_of, segmented, segmenter_of, turned

from models.runtime import CompiledNetwork
from models.segmenter.nnunet import folds
from node.imaging.nifti import read_nifti
from node.importing.nnunet import NnUnetOptions, convert, is_nnunet
from scripts.benchmarks.nnunet_folder import load_predictor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Detected old nnU-Net plans")]

THICK = {"shape": (34, 30, 9), "mm": (1.2, 1.2, 5.0)}
VARIANTS = {}


def variant(change):
    VARIANTS[change.__name__] = change
    return change


@variant
def mirrored_folds(model):
    model.training = {"folds": (0, 2, "all"), "mirror_axes": (0, 1, 2)}


@variant
def chosen_options(model):
    model.training = {"folds": (0, 1, "all"), "mirror_axes": (0, 1, 2)}
    model.options = {"folds": (1, "all"), "mirroring": False, "step": 0.8}


@variant
def residual(model):
    name = "dynamic_network_architectures.architectures.unet.ResidualEncoderUNet"
    model.architecture["network_class_name"] = name
    del model.network["n_conv_per_stage"]
    model.network.update(n_blocks_per_stage=[1, 2, 2], n_conv_per_stage_decoder=1)


@variant
def two_dimensions(model):
    model.__init__(patch=(16, 20))
    model.training, model.ct = {"folds": (0, 1), "mirror_axes": (1,)}, THICK


@variant
def two_dimensions_residual_with_thin_slices(model):
    model.__init__(patch=(24, 20))
    residual(model)


@variant
def regions_and_ignore(model):
    regions = {"whole": [1, 2, 3], "core": [2, 3], "centre": 3}
    model.dataset["labels"] = {"background": 0, **regions, "ignore": 4}
    model.dataset["regions_class_order"] = [1, 2, 3]


@variant
def ignore_label(model):
    model.dataset["labels"] = {"background": 0, "b": "2", "a": "1", "ignore": 3}


@variant
def thick_scan(model):
    model.ct = THICK


@variant
def thick_model(model):
    model.configuration["spacing"] = [5.0, 1.1, 1.1]
    model.network["kernel_sizes"] = [[1, 3, 3], [3, 3, 3], [3, 3, 3]]
    model.network["strides"] = [[1, 1, 1], [1, 2, 2], [2, 2, 2]]
    model.training = {"mirror_axes": (0, 1)}


@variant
def thick_and_transposed(model):
    model.plans.update(transpose_forward=[1, 2, 0], transpose_backward=[2, 0, 1])
    model.ct = THICK


@variant
def other_spline_orders(model):
    model.configuration["resampling_fn_data_kwargs"].update(order=5, order_z=3)
    model.configuration["resampling_fn_probabilities_kwargs"].update(order=0, order_z=1)
    model.ct = THICK


@variant
def torch_resampling(model):
    for key in ("resampling_fn_data", "resampling_fn_probabilities"):
        model.configuration[key] = "resample_torch_fornnunet"
        model.configuration[f"{key}_kwargs"] = {"is_seg": False, "force_separate_z": False}
    model.ct = THICK


@variant
def no_resampling_needed(model):
    model.ct = {"mm": (1.9, 1.7, 2.4)}


@variant
def smaller_than_a_patch(model):
    model.configuration["patch_size"] = [24, 32, 32]


@variant
def inherited(model):
    child = {"inherits_from": "3d_fullres", "spacing": [2.0, 2.2, 2.2]}
    model.plans["configurations"]["3d_fullres_high"] = child


@variant
def old_plans(model):
    del model.configuration["architecture"]
    model.configuration.update(
        UNet_class_name="PlainConvUNet",
        UNet_base_num_features=4,
        unet_max_num_features=12,
        n_conv_per_stage_encoder=[2, 2, 2],
        n_conv_per_stage_decoder=[2, 2],
        num_pool_per_axis=[2, 2, 2],
        pool_op_kernel_sizes=model.network["strides"],
        conv_kernel_sizes=model.network["kernel_sizes"],
    )
    model.training = {"trainer": "nnUNetTrainer_DASegOrd0_NoMirroring"}
    inherited(model)


@variant
def batch_norm(model):
    model.training = {"trainer": "nnUNetTrainerBN"}


@variant
def relu_dropout_and_no_bias(model):
    model.network.update(nonlin="torch.nn.ReLU", conv_bias=False, norm_op_kwargs={"eps": 0.1})
    model.network.update(dropout_op="torch.nn.Dropout3d", dropout_op_kwargs={"p": 0.2})


def normalised(scheme, is_masked=False):
    def change(model):
        model.configuration.update(normalization_schemes=[scheme], use_mask_for_norm=[is_masked])
        model.ct = {"border": 3}

    return change


def read_by(reader, letters):
    def change(model):
        model.plans["image_reader_writer"] = reader
        model.ct = {"letters": letters}

    return change


VARIANTS |= {
    "cropped": normalised("CTNormalization"),
    "z_score": normalised("ZScoreNormalization"),
    "masked_z_score": normalised("ZScoreNormalization", is_masked=True),
    "zero_to_one": normalised("RescaleTo01Normalization"),
    "not_normalised": normalised("NoNormalization"),
    "nibabel": read_by("NibabelIO", "LAS"),
    "nibabel_reorienting": read_by("NibabelIOWithReorient", "PIL"),
    "simpleitk": read_by("SimpleITKIO", "PIL"),
    "simpleitk_reorienting": read_by("SimpleITKIOWithReorient", "LPI"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_masks_are_nnunets(name, tmp_path):
    VARIANTS[name](model := Tiny())
    folder, ct = model.write(tmp_path / "model"), blobs(**model.ct)
    nibabel.save(ct, path := tmp_path / "ct.nii.gz")
    options = NnUnetOptions(**model.options)
    settings = {"use_mirroring": options.mirroring, "tile_step_size": options.step}
    expected = predicted(load_predictor(folder, options.folds, **settings), path)
    expected = np.asarray(turned(expected, "RAS").dataobj)

    converted = convert(folder, options)
    is_fixed = model.plans["image_reader_writer"].endswith("WithReorient")
    assert converted.orientation == ("RAS" if is_fixed else None)
    segmenter = segmenter_of(converted, "".join(nibabel.aff2axcodes(ct.affine)))
    ours = np.asarray(segmented(segmenter, read_nifti(path)).dataobj)
    assert len(found := np.union1d(expected, ours)) > 1
    assert min(dice(ours, expected, label) for label in found) >= 0.99


def test_a_region_has_all_of_its_labels(tmp_path):
    regions_and_ignore(model := Tiny())
    labels = convert(model.write(tmp_path), NnUnetOptions()).labels
    assert labels == {"whole": (1, 2, 3), "core": (2, 3), "centre": (3,)}


def test_a_dataset_folder_with_fold_all_and_what_the_card_discloses(tmp_path):
    model = Tiny()
    model.training = {"folds": ("all",)}
    folder = model.write(tmp_path / "nnUNetTrainer__nnUNetPlans__3d_fullres")
    assert is_nnunet(tmp_path) and is_nnunet(folder) and not is_nnunet(folder / "fold_all")
    plain = convert(tmp_path, NnUnetOptions())
    assert plain.facts["Trainer"] == "nnUNetTrainer" and "Postprocessing" not in plain.facts

    saved = torch.load(folder / "fold_all/checkpoint_final.pth")
    weights = {f"module._orig_mod.{k}": v for k, v in saved["network_weights"].items()}
    saved |= {"trainer_name": "OurTrainer", "network_weights": weights}
    torch.save(saved, folder / "fold_all/checkpoint_best.pth")
    (folder / "crossval_results_folds_0").mkdir()
    (folder / "crossval_results_folds_0/postprocessing.pkl").write_bytes(b"never read")
    Tiny(patch=(16, 16)).write(tmp_path / "nnUNetTrainer__nnUNetPlans__2d")
    options = NnUnetOptions(configuration="3d_fullres", checkpoint="checkpoint_best.pth")
    other = convert(tmp_path, options)
    assert other.files == plain.files
    assert other.facts["Trainer"].startswith("OurTrainer. This is not one of nnU-Net's own")
    assert other.facts["Postprocessing"].startswith("postprocessing.pkl is not applied")


@pytest.fixture
def runs(monkeypatch):
    """The network that each call went to."""
    calls, call = [], CompiledNetwork.__call__
    monkeypatch.setattr(CompiledNetwork, "__call__", lambda *a: calls.append(a[0]) or call(*a))
    return calls


def test_patches_of_air_are_run_once_and_progress_counts_them_all(runs, tmp_path):
    small = blobs(shape=(14, 14, 10))
    hu = np.pad(np.asarray(small.dataobj), ((0, 50), (0, 40), (0, 20)), constant_values=-1000)
    nibabel.save(ct := nibabel.Nifti1Image(hu, small.affine), tmp_path / "ct.nii")
    folder, shares = Tiny().write(tmp_path / "model"), []
    expected = np.asarray(predicted(load_predictor(folder), tmp_path / "ct.nii").dataobj)
    ours = labels_of(pipeline := pipeline_of(folder), ct, on_progress=shares.append)

    patches = pipeline.patches(ct.shape, ct.affine)
    assert len(runs) < patches / 2
    assert shares == [*(np.arange(1, patches + 1) / patches), 1]
    assert min(dice(ours, expected, label) for label in range(3)) >= 0.99


@pytest.mark.parametrize("change", [thick_and_transposed, VARIANTS["masked_z_score"]])
def test_the_middle_of_a_box_is_as_in_the_whole_scan(change, runs, tmp_path):
    change(model := Tiny(patch=(8, 8, 8)))
    model.configuration["spacing"] = [3.0, 3.0, 3.0]
    pipeline, ct = pipeline_of(model.write(tmp_path)), blobs(**model.ct | {"shape": (90, 30, 9)})
    whole, count = labels_of(pipeline, ct), len(runs)
    part = labels_of(pipeline, ct, box := (slice(28, 62), slice(None), slice(None)))

    assert len(runs) - count <= count / 2
    assert np.count_nonzero(part) == np.count_nonzero(part[box]) > 0
    assert (part == whole)[40:50].mean() > 0.999


def test_a_box_in_a_tight_scan_gets_fewer_patches_of_its_own(runs, tmp_path):
    pipeline, ct = pipeline_of(Tiny().write(tmp_path)), blobs((40, 32, 24), (1.9, 1.7, 2.4))
    box = slice(5, 34), slice(4, 27), slice(3, 20)
    part = labels_of(pipeline, ct, box)
    assert (len(runs), pipeline.patches(ct.shape, ct.affine)) == (8, 27)
    cut = labels_of(pipeline, ct.slicer[5:35, 4:28, 3:21])
    np.testing.assert_array_equal(part[box], cut[:-1, :-1, :-1])


@pytest.mark.parametrize("change", [thick_scan, regions_and_ignore])
def test_close_calls_are_not_left_to_bfloat16(change, monkeypatch, tmp_path):
    change(model := Tiny())
    monkeypatch.setattr(folds, "LEAST_WORK_FOR_BFLOAT16", 0)
    monkeypatch.setattr(folds, "has_bfloat16", lambda: True)

    class Noisy(CompiledNetwork):
        """It rounds worse than bfloat16, and does so on any processor."""

        def __init__(self, graph, precision="f32"):
            super().__init__(graph)
            self.steps = 4 if precision == "bf16" else 2**20

        def __call__(self, batch):
            return (super().__call__(batch) * self.steps).round() / self.steps

    monkeypatch.setattr(folds, "CompiledNetwork", Noisy)
    folder, ct = model.write(tmp_path), blobs()
    exact = labels_of(pipeline_of(folder, precision="float32"), ct)
    np.testing.assert_array_equal(labels_of(pipeline_of(folder), ct), exact)
    monkeypatch.setattr("models.segmenter.nnunet.precision.MOST_CHANGED", np.inf)
    assert np.count_nonzero(labels_of(pipeline_of(folder), ct) != exact) > 20


def test_other_work_can_run_between_two_patches(tmp_path):
    """The worker answers other studies there, and their heatmaps need gradients."""
    pipeline, ct, between = pipeline_of(Tiny().write(tmp_path)), blobs(), []

    def other_work(_):
        (weight := torch.ones(1, requires_grad=True)).square().backward()
        between.append(weight.grad.item())
        if len(between) == 2:
            labels_of(pipeline, blobs(**THICK))

    interrupted = labels_of(pipeline, ct, on_progress=other_work)
    assert len(between) > 2 and set(between) == {2}
    np.testing.assert_array_equal(interrupted, labels_of(pipeline, ct))
