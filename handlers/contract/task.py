"""A clinical question, as data: whom it is for, what is looked at, and how a model is trained."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from handlers.clinical import tnm
from handlers.clinical.chart import StagePart
from handlers.clinical.measures import ChartField
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.criteria import Criterion
from handlers.contract.finding import Finding, Question
from handlers.geometry.images import Modality, ViewPlan, Views
from models.classifier.recipe import Recipe

DEFAULT, PAPER = "default", "paper"
WITH_A_BACKBONE = "backbone"
"""The preset that stands in for a default that has no backbone, when the user names one."""


@dataclass(frozen=True)
class LabelSource:
    """Where the patient's chart holds the truth."""

    entry: StagePart | ChartField
    pathologic: bool = True
    """It comes from an operation, and not from a clinician's judgement."""


@dataclass(frozen=True)
class Target:
    """What a model predicts."""

    name: str
    question: Question
    part: StagePart | None = None
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Each class in order, with a pattern for its spellings. With none, any label is a class."""
    positive: str | None = None
    """The class that must not be missed."""
    caveats: tuple[str, ...] = ()
    label_source: LabelSource | None = None

    @property
    def is_free(self) -> bool:
        return not (self.part or self.spellings)

    def class_of(self, label: str) -> str | None:
        """The class that a label names, however it is spelt."""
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
    """The views that a classifier reads, and how its network is built and trained."""

    plan: ViewPlan
    recipe: Recipe


class Output(StrEnum):
    """What a question's models give. It decides who may see their results."""

    FINDING = "finding"
    BRIEF = "brief"
    PROGNOSIS = "prognosis"
    ANATOMY = "anatomy"


def _no_views(case: Case, plan: ViewPlan) -> Views:
    raise NotImplementedError("this question takes no views of the images")


@dataclass(frozen=True, kw_only=True)
class Task:
    """One clinical question. Its name is used in `hyoid train`, in routes and in bundles."""

    name: str
    purpose: str
    """What `hyoid train --help` says of it."""
    question: Question
    """How a report puts it while no model is installed for it."""
    kind: str = "classifier"
    """The module in `handlers.kinds` whose models answer it."""
    output: Output = Output.FINDING
    rank: int = 100
    """Questions with a lower rank are answered first, and come first in a report."""
    is_reported_without_model: bool = True
    """A report then says that no model is installed for it."""
    modality: Modality = Modality.CT
    targets: Callable[[str | None, Collection[str]], Target] | Target | None = None
    """What its models predict; or a function that chooses by `--target` and the labels."""
    default_target: str | None = None
    """What `hyoid cohort build` looks for without `--target`."""
    sites: tuple[Site, ...] = ()
    """The known cancers that it is for. With none, it needs no known cancer."""
    criteria: tuple[Criterion, ...] = ()
    prepare: Callable[[Case, ViewPlan], Views] = _no_views
    """Takes the views that a model reads. Training and serving both call it."""
    presets: Mapping[str, Preset] = field(default_factory=dict)
    window: tuple[float, float] = (50.0, 380.0)
    reads_notes: bool = False
    reads_collages: bool = False
    reads_contours: bool = False
    """Its model is asked once for each RTSTRUCT or SEG, and is silent about a study with none."""
    learns_sites: bool = False
    """A model then serves the sites that its cohort names, in place of `sites`."""
    sensitivity: float | None = None
    """For the positive class, where the threshold is set by it."""
    most_days_to_surgery: int | None = None
    """A label from a later operation may not be true of the scan."""

    def target(self, name: str | None, labels: Collection[str]) -> Target:
        if callable(self.targets):
            return self.targets(name, labels)
        return self.targets or Target(self.name, self.question)


class Handler(Protocol):
    """A loaded model that answers a clinical question."""

    @property
    def target(self) -> Target: ...

    def assess(self, case: Case) -> Finding | Sequence[Finding]:
        """Does no I/O. Raises NotAssessedError for a case that the model is not meant for."""
