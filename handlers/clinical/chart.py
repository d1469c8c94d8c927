"""What the patient's record says, where, and since when."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from enum import StrEnum
from typing import Literal, Self, get_args

from handlers.clinical.measures import SPELLINGS, ChartField, Measure
from handlers.clinical.sites import Site

StagePart = Literal["t", "n", "m", "stage"]


class ChartStatus(StrEnum):
    MATCHED = "matched"
    NONE = "none"
    AMBIGUOUS = "ambiguous"
    MISMATCH = "mismatch"
    UNAVAILABLE = "unavailable"


class ChartSection(StrEnum):
    CONDITIONS = "conditions"
    ORDER = "order"
    OBSERVATIONS = "observations"
    LABORATORY = "laboratory results"
    """Those that are sought by name, such as p16."""
    PROCEDURES = "procedures"
    MEDICATIONS = "medications"
    NOTES = "notes"


class SectionReading(StrEnum):
    """How a section was read. From the best to the worst."""

    NOT_OFFERED = "not offered"
    NO_DATA = "no data"
    READ = "read"
    FAILED = "could not read"
    NOT_AUTHORISED = "not authorised"


class Therapy(StrEnum):
    SURGERY = "surgery"
    RADIOTHERAPY = "radiotherapy"
    CHEMOTHERAPY = "chemotherapy"
    UNSPECIFIED = "treatment"


class Fact(StrEnum):
    """What must be known before a patient is called untreated, or free of metastasis."""

    TREATMENT = "treatment"
    SPREAD = "distant spread"


RECURRENCE, METASTASIS = "a recurrence", "distant metastasis"
OF_TREATMENTS = (ChartSection.PROCEDURES, ChartSection.MEDICATIONS)
SECTIONS_THAT_TELL = {
    Fact.TREATMENT: (
        *OF_TREATMENTS,
        ChartSection.CONDITIONS,
        ChartSection.OBSERVATIONS,
        ChartSection.NOTES,
    ),
    Fact.SPREAD: (ChartSection.CONDITIONS, ChartSection.OBSERVATIONS, ChartSection.NOTES),
}


@dataclass(frozen=True, kw_only=True)
class ChartEntry:
    available_at: datetime | None
    """When it entered the record, which may be long after the day that it speaks of."""
    happened_at: datetime | None = None
    """The day that it speaks of: an onset, a specimen's collection, a treatment's start."""
    source: str = ""
    """The entry that it came from, such as `Observation/12`."""
    firmness: int = 0
    """Below 0 for a preliminary value, and above for a corrected one."""

    @property
    def dated(self) -> datetime | None:
        return self.happened_at or self.available_at


@dataclass(frozen=True, kw_only=True)
class Cancer(ChartEntry):
    site: Site
    code: str
    treated: bool = False
    """In remission, resolved or recurrent."""
    recurrent: bool = False
    is_buccal: bool | None = None
    """None where the code does not say which part of the mouth."""


@dataclass(frozen=True, kw_only=True)
class Order(ChartEntry):
    """The request for this very study."""

    cancers: tuple[Cancer, ...] = ()
    is_follow_up: bool = False


@dataclass(frozen=True, kw_only=True)
class DocumentedStage(ChartEntry):
    part: StagePart
    value: str
    pathologic: bool = False
    ajcc_edition: int | None = None
    after_treatment: bool = False
    from_note: bool = False
    quotation: str = ""
    """The note's sentence. It is for people who may read the note, and never for a report."""


@dataclass(frozen=True, kw_only=True)
class Measurement(ChartEntry):
    measure: Measure
    value: str | float
    is_p16: bool = False
    """Staging goes by p16, so it outranks a test for the virus."""


@dataclass(frozen=True, kw_only=True)
class RecordedAnswer(ChartEntry):
    answer: ChartField
    spellings: tuple[str, ...]
    """Every way in which it may be read, the surest first."""


@dataclass(frozen=True, kw_only=True)
class Treatment(ChartEntry):
    therapy: Therapy


@dataclass(frozen=True, kw_only=True)
class Statement(ChartEntry):
    """An entry's word that the patient had been treated, or had distant spread, by its date."""

    fact: Fact
    value: str
    """A therapy or RECURRENCE; or METASTASIS, or a stage group that may mean it."""
    told_by: str
    """The kind of entry, as in "a note"."""
    is_certain: bool = True
    is_neoadjuvant: bool = False
    quotation: str = ""

    @property
    def wording(self) -> str:
        return f"{self.told_by} {'tells' if self.is_certain else 'may tell'} of {self.value}"


@dataclass(frozen=True, kw_only=True)
class Doubt(ChartEntry):
    """An entry that could bear on these facts, and was not understood or was set aside."""

    facts: tuple[Fact, ...]
    wording: str
    """As in "a procedure was not understood". It identifies nobody."""
    section: ChartSection
    codes: tuple[str, ...] = ()
    """The entry's own, each as system|code, for an administrator to map."""


@dataclass(frozen=True, kw_only=True)
class Note(ChartEntry):
    text: str


@dataclass(frozen=True)
class Chart:
    """Stages, tumour results and treatments are those of the head-and-neck cancer alone."""

    status: ChartStatus
    detail: str = ""
    """Why the status is what it is, in words that identify nobody."""
    patient_key: str = ""
    """The same for all the IDs under which the record knows this patient."""
    birth_date: date | None = None
    sex: str | None = None
    has_died: bool = False
    order: Order | None = None
    cancers: tuple[Cancer, ...] = ()
    has_another_cancer: bool = False
    statements: tuple[Statement, ...] = ()
    """Those of spread are about any cancer."""
    doubts: tuple[Doubt, ...] = ()
    has_stage_set_aside: bool = False
    """One that may be another cancer's."""
    stages: tuple[DocumentedStage, ...] = ()
    results: tuple[Measurement, ...] = ()
    answers: tuple[RecordedAnswer, ...] = ()
    treatments: tuple[Treatment, ...] = ()
    notes: tuple[Note, ...] = ()
    sections: Mapping[ChartSection, SectionReading] = field(default_factory=dict)
    faults: Mapping[ChartSection, str] = field(default_factory=dict)
    """Why a section's search failed, in words that identify nobody."""
    withheld: tuple[str, ...] = ()
    """The kinds of entry that the EHR does not offer, or says that it keeps back."""
    damaged_entry: Doubt | None = None
    """The first diagnosis, stage, result or procedure that could not be made out."""
    is_in_outage: bool = False
    """Some of it could not be read, for a cause that may soon pass."""

    @property
    def is_unread(self) -> bool:
        """The EHR did not give the whole chart, but it may do so later."""
        return self.status == ChartStatus.UNAVAILABLE or self.is_in_outage

    def as_of(self, moment: datetime | None) -> Self:
        """Only what is known to have been there by then."""

        def known(item: ChartEntry) -> bool:
            return bool(moment and item.available_at and item.available_at <= moment)

        return replace(
            self,
            order=self.order if self.order and known(self.order) else None,
            cancers=tuple(filter(known, self.cancers)),
            statements=tuple(filter(known, self.statements)),
            stages=tuple(filter(known, self.stages)),
            results=tuple(filter(known, self.results)),
            answers=(),
            treatments=tuple(filter(known, self.treatments)),
            notes=tuple(filter(known, self.notes)),
        )

    def documented(self, part: StagePart) -> DocumentedStage | None:
        """The latest pathologic value, else the latest clinical one."""
        return max(
            (stage for stage in self.stages if stage.part == part),
            key=lambda stage: (stage.pathologic, stage_precedence(stage)),
            default=None,
        )

    def documented_stages(self) -> list[DocumentedStage]:
        return [stage for part in get_args(StagePart) if (stage := self.documented(part))]

    def coded_stages(self, pathologic: bool) -> dict[StagePart, DocumentedStage]:
        """The latest of each part in one classification, and nothing that was read from a note."""
        coded = (s for s in self.stages if s.pathologic == pathologic and not s.from_note)
        return {stage.part: stage for stage in sorted(coded, key=stage_precedence)}

    def latest(self, measure: Measure) -> Measurement | None:
        theirs = (result for result in self.results if result.measure == measure)
        return max(theirs, key=_result_precedence, default=None)

    @property
    def has_damaged_entry(self) -> bool:
        return self.damaged_entry is not None

    @property
    def diagnosed_at(self) -> datetime | None:
        days = (day for each in self.cancers for day in (each.happened_at, each.available_at))
        return min(filter(None, days), default=None)

    @property
    def gaps(self) -> dict[ChartSection, SectionReading]:
        """The sections whose silence means nothing."""
        faults = (SectionReading.FAILED, SectionReading.NOT_AUTHORISED)
        return {
            name: reading
            for name, reading in self.sections.items()
            if reading in faults
            or (reading == SectionReading.NOT_OFFERED and name in OF_TREATMENTS)
        }

    def gap_about(self, fact: Fact) -> str:
        """In words, a section that could tell of this fact and was not read whole."""
        unread = [name for name in SECTIONS_THAT_TELL[fact] if name in self.gaps]
        return f"the {unread[0]} could not all be read" if unread else ""

    @property
    def has_unread_treatments(self) -> bool:
        return bool(self.gaps.keys() & set(OF_TREATMENTS))


def precedence(item: ChartEntry) -> tuple[date, date, int]:
    """By the day that it speaks of, then the day that it was entered, then how firm it is."""
    first, second = (
        m.astimezone().date() if m else date.min for m in (item.dated, item.available_at)
    )
    return first, second, item.firmness


def stage_precedence(stage: DocumentedStage) -> tuple[object, ...]:
    """Of equals, the more advanced."""
    return precedence(stage), not stage.value.endswith(("X", "is")), stage.value


def _result_precedence(result: Measurement) -> tuple[object, ...]:
    """Of equals, such as the specimens of one operation, the worse."""
    value = result.value
    rank = list(SPELLINGS[result.measure]).index(value) if isinstance(value, str) else value
    return result.is_p16, precedence(result), rank
