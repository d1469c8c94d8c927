"""Trains the demo's segmenter, a very small U-Net, from scratch on phantoms."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import torch
from monai.losses.dice import DiceCELoss

from handlers.clinical.sites import Site
from models.bundle import CARD, IMPORTED_FORMAT, Bundle, Manifest
from models.grid import Array
from models.segmenter.nnunet.network import build_unet, fold_file
from models.segmenter.nnunet.plan import IntensityNormalisation, NnUnetPlan, UNetArchitecture
from models.segmenter.settings import SEGMENTATION, Label, Role, SegmenterSettings
from node.base.progress import each_with_progress
from node.demo.phantom import DIAMETERS_MM, Neck, Part

NECKS, STEPS, BATCH, CROP = 12, 400, 6, (12, 32, 32)
TEST_SEEDS = range(NECKS, NECKS + 3)
LABELS = (
    Label(name="tumour", role=Role.PRIMARY, numbers=(Part.PRIMARY,)),
    Label(name="nodes", role=Role.NODE, numbers=(Part.NODE,)),
    Label(name="Carotid arteries", role=Role.ANATOMY, numbers=(Part.CAROTID,)),
)
PLAN = NnUnetPlan(
    architecture=UNetArchitecture(
        features=(8, 12, 16),
        kernels=((1, 3, 3), (3, 3, 3), (3, 3, 3)),
        strides=((1, 1, 1), (1, 2, 2), (2, 2, 2)),
        encoder_blocks=(1, 1, 2),
        decoder_blocks=(1, 1),
        norm="batch",  # unlike instance norm, it lets the patch be larger than a training crop
    ),
    patch=(40, 80, 80),
    spacing=(3.0, 1.5, 1.5),
    outputs=len(LABELS) + 1,
    normalisation=IntensityNormalisation(low=-100, high=300, mean=80, deviation=50),
    step=0.75,
)
CARD_TEXT = """# demo-segmentation

A very small U-Net that was trained on {necks} synthetic necks, each with one round tumour and a
few round nodes. It says nothing about patients, and it runs only in the demo.

{headline}
"""

Labelled = tuple[Array, Array]
"""A phantom's HU, and its true label map."""


def train_demo_segmenter() -> Bundle:
    rng = np.random.default_rng(0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        network = build_unet(PLAN).to(memory_format=torch.channels_last_3d)
    phantoms = [_phantom(seed) for seed in range(NECKS)]
    centres = [_crop_centres(each) for each in phantoms]
    optimiser, loss = (
        torch.optim.Adam(network.parameters()),
        DiceCELoss(to_onehot_y=True, softmax=True, batch=True),
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.03, total_steps=STEPS)
    for _ in each_with_progress("Training demo-segmentation", range(STEPS)):
        chosen = enumerate(rng.integers(NECKS, size=BATCH))
        crops = [_crop(phantoms[k], centres[k][n % len(centres[k])], rng) for n, k in chosen]
        hu, labels = (np.stack(each) for each in zip(*crops, strict=True))
        optimiser.zero_grad()
        loss(network(_input(hu)), torch.from_numpy(labels)[:, None]).backward()
        optimiser.step()
        schedule.step()
    return _bundle(network.eval())


def _phantom(seed: int) -> Labelled:
    label, side = list(DIAMETERS_MM)[seed % 3], ("left", "right")[seed % 2]
    phantom, parts = Neck(seed).with_nodes(label, side)
    return phantom.ct.values, parts


def _crop_centres(phantom: Labelled) -> Sequence[Array]:
    """The voxels of each part, of whatever else is as bright, and of bone."""
    hu, labels = phantom
    alike = [(labels == 0) & (hu > low) & (hu < high) for low, high in ((75, 150), (150, 300))]
    return [np.argwhere(each) for each in (*(labels == part for part in Part), *alike, hu > 300)]


def _crop(phantom: Labelled, centres: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    hu, labels = phantom
    start = rng.choice(centres) - rng.integers(1, np.subtract(CROP, 1))
    start = start.clip(0, np.subtract(hu.shape, CROP))
    box = tuple(map(slice, start, start + CROP))
    # A scan with finer pixels is noisier than these.
    return hu[box] + rng.normal(0, rng.uniform(0, 14), CROP), labels[box]


def _input(hu: Array) -> torch.Tensor:
    window = PLAN.normalisation
    scaled = (hu.clip(window.low, window.high) - window.mean) / window.deviation
    return torch.from_numpy(scaled).float()[:, None]


@torch.no_grad()
def _tumour_dice(network: torch.nn.Module, phantom: Labelled) -> float:
    hu, labels = phantom
    found = network(_input(hu[None]))[0].argmax(0).numpy() == Part.PRIMARY
    truth = labels == Part.PRIMARY
    return float(2 * (found & truth).sum() / (found.sum() + truth.sum()))


def _bundle(network: torch.nn.Module) -> Bundle:
    dice = [_tumour_dice(network, _phantom(seed)) for seed in TEST_SEEDS]
    headline = (
        f"In {len(dice)} unseen phantoms, the tumour's Dice was {min(dice):.2f} to {max(dice):.2f}."
    )
    settings = SegmenterSettings(
        title="Tumour and nodes",
        sites=(Site.OROPHARYNX,),
        labels=LABELS,
        orientation="LPS",
        pipeline="nnunet",
        plan=PLAN.model_dump(mode="json"),
    )
    manifest = Manifest(
        format=IMPORTED_FORMAT,
        name="demo-segmentation",
        task=SEGMENTATION,
        trained_on=date.today(),
        demo=True,
        settings=settings.model_dump(mode="json"),
        evaluation={"headline": headline},
    )
    card = CARD_TEXT.format(necks=NECKS, headline=headline).encode()
    return Bundle.assemble(manifest, {**fold_file(0, network.state_dict()), CARD: card})
