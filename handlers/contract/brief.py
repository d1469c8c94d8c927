"""The clinical brief: what a patient's chart says about the cancer. It holds nothing of a CT."""

import datetime
from collections.abc import Iterable
from enum import StrEnum
from typing import ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from handlers.clinical.facts import FactName
from handlers.clinical.sites import Site
from handlers.clinical.spread import Extent
from handlers.clinical.timing import Phase


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Origin(_Frozen):
    """The entry in the chart that something comes from."""

    source: str = ""
    """Such as `DiagnosticReport/7`. An ID may hold the patient's, so no picture shows it."""
    date: datetime.date | None = None
    from_text: bool = False
    is_preliminary: bool = False
    confirmed: bool = False
    """A person confirmed, corrected or entered it. No report says who."""

    @property
    def is_unchecked(self) -> bool:
        return self.from_text and not self.confirmed


class BriefFact(Origin):
    """One fact on which the chart agrees. `TextFact` explains the fields."""

    name: FactName
    value: str | int | float
    pathologic: bool = False
    after_treatment: bool = False
    ajcc_edition: int | None = None
    is_p16: bool = False
    detail: str = ""
    detail_from_text: bool = False
    """The value is coded, and a text adds the detail."""
    may_be_biopsy: bool = False
    """Its pathology report is not known to be of a resection."""
    may_be_estimate: bool = False
    """A note gives it, perhaps from a scan or an examination and not from a specimen."""

    @property
    def is_unchecked(self) -> bool:
        return super().is_unchecked or self.detail_from_text


class Disagreement(_Frozen):
    """A fact that has no value, because these entries contradict one another."""

    name: FactName
    entries: tuple[Origin, ...]


class Quotation(Origin):
    """The words that a fact was read from. A coded entry in a disagreement has none."""

    name: str
    value: str
    words: str = Field(repr=False)


class BriefTreatment(Origin):
    """A treatment, or a recurrence."""

    therapy: str
    is_dated: bool
    """`date` is the day on which it began. Otherwise it is that of an entry that tells of it."""
    dated_to: Literal["day", "month", "year"] = "day"
    operations: tuple[str, ...] = ()


class Grounds(Origin):
    """What `timing_of` or `spread_of` decided, and the entry that it rests on."""

    basis: str


class LookUp(StrEnum):
    """How the search of the PACS for earlier studies ended."""

    ANSWERED = "answered"
    NOT_MADE = "not made"
    FAILED = "failed"
    TIMED_OUT = "timed out"
    PATIENT_NOT_LISTED = "patient not listed"


class EarlierStudy(_Frozen):
    """A CT, MR or PET study that the PACS has of this patient."""

    modality: str
    date: datetime.date


class EarlierImaging(_Frozen):
    """An empty list means that there is none only if the PACS answered, and nothing is unclear."""

    look_up: LookUp = LookUp.NOT_MADE
    studies: tuple[EarlierStudy, ...] = ()
    """Of the neck, newest first."""
    unclear: int = 0
    """Further studies whose region, modality, date or patient could not be confirmed."""


class Brief(_Frozen):
    """A `Value`. Its dump never has the quotations, which are for the console alone."""

    kind: ClassVar[str] = "brief"

    as_of: datetime.date | None
    """The day of the scan, which treatments are counted back from."""
    sites: tuple[Site, ...]
    """All that are stated, by the chart or with the study."""
    facts: tuple[BriefFact, ...]
    disagreements: tuple[Disagreement, ...]
    treatments: tuple[BriefTreatment, ...]
    phase: Phase
    rests_on_silence: bool
    timing: Grounds
    treatment_doubt: Grounds | None = None
    """For a treated patient: an entry that may be of a treatment that is not listed."""
    extent: Extent
    spread: Grounds
    order_reasons: tuple[str, ...]
    cautions: tuple[str, ...]
    """What was not read, or was set aside."""
    earlier_imaging: EarlierImaging
    t_criteria: dict[str, str]
    quotations: tuple[Quotation, ...] = Field(default=(), exclude=True, repr=False)

    def fact(self, name: FactName) -> BriefFact | None:
        return next((each for each in self.facts if each.name == name), None)

    def is_disputed(self, name: FactName) -> bool:
        return any(each.name == name for each in self.disagreements)

    @property
    def site(self) -> Site | None:
        """None unless all that names a site names the same one."""
        is_disputed = self.is_disputed(FactName.SITE)
        return self.sites[0] if len(self.sites) == 1 and not is_disputed else None

    @property
    def subsite(self) -> str:
        return site.detail if self.site and (site := self.fact(FactName.SITE)) else ""

    @property
    def is_empty(self) -> bool:
        """The chart says nothing of the cancer."""
        return not (self.facts or self.disagreements or self.treatments or self.order_reasons)

    @property
    def answer(self) -> str:
        return f"{' or '.join(self.sites)}, {self.label}"

    @property
    def label(self) -> str:
        return self.phase

    @property
    def claim(self) -> list[list[object]]:
        """Each thing that it asserts, without its source. A later brief may add to these."""
        claims: list[list[object]] = []
        for each in self.facts:
            claims.append([each.name, each.value, each.pathologic])
            claims += [[each.name, "detail", each.detail]] if each.detail else []
            claims += [[each.name, "edition", each.ajcc_edition]] if each.ajcc_edition else []
        for given in self.treatments:
            claims.append(["treatment", given.therapy])
            claims += [["treatment", given.therapy, str(given.date)]] if given.is_dated else []
            claims += [["operation", each] for each in given.operations]
        claims += [["phase", self.phase]] if self.phase != Phase.UNKNOWN else []
        claims += [["spread", self.extent]] if self.extent != Extent.UNKNOWN else []
        return claims

    @property
    def gist(self) -> list[object]:
        """What is worth a new report. A note that repeats a fact, or another study, is not."""
        disputed = [each.name for each in self.disagreements]
        doubts = [*self.cautions, self.treatment_doubt is not None]
        return [self.claim, self.sites, disputed, self.order_reasons, doubts]

    @property
    def numbers(self) -> Iterable[float]:
        return ()
