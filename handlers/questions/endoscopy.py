"""Which of seven conditions white-light nasal endoscopy shows."""

from dataclasses import replace

import numpy as np

from handlers.contract.case import Case
from handlers.contract.criteria import NOT_NASAL, UNTREATED, Criterion
from handlers.contract.finding import Question
from handlers.contract.task import DEFAULT, PAPER, Preset, Target, Task
from handlers.errors import NotAssessedError
from handlers.geometry.field_of_view import LEAST_FIELD_PIXELS, field_of_view
from handlers.geometry.images import Modality, ViewPlan, Views
from models.classifier.recipe import Augmentation, Channels, Head, Recipe

MOST_PHOTOS = 200
USABLE = f"mucosa under white light at {LEAST_FIELD_PIXELS} pixels across or more"
CARCINOMA = "nasopharyngeal carcinoma"

CONDITION = Target(
    "nasal endoscopy class",
    Question("PRED_ENDOSCOPY", "Predicted nasal endoscopy class"),
    spellings={
        CARCINOMA: "npc|carcinoma|nasopharyngeal cancer",
        "adenoid hypertrophy": "ah|adenoids?|adenoidal hypertrophy",
        "allergic rhinitis": "ar",
        "rhinosinusitis with polyps": (
            "crp|crswnp|(nasal )?polyps?|(chronic )?rhinosinusitis with (nasal )?polyps"
        ),
        "deviated septum": "dns|deviated nasal septum|septal deviation",
        "normal": "nor",
        "rhinosinusitis": "rhi|(chronic )?(rhino)?sinusitis",
    },
    positive=CARCINOMA,
    caveats=("Does not exclude carcinoma.",),
)

NASAL = Criterion(
    lambda case: case.endoscopy.is_nasal,
    NOT_NASAL,
    "Assumes nasal endoscopy: the images do not say what was examined.",
)
NEVER_TREATED = replace(
    UNTREATED, if_unknown="Assumes no earlier treatment for a head-and-neck cancer."
)


def prepare(case: Case, plan: ViewPlan) -> Views:
    photos = case.endoscopy.photos
    if len(photos) > MOST_PHOTOS:
        raise NotAssessedError(f"there are {len(photos)} images, and the limit is {MOST_PHOTOS}")
    fields = [(photo, field_of_view(photo.decode(), plan.pixels)) for photo in photos]
    usable = [(photo, field) for photo, field in fields if field is not None]
    if not usable:
        raise NotAssessedError(f"no image shows {USABLE}")
    unusable = len(photos) - len(usable)
    remark = f"{unusable} of {len(photos)} images were left out, as they show no {USABLE}."
    return Views(
        np.stack([field for _, field in usable]),
        tuple(photo for photo, _ in usable),
        (remark,) if unusable else (),
    )


_RECIPE = Recipe(
    head=Head.PER_IMAGE,
    backbones=("swin_tiny_patch4_window7_224.ms_in1k",),
    channels=Channels.COLOUR,
    augmentation=Augmentation(degrees=20, zoom=0.1, shift=0.1, shear=0.05, mirror=True),
    probe_first=True,
    learning_rate=3e-5,
    batch=16,
    epochs=20,
    patience=4,
)

TASK = Task(
    name="endoscopy",
    purpose="Learn up to seven conditions from nasal endoscopy.",
    rank=40,
    modality=Modality.ENDOSCOPY,
    question=Question("PRED_ENDOSCOPY", "Nasal endoscopy"),
    targets=CONDITION,
    criteria=(NASAL, NEVER_TREATED),
    prepare=prepare,
    presets={
        DEFAULT: Preset(ViewPlan(pixels=224), _RECIPE),
        PAPER: Preset(
            ViewPlan(pixels=224),
            Recipe(
                head=Head.PER_IMAGE,
                backbones=_RECIPE.backbones,
                channels=Channels.COLOUR,
                statistics=((0.2394, 0.2421, 0.2381), (0.1849, 0.28, 0.2698)),
                augmentation=_RECIPE.augmentation.model_copy(update={"mirror": False}),
                learning_rate=1e-3,
                weight_decay=1e-4,
                schedule="constant",
                batch=64,
                epochs=150,
                patience=10,
            ),
        ),
    },
)
