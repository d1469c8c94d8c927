"""What the patient's chart says, with the source and the date of each entry."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from enum import StrEnum
from typing import Literal, Self, get_args

from handlers.clinical.facts import FactName
from handlers.clinical.measures import SPELLINGS, ChartField, Measure
from handlers.clinical.sites import Site

StagePart = Literal["t", "n", "m", "stage"]


class ChartStatus(StrEnum):
    """Whether the images were matched to exactly one patient in the EHR."""

    MATCHED = "matched"
    NONE = "none"
    AMBIGUOUS = "ambiguous"
    MISMATCH = "mismatch"
    UNAVAILABLE = "unavailable"


class ChartSection(StrEnum):
    """A part of the chart that is searched separately. LABORATORY is for results such as p16."""

    CONDITIONS = "conditions"
    ORDER = "order"
    OBSERVATIONS = "observations"
    LABORATORY = "laboratory results"
    PROCEDURES = "procedures"
    MEDICATIONS = "medications"
    NOTES = "notes"


class SectionReading(StrEnum):
    """How a section was read, in order from the best outcome to the worst."""

    NOT_OFFERED = "not offered"
    NO_DATA = "no data"
    READ = "read"
    FAILED = "could not read"
    NOT_AUTHORISED = "not authorised"


class Therapy(StrEnum):
    """A kind of cancer treatment."""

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
    """The source and the dates that every entry has."""

    available_at: datetime | None
    """When it was entered in the chart, which may be long after the event."""
    happened_at: datetime | None = None
    """The date of the event: an onset, a specimen's collection or a treatment's start."""
    source: str = ""
    """The entry that it came from, such as `Observation/12`."""
    firmness: int = 0
    """Below 0 for a preliminary value, and above for a corrected one."""
    is_confirmed: bool = False
    """A person confirmed, corrected or entered it, so it counts as coded."""

    @property
    def dated(self) -> datetime | None:
        return self.happened_at or self.available_at


@dataclass(frozen=True, kw_only=True)
class Cancer(ChartEntry):
    """A diagnosis of head-and-neck cancer. `code` says in words which code showed it."""

    site: Site
    code: str
    treated: bool = False
    """The cancer is in remission, resolved or recurrent."""
    recurrent: bool = False
    is_buccal: bool | None = None
    """None where the code does not say which part of the mouth."""
    subsite: str = ""
    side: str = ""


@dataclass(frozen=True, kw_only=True)
class Order(ChartEntry):
    """The order (a FHIR ServiceRequest) for the study that is being assessed."""

    cancers: tuple[Cancer, ...] = ()
    is_follow_up: bool = False
    reasons: tuple[str, ...] = ()
    """Its coded reasons, in words that identify nobody."""


@dataclass(frozen=True, kw_only=True)
class DocumentedStage(ChartEntry):
    """A T, N or M category, or a stage group, that a clinician recorded."""

    part: StagePart
    value: str
    pathologic: bool = False
    ajcc_edition: int | None = None
    after_treatment: bool = False
    from_note: bool = False
    """It was read from prose, so no estimate or label rests on it."""
    is_synoptic: bool = False
    """It was read from a synoptic line of a final pathology report, and counts as coded."""
    quotation: str = ""
    """The note's sentence. It is for people who may read the note, and never for a report."""

    @property
    def is_m1(self) -> bool:
        return self.value.startswith("M1")


@dataclass(frozen=True, kw_only=True)
class Measurement(ChartEntry):
    """A pathology result, or a fact about the patient such as smoking."""

    measure: Measure
    value: str | float
    is_p16: bool = False
    """Staging uses p16, so a p16 result outranks a test for the virus."""
    is_synoptic: bool = False


@dataclass(frozen=True, kw_only=True)
class RecordedAnswer(ChartEntry):
    """A clinician's answer to a question that a model predicts. It is a label, never an input."""

    answer: ChartField
    spellings: tuple[str, ...]
    """Each way in which the answer is written, the most reliable first."""
    is_synoptic: bool = False


@dataclass(frozen=True, kw_only=True)
class KnownFact(ChartEntry):
    """What a text or a coded entry says about one fact. `TextFact` explains the shared fields."""

    name: FactName
    value: str | float | None
    from_text: bool = False
    from_pathology: bool = False
    """The text is a pathology report, and not a note that may only repeat one."""
    is_resection: bool = False
    is_synoptic: bool = False
    quotation: str = ""
    pathologic: bool = False
    after_treatment: bool = False
    ajcc_edition: int | None = None
    is_p16: bool = False
    detail: str = ""
    disagreeing: tuple["KnownFact", ...] = ()
    """The entries that contradict one another. The fact then has no value."""

    @property
    def is_preliminary(self) -> bool:
        return self.firmness < 0


@dataclass(frozen=True, kw_only=True)
class Treatment(ChartEntry):
    """A procedure or a medication that treated the head-and-neck cancer."""

    therapy: Therapy
    operations: tuple[str, ...] = ()
    """Such as "total laryngectomy". These are Hyoid's own words, and not the entry's."""


@dataclass(frozen=True, kw_only=True)
class Statement(ChartEntry):
    """An entry says that, by its date, the patient had been treated or had distant spread."""

    fact: Fact
    value: str
    """For treatment, a therapy or RECURRENCE. For spread, METASTASIS or a stage group."""
    told_by: str
    """The kind of entry, as in "a note"."""
    is_certain: bool = True
    is_neoadjuvant: bool = False
    quotation: str = ""

    @property
    def wording(self) -> str:
        return f"{self.told_by} {'indicates' if self.is_certain else 'may indicate'} {self.value}"


@dataclass(frozen=True, kw_only=True)
class Doubt(ChartEntry):
    """An entry that could affect these facts, but was not understood or was set aside."""

    facts: tuple[Fact, ...]
    wording: str
    """As in "a procedure was not understood". It identifies nobody."""
    section: ChartSection
    codes: tuple[str, ...] = ()
    """The entry's codes, each as system|code, so that an administrator can map them."""


@dataclass(frozen=True, kw_only=True)
class Note(ChartEntry):
    """The text of a clinical note or a report. `happened_at` is a report's specimen or exam."""

    text: str
    may_be_a_report: bool = True
    """False if it is filed as another kind of note, which may have a report pasted into it."""


@dataclass(frozen=True)
class Chart:
    """A patient's chart. Stages, tumour results and treatments are of the head and neck only."""

    status: ChartStatus
    detail: str = ""
    """The reason for the status, in words that identify nobody."""
    patient_key: str = ""
    """The same for every ID under which the EHR knows this patient."""
    birth_date: date | None = None
    sex: str | None = None
    has_died: bool = False
    order: Order | None = None
    cancers: tuple[Cancer, ...] = ()
    has_another_cancer: bool = False
    statements: tuple[Statement, ...] = ()
    """Statements of spread may be about any of the patient's cancers."""
    doubts: tuple[Doubt, ...] = ()
    has_stage_set_aside: bool = False
    """A stage was ignored because it may be another cancer's."""
    has_text_set_aside: bool = False
    """A text gave no facts because it names another site than the coded one."""
    stages: tuple[DocumentedStage, ...] = ()
    results: tuple[Measurement, ...] = ()
    answers: tuple[RecordedAnswer, ...] = ()
    treatments: tuple[Treatment, ...] = ()
    notes: tuple[Note, ...] = ()
    noted: tuple[KnownFact, ...] = ()
    """What each text says. `known_facts` weighs these against one another."""
    disputed: tuple[KnownFact, ...] = ()
    """Contradicted synoptic or confirmed values. No estimate or label may need their facts."""
    sections: Mapping[ChartSection, SectionReading] = field(default_factory=dict)
    faults: Mapping[ChartSection, str] = field(default_factory=dict)
    """Why a section's search failed, in words that identify nobody."""
    withheld: tuple[str, ...] = ()
    """The kinds of entry that the EHR does not offer, or says that it withholds."""
    damaged_entry: Doubt | None = None
    """The first diagnosis, stage, result or procedure that could not be read."""
    is_in_outage: bool = False
    """Part of the chart could not be read, for a reason that is probably temporary."""

    @property
    def is_unread(self) -> bool:
        """The EHR did not give the whole chart, but it may do so later."""
        return self.status == ChartStatus.UNAVAILABLE or self.is_in_outage

    def as_of(self, moment: datetime | None) -> Self:
        """The chart with only the entries known to have been there at that moment."""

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
            noted=tuple(filter(known, self.noted)),
            disputed=tuple(filter(known, self.disputed)),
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
        """The latest coded or synoptic value of each part, either clinical or pathologic."""
        coded = (s for s in self.stages if s.pathologic == pathologic and not s.from_note)
        return {stage.part: stage for stage in sorted(coded, key=stage_precedence)}

    def latest(self, measure: Measure) -> Measurement | None:
        theirs = (result for result in self.results if result.measure == measure)
        return max(theirs, key=_result_precedence, default=None)

    @property
    def has_several_sites(self) -> bool:
        return len({each.site for each in self.cancers} - {Site.OTHER}) > 1

    @property
    def has_damaged_entry(self) -> bool:
        return self.damaged_entry is not None

    @property
    def diagnosed_at(self) -> datetime | None:
        days = (day for each in self.cancers for day in (each.happened_at, each.available_at))
        return min(filter(None, days), default=None)

    @property
    def gaps(self) -> dict[ChartSection, SectionReading]:
        """The sections that were not fully read, so that finding nothing there proves nothing."""
        faults = (SectionReading.FAILED, SectionReading.NOT_AUTHORISED)
        return {
            name: reading
            for name, reading in self.sections.items()
            if reading in faults
            or (reading == SectionReading.NOT_OFFERED and name in OF_TREATMENTS)
        }

    def gap_about(self, fact: Fact) -> str:
        """Names in words an incomplete section that bears on this fact. Empty if there is none."""
        unread = [name for name in SECTIONS_THAT_TELL[fact] if name in self.gaps]
        return f"the {unread[0]} could not all be read" if unread else ""

    @property
    def has_unread_treatments(self) -> bool:
        return bool(self.gaps.keys() & set(OF_TREATMENTS))


def day_of(moment: datetime | None) -> date:
    """The local day. An entry with no date sorts first."""
    return moment.astimezone().date() if moment else date.min


def precedence(item: ChartEntry) -> tuple[date, date, int]:
    """A sort key: the date of the event, then the date of entry, then the firmness."""
    return day_of(item.dated), day_of(item.available_at), item.firmness


def stage_precedence(stage: DocumentedStage) -> tuple[object, ...]:
    """Like `precedence`, and the more advanced stage wins a tie."""
    return precedence(stage), not stage.value.endswith(("X", "is")), stage.value


def _result_precedence(result: Measurement) -> tuple[object, ...]:
    """The worse result wins a tie, for example between specimens from one operation."""
    value = result.value
    rank = list(SPELLINGS[result.measure]).index(value) if isinstance(value, str) else value
    return result.is_p16, precedence(result), rank
