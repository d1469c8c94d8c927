"""Stage of a known throat cancer, from the CT and the notes that came before it."""

from collections.abc import Collection

import numpy as np

from handlers.clinical.sites import THROAT
from handlers.contract.case import Case
from handlers.contract.criteria import ADULT, UNTREATED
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
from handlers.geometry.cutting import BELOW_LARYNX_MM, LEAST_BELOW_LARYNX_MM
from handlers.geometry.images import ViewPlan, Views
from models.classifier.recipe import Augmentation, Channels, Head, Recipe

THICKEST_SLICE_MM = 5.0

STAGE_GROUP = Target(
    "stage group",
    Question("PRED_STAGE", "Predicted stage group"),
    part="stage",
    caveats=("M not assessed: the model does not look for distant spread.",),
    label_source=LabelSource("stage"),
)
T_CATEGORY = Target(
    "T category",
    Question("PRED_T", "Predicted T category"),
    part="t",
    label_source=LabelSource("t"),
)


def target(name: str | None, labels: Collection[str]) -> Target:
    """Bare digits could be anything, so they are a stage only when the user says so."""
    for known in (T_CATEGORY, STAGE_GROUP):
        spelt_so = [label for label in labels if known.class_of(label) and not label.isdigit()]
        if name.lower() == known.name.lower() if name else len(spelt_so) > len(labels) / 2:
            return known
    name = name or "label"
    return Target(name, Question("PRED_LABEL", f"Predicted {name}"))


def prepare(case: Case, plan: ViewPlan) -> Views:
    """Axial slices from the top of the mandible to below the larynx."""
    volume = case.scan.volume
    larynx, mandible = cutting.whole(case.scan, "larynx", "mandible")
    x, y, _ = (2 * larynx.centre + mandible.centre) / 3
    below = cutting.scanned_beyond(volume, np.array([x, y, larynx.low[2]]), -BELOW_LARYNX_MM)
    if below < LEAST_BELOW_LARYNX_MM:
        raise NotAssessedError(
            f"the scan ends less than {LEAST_BELOW_LARYNX_MM:.0f} mm below the larynx"
        )
    top, bottom = np.array([x, y, mandible.high[2]]), np.array([x, y, larynx.low[2] - below])
    cutting.require_good_slices(volume, bottom, top, THICKEST_SLICE_MM)
    planes = cutting.axial_stack(volume, top, bottom, plan)
    remark = f"The scan ends {below:.0f} mm below the larynx."
    remarks = (remark,) if below < BELOW_LARYNX_MM else ()
    return Views(cutting.cut(volume, planes, plan), planes, remarks)


TASK = Task(
    name="staging",
    purpose="Learn stage group, T category or another label from CTs, notes or both.",
    rank=10,
    question=Question("PRED_STAGING", "Staging"),
    targets=target,
    default_target=T_CATEGORY.name,
    sites=THROAT,
    learns_sites=True,
    criteria=(ADULT, UNTREATED),
    prepare=prepare,
    reads_notes=True,
    presets={
        DEFAULT: Preset(
            ViewPlan(count=48, pixels=96, field_mm=168),
            Recipe(head=Head.ANATOMY, backbones=(), encoder_pixels=48, epochs=1),
        ),
        WITH_A_BACKBONE: Preset(
            ViewPlan(count=24, pixels=96, field_mm=144),
            Recipe(augmentation=Augmentation(mirror=True)),
        ),
        PAPER: Preset(
            ViewPlan(count=16, pixels=224, field_mm=144),
            Recipe(
                head=Head.PER_IMAGE,
                backbones=("vgg19.tv_in1k",),
                channels=Channels.SOFT_TISSUE,
                dropout=0.5,
                augmentation=Augmentation(
                    degrees=20, zoom=0.1, shift=0.2, mirror=True, upturn=True
                ),
                learning_rate=1e-3,
                weight_decay=0,
                schedule="plateau",
                batch=32,
                epochs=50,
                patience=10,
            ),
        ),
    },
)
