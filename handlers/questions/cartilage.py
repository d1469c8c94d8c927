"""Invasion of the thyroid cartilage by a known laryngeal cancer."""

import numpy as np

from handlers.clinical.measures import ChartField
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.criteria import ADULT, CONTRAST, SHOWS_IODINE, UNTREATED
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
from handlers.geometry import cutting
from handlers.geometry.images import ViewPlan, Views
from models.classifier.recipe import Augmentation, Channels, Head, Recipe

THICKEST_SLICE_MM = 3.0
PADDING_MM, LEAST_HEIGHT_MM = 4.0, 36.0
"""The located larynx is a radiotherapy contour, which is often shorter than the cartilage."""
FIELD_MM = 96.0
"""The cartilage is up to about 55 mm wide, so this reaches well past its outer cortex."""

INVASION = Target(
    "thyroid cartilage invasion",
    Question("PRED_CARTILAGE", "Predicted thyroid cartilage invasion"),
    spellings={
        "no invasion": "n|no|0|false|neg(ative)?|absent|intact|none|not invaded",
        "invasion": "y|yes|1|true|pos(itive)?|present|invaded",
    },
    positive="invasion",
    caveats=(
        "Does not tell T3 from T4a.",
        "Uneven ossification of the cartilage can mimic invasion.",
    ),
    label_source=LabelSource(ChartField.CARTILAGE_INVASION),
)


def prepare(case: Case, plan: ViewPlan) -> Views:
    """Axial slices through the thyroid cartilage."""
    volume = case.scan.volume
    (larynx,) = cutting.whole(case.scan, "larynx")
    middle = np.array([*larynx.centre[:2], (larynx.low[2] + larynx.high[2]) / 2])
    half = max(LEAST_HEIGHT_MM / 2, larynx.high[2] - middle[2] + PADDING_MM) * np.array([0, 0, 1])
    top, bottom = middle + half, middle - half
    if not volume.covers(np.array([top, bottom])).all():
        raise NotAssessedError("the scan ends too close to the larynx to hold the whole cartilage")
    cutting.require_good_slices(volume, bottom, top, THICKEST_SLICE_MM)
    planes = cutting.axial_stack(volume, top, bottom, plan)
    return Views(cutting.cut(volume, planes, plan), planes)


TASK = Task(
    name="cartilage",
    purpose="Learn thyroid cartilage invasion from CTs of laryngeal cancer.",
    rank=20,
    question=Question("PRED_CARTILAGE", "Thyroid cartilage invasion"),
    targets=INVASION,
    sites=(Site.LARYNX,),
    criteria=(ADULT, SHOWS_IODINE, CONTRAST, UNTREATED),
    prepare=prepare,
    window=(100.0, 600.0),
    most_days_to_surgery=42,
    presets={
        DEFAULT: Preset(
            ViewPlan(count=16, pixels=96, field_mm=FIELD_MM),
            Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=32, epochs=1),
        ),
        WITH_A_BACKBONE: Preset(
            ViewPlan(count=16, pixels=96, field_mm=FIELD_MM),
            Recipe(augmentation=Augmentation(mirror=True)),
        ),
        PAPER: Preset(
            ViewPlan(count=16, pixels=224, field_mm=FIELD_MM),
            Recipe(
                head=Head.PER_IMAGE,
                backbones=("resnet50.a1_in1k", "mobilenetv1_100.ra4_e3600_r224_in1k"),
                channels=Channels.SOFT_TISSUE_AND_BONE,
                dense_units=1024,
                augmentation=Augmentation(degrees=0, zoom=0, shift=0),
                learning_rate=1e-3,
                weight_decay=0,
                schedule="constant",
                batch=8,
                epochs=10,
                patience=10,
            ),
        ),
    },
)
