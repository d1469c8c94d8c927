"""MONAI bundles in the manner of the Model Zoo's, and ways to run them in MONAI and in Hyoid."""

import gzip
import json
from functools import cache

import nibabel
import numpy as np
import torch
import yaml
from monai import bundle, transforms
from monai.data import MetaTensor
from monai.losses import DiceCELoss
from monai.networks import nets
from monai.utils import set_determinism
from needs import data
from nibabel import orientations
from onnx import TensorProto, helper
from scipy import ndimage

from handlers.geometry.images import Scan
from handlers.kinds.segmenter.segmenting import Segmenting
from models.locator.anatomy import Anatomy
from models.segmenter.monai.pipeline import load
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import Label, Role, SegmenterSettings
from node.imaging.nifti import read_nifti
from node.report.label_maps import label_map_file

STRUCTURES = ("parotid_left", "parotid_right", "mandible")
UNET = {
    "_target_": "UNet",
    "spatial_dims": 3,
    "in_channels": 1,
    "out_channels": 4,
    "channels": [8, 16, 32],
    "strides": [2, 2],
    "num_res_units": 1,
    "norm": "batch",
}


def pre(name, **arguments):
    return {"_target_": f"{name}d", "keys": "@image_key", **arguments}


def post(name, **arguments):
    return {"_target_": f"{name}d", "keys": "pred", **arguments}


def invert(nearest):
    return post("Invert", transform="@preprocessing", orig_keys="image", nearest_interp=nearest)


RAS = pre("Orientation", axcodes="RAS")
SPACING = pre("Spacing", pixdim="@pixdim", mode="bilinear")
WINDOW = pre("ScaleIntensityRange", a_min=-200, a_max=400, b_min=0, b_max=1, clip=True)
SOFTMAX, SIGMOID = post("Activations", softmax=True), post("Activations", sigmoid=True)
ARGMAX, HALF = post("AsDiscrete", argmax=True), post("AsDiscrete", threshold=0.5)


def config(network=UNET, before=(RAS, SPACING, WINDOW), after=None, inferer=None, **more):
    after = after or (SOFTMAX, invert(False), ARGMAX)
    saving = post("SaveImage", output_dir="@output_dir", separate_folder=False, print_log=False)
    windows = {"_target_": "SlidingWindowInferer", "roi_size": "@patch", "sw_batch_size": 2}
    return {
        "imports": ["$import glob", "$import os"],
        "bundle_root": ".",
        "image_key": "image",
        "settings": {"fine": False, "load": True},
        "pixdim": "$[2.0, 2.0, 2.0] if @settings#fine else [4.5, 4.5, 5.0]",
        "patch": "$(32,) * 2 + (24,)",
        "output_dir": "$@bundle_root + '/out'",
        "scans": "$sorted(glob.glob(os.path.join(@bundle_root, 'in', '*.nii')))",
        "device": "$torch.device('cuda:0' if torch.cuda.is_available() else 'cpu')",
        "network_def": network,
        "network": "$@network_def.to(@device)",
        "preprocessing": {
            "_target_": "Compose",
            "transforms": [pre("LoadImage"), pre("EnsureChannelFirst"), *before, pre("EnsureType")],
        },
        "dataloader": {
            "_target_": "DataLoader",
            "dataset": {
                "_target_": "Dataset",
                "data": "$[{'image': each} for each in @scans]",
                "transform": "@preprocessing",
            },
        },
        "inferer": inferer or windows | {"overlap": 0.5},
        "postprocessing": {"_target_": "Compose", "transforms": [*after, saving]},
        "loader": {
            "_target_": "CheckpointLoader",
            "load_path": "$@bundle_root + '/models/' + 'model.pt'",
            "load_dict": {"model": "@network"},
        },
        "evaluator": {
            "_target_": "SupervisedEvaluator",
            "device": "@device",
            "val_data_loader": "@dataloader",
            "network": "@network",
            "inferer": "@inferer",
            "postprocessing": "@postprocessing",
        },
        "initialize": [
            "$monai.utils.set_determinism(seed=1)",
            "$@loader(@evaluator) if @settings::load else None",
        ],
        "run": ["$@evaluator.run()"],
    } | more


def built(description):
    arguments = {name: value for name, value in description.items() if name != "_target_"}
    torch.manual_seed(0)
    return getattr(nets, description["_target_"].rpartition(".")[2])(**arguments).eval()


def write_bundle(folder, written, network=None, names=None, suffix="json", modality="CT"):
    (folder / "configs").mkdir(parents=True)
    (folder / "models").mkdir()
    dump = json.dumps if suffix == "json" else yaml.safe_dump
    (folder / "configs" / f"inference.{suffix}").write_text(dump(written))
    names = ("background", *STRUCTURES) if names is None else names
    formats = {
        "inputs": {"image": {"modality": modality}},
        "outputs": {"pred": {"channel_def": dict(enumerate(names))}},
    }
    metadata = {"name": "Glands", "version": "1.0", "network_data_format": formats}
    (folder / "configs" / "metadata.json").write_text(json.dumps(metadata))
    torch.save((network or built(UNET)).state_dict(), folder / "models" / "model.pt")
    return folder


def by_monai(folder, image):
    """What MONAI's own bundle runner saves for this CT."""
    (folder / "in").mkdir(exist_ok=True)
    image.to_filename(folder / "in" / "ct.nii")
    (path,) = (folder / "configs").glob("inference.*")
    metadata = str(path.with_name("metadata.json"))
    was_deterministic = torch.backends.cudnn.deterministic
    bundle.run(config_file=str(path), meta_file=metadata, bundle_root=str(folder))
    set_determinism(None)
    torch.backends.cudnn.deterministic = was_deterministic
    saved = nibabel.load(folder / "out" / "ct_trans.nii.gz")
    assert np.allclose(saved.affine, image.affine, atol=1e-3)
    return np.asarray(saved.dataobj).squeeze()


def segmenter_of(converted, orientation=None):
    labels = [
        Label(name=name, role=Role.ANATOMY, numbers=n) for name, n in converted.labels.items()
    ]
    settings = SegmenterSettings(
        title="Glands",
        sites=(),
        labels=labels,
        orientation=orientation or converted.orientation,
        pipeline=converted.pipeline,
        plan=json.loads(json.dumps(converted.plan)),
    )
    return Segmenter(settings, load(settings.plan, converted.files))


def turned(image, letters):
    now = orientations.io_orientation(image.affine)
    return image.as_reoriented(orientations.ornt_transform(now, orientations.axcodes2ornt(letters)))


def by_hyoid(segmenter, volume, like):
    """The label map of a Volume or a NIfTI file, with its axes as in the image `like`."""
    volume = volume if hasattr(volume, "origins") else read_nifti(volume)
    segmented = Segmenting(segmenter, Scan(volume, Anatomy({}, {}))).run()
    content = gzip.decompress(label_map_file(segmented.label_map, volume, None))
    image = turned(nibabel.Nifti1Image.from_bytes(content), nibabel.aff2axcodes(like.affine))
    assert np.allclose(image.affine, like.affine, atol=1e-2)
    return np.asarray(image.dataobj)


def dice(one, other):
    assert other.any()
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def blobs(shape=(45, 38, 21), spacing=(3.1, 3.7, 6.5), degrees=0):
    """A seeded CT of smooth shapes in air, on which even a random network draws regions."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 2)
    hu = np.full(shape, -1000, np.float32)
    hu[3:-6, 5:-2, 1:] = (100 + 250 * noise / noise.std()).round()[3:-6, 5:-2, 1:]
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = (-64, 8, 256)
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    affine[:2, :2] = [[cos, -sin], [sin, cos]] @ affine[:2, :2]
    return nibabel.Nifti1Image(hu, affine)


def real_head(folder):
    """An OpenKBP scan around its glands and jaw, and their labels."""
    ct = nibabel.load(folder / "ct.nii.gz")
    masks = [np.asarray(nibabel.load(folder / f"{name}.nii.gz").dataobj) > 0 for name in STRUCTURES]
    labels = np.select(masks, [1, 2, 3]).astype(np.uint8)
    (box,) = ndimage.find_objects((labels > 0).astype(int))
    box = tuple(slice(max(side.start - 5, 0), side.stop + 5) for side in box)
    return ct.slicer[box], labels[box]


def patients(part):
    folders = sorted(data(f"openkbp/{part}").iterdir())
    return [f for f in folders if all((f / f"{name}.nii.gz").exists() for name in STRUCTURES)]


@cache
def trained_unet():
    """A few seconds of training on OpenKBP, prepared as `config` says."""
    keys = ("image", "label")
    prepare = transforms.Compose(
        [
            transforms.Orientationd(keys, "RAS"),
            transforms.Spacingd(keys, (4.5, 4.5, 5), mode=("bilinear", "nearest")),
            transforms.ScaleIntensityRanged("image", -200, 400, 0, 1, clip=True),
            transforms.SpatialPadd(keys, (32, 32, 24)),
        ]
    )
    heads = []
    for ct, labels in map(real_head, patients("train")[:10]):
        arrays = zip(keys, (ct.get_fdata(dtype=np.float32), labels), strict=True)
        head = prepare({key: MetaTensor(each[None], ct.affine) for key, each in arrays})
        heads.append(torch.cat([head[key].as_tensor() for key in keys]))
    network, crop = built(UNET).train(), transforms.RandSpatialCrop((32, 32, 24))
    crop.set_random_state(0)
    optimiser, loss = (
        torch.optim.Adam(network.parameters(), 0.01),
        DiceCELoss(False, True, softmax=True),
    )
    for step in range(250):
        batch = torch.stack([crop(heads[(2 * step + n) % 10]).as_tensor() for n in range(2)])
        optimiser.zero_grad()
        loss(network(batch[:, :1]), batch[:, 1:]).backward()
        optimiser.step()
    return network.eval()


def write_onnx(path, network, shape, **options):
    torch.onnx.export(
        network, torch.zeros(shape), path, dynamo=False, input_names=["ct"], **options
    )
    return path


def onnx_graph(nodes, weights=(), shape=(1, 1, 4, 4, 4), inputs=("x",), **more):
    """A model from `x` to `y`."""
    taken = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in inputs]
    given = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(shape))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.contrib", 1)]
    graph = helper.make_graph(nodes, "model", taken, [given], weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8, **more)
