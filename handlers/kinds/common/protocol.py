"""What a kind of model provides, and what the node gives it to train and evaluate with.

A kind is a module or package in `handlers.kinds` with a `KIND`. It reads no table and no image
itself: the `TrainingContext` does that. Every command imports each kind's first module, so that
module imports torch only inside its methods.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from handlers.contract.evidence import Evidence
from handlers.contract.identifiers import Key
from handlers.contract.task import Target, Task
from handlers.geometry.images import ViewPlan
from handlers.kinds.common.contoured import ContouredCohort, PreparedCohort, StatedPurpose
from models.bundle import Bundle
from models.segmenter.settings import Label

if TYPE_CHECKING:
    from handlers.kinds.survival.facts import Followed
    from models.classifier.patient import TrainingPatient
    from models.scratch import Scratch

BUNDLE_CONTEXT = "the bundle's record model"
"""Under this, a part of a bundle is encrypted with the node's key."""

T = TypeVar("T")
LeftOut = dict[str, list[int]]
"""For each reason, the table's rows that were left out."""


class TrainOptions(BaseModel):
    """Each field is an option of `hyoid train`. A kind adds its own in a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    seed: int = Field(
        default=0, ge=0, le=999_999, description="Decides the split and the first weights."
    )
    credit: str = Field(default="", description="Where the data came from, for the model card.")


@dataclass(frozen=True)
class Evaluation:
    """A model's results on one cohort, in each form that the node prints, writes or keeps."""

    figures: dict[str, Any]
    """As JSON."""
    text: str
    """In Markdown. It is printed, and added to a copy of the model card."""
    evidence: Evidence | None = None
    """What an approval may be based on."""
    reads_images: bool = True
    """If so, evidence from CTs holds only for the locator that it was made with."""
    page: Callable[[], str] | None = None
    """Makes one HTML page that needs no other file."""
    tables: Mapping[str, Sequence[Sequence[object]]] = field(default_factory=dict)
    """The rows of each CSV file to write, by its name."""
    notes: Sequence[str] = ()
    """Warnings and next steps, for whoever ran the command."""
    verdict: str = ""
    """What the test shows, and what to do next. It is the last thing that training prints."""


class Progress(Protocol):
    """Shows how far a long step has got."""

    def progress(
        self, description: str, total: int, may_resume: bool = False
    ) -> AbstractContextManager[Callable[[float], None]]: ...

    def each_with_progress(self, description: str, items: Sequence[T]) -> Iterator[T]: ...

    def say(self, text: str) -> None: ...


class LabelledCohort(Protocol):
    """Patients with one label each, from a checked table or from `hyoid cohort build`."""

    target: Target
    labels: dict[str, str]
    """By patient ID."""
    ajcc_edition: int | None
    has_images: bool
    has_notes: bool
    is_from_the_pacs: bool

    def rows_of(self, patient_ids: Collection[str]) -> list[int]: ...

    def as_listed(self) -> "list[TrainingPatient]":
        """The patients as the table gives them. No image is read, and nobody is left out."""

    def prepare(
        self, plan: ViewPlan | None, sites: Collection[str] = (), without: Collection[str] = ()
    ) -> "tuple[list[TrainingPatient], LeftOut]":
        """Prepares the images as serving would, and leaves out those that it would refuse."""


class TrainingContext(Protocol):
    """The node's side of training and evaluation: its key, its files and its progress bars."""

    key: Key | None
    display: Progress
    scratch: "Scratch"

    def labelled(self, table: Path, task: Task, **demands: Any) -> LabelledCohort:
        """`demands` are the fields of `node.cohort.classifier_table.Demands`."""

    def followed(self, table: Path, moment: str | None = None) -> "list[Followed]":
        """`moment` chooses among a built cohort's facts. By default, that with more patients."""

    def with_masks(self, table: Path, labels: Sequence[Label]) -> ContouredCohort:
        """Reads each label's `mask_NAME` column, and checks every file before it returns."""

    def prepared_masks(self, table: Path, labels: Sequence[Label]) -> PreparedCohort:
        """Like `with_masks`, but it also puts each scan in the cache."""

    def purpose_of(self, table: Path, manifest: Path | None) -> StatedPurpose: ...


@dataclass(frozen=True)
class TrainingRun:
    """What `hyoid train` was asked to make."""

    task: Task
    cohort: Path
    name: str
    checkpoints: Path
    """A folder for resuming. The node deletes it once the bundle is written."""
    began_at: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class EvaluationRun:
    """What `hyoid evaluate` was asked to score."""

    bundle: Bundle
    cohort: Path
    unseen_only: bool = False
    without_patient_ids: bool = False


Options = TypeVar("Options", bound=TrainOptions)


class ModelKind(ABC, Generic[Options]):
    """How models of one kind are loaded, trained and evaluated."""

    options: type[Options] | None = None
    """None for a kind that `hyoid train` does not offer."""
    uses_gpu = True

    def unused_options(self, task: Task) -> Collection[str]:
        """The fields of `options` that `hyoid train` does not offer for this question."""
        return ()

    @abstractmethod
    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Any:
        """The model, ready to assess. For a question that gives findings, it is a `Handler`."""

    def train(
        self, run: TrainingRun, options: Options, context: TrainingContext
    ) -> tuple[Bundle, Evaluation | None]:
        """The bundle, with its model card; and its test, if that has a report of its own."""
        raise NotImplementedError("a kind with options must say how it is trained")

    @abstractmethod
    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        """`model` is what `load` gave for the run's bundle."""
