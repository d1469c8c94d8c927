"""Whether a known stage IVA or IVB cancer of the buccal mucosa can be resected upfront."""

from dataclasses import replace

import numpy as np

from handlers.clinical.measures import ChartField
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.criteria import ADULT, CONTRAST, SHOWS_IODINE, UNTREATED, Criterion
from handlers.contract.finding import Question
from handlers.contract.task import (
    DEFAULT,
    PAPER,
    WITH_A_BACKBONE,
    LabelSource,
    Preset,
    Target,
    Task,
)
from handlers.errors import NotAssessedError
from handlers.geometry import collage, cutting
from handlers.geometry.cutting import ABOVE_CONDYLES_MM
from handlers.geometry.images import Collage, Orientation, Plane, ViewPlan, Views
from models.classifier.recipe import Augmentation, Channels, Head, Recipe
from models.grid import AIR_HU, Array
from models.locator.anatomy import Structure

THICKEST_SLICE_MM = 3.0
"""Three of the four views are reformats, which thicker slices blur."""
NOTCH_BELOW_CONDYLES_MM = 10.0
RAMUS_HEIGHT_MM = 40.0
TOWARDS_THE_CHEEK_MM = 20.0
PLAN = ViewPlan(count=4, pixels=128, field_mm=176)

RESECTABILITY = Target(
    "resectability",
    Question("PRED_RESECT", "Predicted resectability"),
    spellings={
        "resectable upfront": "up ?front( resectable)?|resectable( up front)?",
        "borderline": "borderline resectable",
    },
    positive="borderline",
    caveats=("Assumes operable disease; does not assess unresectability.",),
    label_source=LabelSource(ChartField.RESECTABILITY, pathologic=False),
)


def _is_buccal(case: Case) -> bool | None:
    said = {cancer.is_buccal for cancer in case.chart.cancers} - {None}
    return all(said) if said else None


def _is_stage_iva_or_ivb(case: Case) -> bool | None:
    group, spread = case.chart.documented("stage"), case.chart.documented("m")
    if spread and spread.value.startswith("M1"):
        return False
    return None if group is None or group.value == "IV" else group.value in ("IVA", "IVB")


BUCCAL = Criterion(
    _is_buccal,
    "the cancer is not of the buccal mucosa",
    "Assumes the buccal mucosa: not the lip, the central arch or the floor of the mouth.",
)
LOCALLY_ADVANCED = Criterion(
    _is_stage_iva_or_ivb,
    "the documented stage is not IVA or IVB, or there is distant spread",
    "Assumes stage IVA or IVB.",
)
ENHANCED = replace(
    CONTRAST, holds=lambda case: None if isinstance(case.images, Collage) else CONTRAST.holds(case)
)


def prepare(case: Case, plan: ViewPlan) -> Views:
    """An axial and a coronal view through both sigmoid notches, and a sagittal one through each."""
    if isinstance(case.images, Collage):
        return collage.views_in(case.images, plan)
    volume = case.scan.volume
    (mandible,) = cutting.whole(case.scan, "mandible")
    right, left = _ramus(mandible, side=-1), _ramus(mandible, side=1)
    x, y, condyles = (right + left) / 2
    above = cutting.scanned_beyond(volume, np.array([x, y, condyles]), ABOVE_CONDYLES_MM)
    if above < ABOVE_CONDYLES_MM:
        raise NotAssessedError("the scan does not reach above the zygomatic arch")
    top, bottom = condyles + above, mandible.low[2]
    ends = np.array([x, y, bottom]), np.array([x, y, top])
    cutting.require_good_slices(volume, *ends, THICKEST_SLICE_MM)

    cheek, middle, field = y - TOWARDS_THE_CHEEK_MM, (top + bottom) / 2, plan.field_mm
    notch = volume.on_nearest_slice(np.array([x, cheek, condyles - NOTCH_BELOW_CONDYLES_MM]))
    planes = (
        Plane(notch, field),
        Plane(np.array([x, y, middle]), field, Orientation.CORONAL),
        *(
            Plane(np.array([r[0], cheek, middle]), field, Orientation.SAGITTAL)
            for r in (right, left)
        ),
    )
    pixels = cutting.cut(volume, planes, plan)
    # How far a scan happens to run says nothing about the tumour, and must not be learnt.
    heights = np.stack([plane.positions(plan.pixels)[..., 2] for plane in planes])
    pixels[(heights > top) | (heights < bottom)] = AIR_HU
    return Views(pixels, planes)


def _ramus(mandible: Structure, side: int) -> Array:
    """Its middle from side to side and from front to back, at the height of its condyle."""
    voxels = mandible.voxels
    half = voxels[side * (voxels[:, 0] - mandible.centre[0]) > 20]
    if not len(half) or half[:, 2].max() < mandible.high[2] - RAMUS_HEIGHT_MM / 2:
        raise NotAssessedError("the mandible was not found up to the joint on both sides")
    top = half[:, 2].max()
    return np.array([*half[half[:, 2] > top - RAMUS_HEIGHT_MM, :2].mean(0), top])


TASK = Task(
    name="resectability",
    purpose="Learn upfront against borderline resectability of buccal cancer.",
    rank=30,
    question=Question("PRED_RESECT", "Resectability"),
    targets=RESECTABILITY,
    sites=(Site.ORAL_CAVITY,),
    criteria=(BUCCAL, LOCALLY_ADVANCED, ADULT, SHOWS_IODINE, ENHANCED, UNTREATED),
    prepare=prepare,
    reads_collages=True,
    sensitivity=0.9,
    presets={
        DEFAULT: Preset(
            PLAN,
            Recipe(
                head=Head.ANATOMY,
                backbones=(),
                channels=Channels.SOFT_TISSUE,
                sagittal_pair=(2, 3),
                epochs=1,
            ),
        ),
        WITH_A_BACKBONE: Preset(
            PLAN,
            Recipe(
                channels=Channels.SOFT_TISSUE_AND_ENHANCEMENT,
                augmentation=Augmentation(degrees=8, shift=0.06),
                epochs=40,
            ),
        ),
        PAPER: Preset(
            PLAN,
            Recipe(
                head=Head.COLLAGE,
                backbones=(),
                channels=Channels.SOFT_TISSUE,
                augmentation=Augmentation(degrees=0, zoom=0.2, shift=0, shear=0.2, mirror=True),
                learning_rate=1e-3,
                weight_decay=0,
                schedule="constant",
                batch=16,
                epochs=5,
                patience=5,
            ),
        ),
    },
)
