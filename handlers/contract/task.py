"""A clinical question, as data: whom it is for, what is looked at, and how a model is trained."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from handlers.clinical import tnm
from handlers.clinical.chart import StagePart
from handlers.clinical.measures import ChartField
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.criteria import Criterion
from handlers.contract.finding import Question
from handlers.geometry.images import Modality, ViewPlan, Views
from models.classifier.recipe import Recipe

DEFAULT, PAPER = "default", "paper"


@dataclass(frozen=True)
class LabelSource:
    """Where the patient's record holds the truth."""

    entry: StagePart | ChartField
    pathologic: bool = True
    """It comes of an operation, and not of a clinician's judgement."""


@dataclass(frozen=True)
class Target:
    """What a model predicts."""

    name: str
    question: Question
    part: StagePart | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Each class in order, with a pattern for how tables spell it. With none, any label goes."""
    positive: str | None = None
    """The class that must not be missed."""
    caveats: tuple[str, ...] = ()
    label_source: LabelSource | None = None

    @property
    def is_free(self) -> bool:
        return not (self.part or self.spellings)

    def class_of(self, label: str) -> str | None:
        if self.is_free:
            return " ".join(label.split())
        if self.part:
            value = tnm.parse(self.part, label)
            return None if value in (None, "TX") else tnm.main_division(str(value))
        words = " ".join(re.sub(r"[_-]|\.0$", " ", label.lower()).split())
        spelt = (
            name for name, how in self.spellings.items() if re.fullmatch(f"{name}|{how}", words)
        )
        return next(spelt, None)

    def in_order(self, classes: Collection[str]) -> list[str]:
        return [name for name in self.spellings if name in classes] or sorted(
            set(classes), key=str.casefold
        )


@dataclass(frozen=True)
class Preset:
    plan: ViewPlan
    recipe: Recipe


@dataclass(frozen=True)
class Task:
    name: str
    modality: Modality
    question: Question
    """How it is put while no model is installed for it."""
    target: Callable[[str | None, Collection[str]], Target]
    """From the name that the user gave it, if any, and the cohort's labels."""
    sites: tuple[Site, ...]
    """The known cancers that it is for. With none, it needs no known cancer."""
    criteria: tuple[Criterion, ...]
    prepare: Callable[[Case, ViewPlan], Views]
    """Training and serving both call it."""
    presets: Mapping[str, Preset]
    window: tuple[float, float] = (50.0, 380.0)
    reads_notes: bool = False
    learns_sites: bool = False
    """A model then serves the sites that its cohort names, in place of `sites`."""
    sensitivity: float | None = None
    """For the positive class, where the threshold is set by it."""
    most_days_to_surgery: int | None = None
    """A label from an operation any later may not be true of the scan."""
