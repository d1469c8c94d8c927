"""All that was concluded about one study. Reports, results.json and monitoring start here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Self

from handlers.clinical.chart import Chart, ChartEntry
from handlers.contract.brief import Brief
from handlers.contract.case import Indication
from handlers.contract.classification import Classification
from handlers.contract.finding import Finding, Question
from handlers.contract.outlines import Outlines
from handlers.contract.prognosis import Prognosis
from handlers.geometry.images import Collage, Endoscopy, Images, Modality, Scan
from handlers.geometry.volume import SourceImage
from node.registry.model_info import BRIEF, ModelInfo, ModelState, least_trusted
from node.storage.reasons import Reason

if TYPE_CHECKING:
    from pydicom import Dataset

NO_MODEL = "no model"


@dataclass(frozen=True)
class Answer:
    """One finding, or the reason why a question has none."""

    handler: str
    question: Question
    model: ModelInfo | None
    finding: Finding | None = None
    not_assessed: str = ""
    target: str = ""
    has_abstained: bool = False
    """The model is for this patient, and gave no finding."""
    has_failed: bool = False
    """The model could not be loaded or run. That does not make its earlier finding wrong."""
    refused: Outlines | None = None
    """What a segmenter drew, if that was not fit to report. Only `hyoid analyze` writes it."""


@dataclass(frozen=True)
class SurvivalResult:
    """A survival model's answer. It is kept apart from the others, which a patient may read."""

    model: ModelInfo
    prognosis: Prognosis | None = None
    not_assessed: str = ""
    entry: ChartEntry | None = None
    """The entry in the chart that prevented an estimate."""
    has_failed: bool = False
    """As for an `Answer`."""
    lacks_inputs: bool = False
    """The chart lacks inputs that may yet be entered."""


@dataclass(frozen=True)
class Exam:
    """The images that a handler is given: one CT series, a collage, or endoscopic photographs."""

    images: Images
    description: str
    header: "Dataset | None" = None
    """The header of one image. None if the images did not come from DICOM."""

    @property
    def modality(self) -> Modality:
        return Modality.ENDOSCOPY if isinstance(self.images, Endoscopy) else Modality.CT

    @property
    def scan(self) -> Scan | None:
        return self.images if isinstance(self.images, Scan) else None

    @property
    def sources(self) -> tuple[SourceImage, ...]:
        if isinstance(self.images, Scan):
            return self.images.volume.sources
        if isinstance(self.images, Collage):
            return ()
        return tuple(photo.source for photo in self.images.photos if photo.source)

    @property
    def has_burned_in_text(self) -> bool:
        """Whether the header of any of its images declares text in the pixels."""
        return any(source.has_burned_in_text for source in self.sources)


@dataclass(frozen=True)
class Located:
    """A study as one locator found it. Another may choose another series."""

    locator: ModelInfo
    exam: Exam
    scanned_at: datetime | None = None


@dataclass(frozen=True)
class StudyResult:
    """The images that were used, the chart, and every model's answer.

    If its models use different locators, then `locator`, `exam` and `scanned_at` are those of the
    leading answer, and `seen_by` gives each model's own.
    """

    study_uid: str | None
    assessed_at: datetime
    locator: ModelInfo
    chart: Chart
    answers: tuple[Answer, ...]
    survival_results: tuple[SurvivalResult, ...] = ()
    exam: Exam | None = None
    indications: tuple[Indication, ...] = ()
    scanned_at: datetime | None = None
    held: Reason | None = None
    """Why nothing may be reported: the patient's identity is in doubt."""
    skipped: Reason | None = None
    """Why there is nothing to report."""
    is_upload: bool = False
    """Nobody vouches for an upload, so it is research even where its models are approved."""
    located: Mapping[ModelInfo, Located] = field(default_factory=dict)
    """By model. It is empty unless several locators ran."""

    def seen_by(self, model: ModelInfo | None) -> Self:
        """The result with the locator and the images that this model was given."""
        if model is None or (own := self.located.get(model)) is None:
            return self
        return replace(self, locator=own.locator, exam=own.exam, scanned_at=own.scanned_at)

    def with_answers(self, answers: Iterable[Answer]) -> Self:
        """Nothing is left of a locator that none of these answers used."""
        kept = tuple(answers)
        located = (each for each in kept if each.model in self.located)
        leading = max(located, key=_precedence, default=None)
        return replace(self, answers=kept).seen_by(leading.model if leading else None)

    @property
    def why_stopped(self) -> str:
        """Why the study was held or skipped, as results.json says it. Empty if it was assessed."""
        reason = self.held or self.skipped
        return reason.detail if reason else ""

    @property
    def examined(self) -> Exam:
        """The exam of a result that is being reported, which always has one."""
        assert self.exam is not None
        return self.exam

    @property
    def header(self) -> "Dataset":
        """The header of a result that is being written as DICOM, which always has one."""
        assert self.examined.header is not None
        return self.examined.header

    @property
    def findings(self) -> list[tuple[ModelInfo, Finding]]:
        """Those about the images. The brief is not among them."""
        given = (each for each in self.answers if each.handler != BRIEF)
        return [(each.model, each.finding) for each in given if each.model and each.finding]

    @property
    def brief(self) -> tuple[ModelInfo, Finding[Brief]] | None:
        """The approved version's, if two versions gave one."""
        for each in sorted(self.answers, key=_is_approved, reverse=True):
            if each.handler == BRIEF and each.model and each.finding:
                return each.model, each.finding
        return None

    @property
    def leading_brief(self) -> Finding[Brief] | None:
        """The brief, if there is no finding to lead the report."""
        return self.brief[1] if self.brief and not self.findings else None

    @property
    def has_answer(self) -> bool:
        """Whether there is a finding or a brief."""
        return any(each.finding for each in self.answers)

    @property
    def models(self) -> list[ModelInfo]:
        answering = list(dict.fromkeys(each.model for each in self.answers if each.model))
        if self.exam and not self.exam.scan:
            return answering
        locators = (self.seen_by(each).locator for each in answering)
        return [*answering, *dict.fromkeys((self.locator, *locators))]

    @property
    def prognoses(self) -> list[tuple[ModelInfo, Prognosis]]:
        return [(each.model, each.prognosis) for each in self.survival_results if each.prognosis]

    @property
    def has_failure(self) -> bool:
        return any(each.has_failed for each in self.answers + self.survival_results)

    @property
    def state(self) -> ModelState:
        state = least_trusted(self.models)
        return ModelState.SHADOW if self.is_upload and state == ModelState.APPROVED else state

    def approved_only(self) -> Self:
        survival_results = [
            each for each in self.survival_results if each.model.state == ModelState.APPROVED
        ]
        approved = self.with_answers(filter(_is_approved, self.answers))
        return replace(approved, survival_results=tuple(survival_results))


def _precedence(answer: Answer) -> tuple[bool, ...]:
    """A classifier leads, as the summary shows the located anatomy beside its answer."""
    value = answer.finding.value if answer.finding else None
    is_of_the_images = value is not None and not isinstance(value, Brief)
    is_classified = isinstance(value, Classification)
    return is_of_the_images, value is not None, _is_approved(answer), is_classified


def _is_approved(answer: Answer) -> bool:
    return answer.model is not None and answer.model.state == ModelState.APPROVED
