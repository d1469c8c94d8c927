"""Fetches one patient's resources, and records what could not be read or understood."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from handlers.clinical.chart import SECTIONS_THAT_TELL, ChartSection, Doubt, Fact, SectionReading
from node.fhir.matching import MatchedPatient
from node.fhir.own_results import is_own
from node.fhir.resources import FhirEntry, codes, name_of, target, validated
from node.fhir.source import (
    FhirSource,
    Found,
    NotAuthorisedError,
    NotOfferedError,
    OutageError,
    UnavailableError,
    escaped,
    objects,
)
from node.fhir.terminology.vocabulary import Vocabulary

DECISIVE = (ChartSection.CONDITIONS, ChartSection.OBSERVATIONS, ChartSection.PROCEDURES)
NOT_UNDERSTOOD = "was not understood"
AN_ENTRY_OF = {
    ChartSection.CONDITIONS: "a diagnosis",
    ChartSection.ORDER: "an order",
    ChartSection.OBSERVATIONS: "an observation",
    ChartSection.PROCEDURES: "a procedure",
    ChartSection.MEDICATIONS: "a medication",
    ChartSection.NOTES: "a note",
}


class ChartResources:
    """The searches for one patient's chart, with the gaps and doubts that they have left."""

    def __init__(self, source: FhirSource, patient: MatchedPatient, vocabulary: Vocabulary) -> None:
        self.source, self.patient, self.vocabulary = source, patient, vocabulary
        self.readings: dict[ChartSection, SectionReading] = {}
        self.faults: dict[ChartSection, str] = {}
        self.doubts: list[Doubt] = []
        self.reasons: list[tuple[str, FhirEntry, Any, datetime | None]] = []
        """Reasons and conclusions: the kind of entry, the entry, the concept and its date."""
        self.containers: list[tuple[ChartSection, FhirEntry]] = []
        """Entries that have contained resources, which no search finds."""
        self.withheld: list[str] = []
        self.damaged_entry: Doubt | None = None
        self.is_in_outage = False

    def search(
        self, section: ChartSection, kind: str, filters: dict[str, str] | None = None
    ) -> list[Found]:
        """Searches, and records how the section was read. Raises UnavailableError on failure."""
        found = self.theirs(kind, filters or {}, section)
        self.note(section, SectionReading.READ if found else SectionReading.NO_DATA)
        return found

    def theirs(
        self, kind: str, filters: dict[str, str], section: ChartSection | None = None
    ) -> list[Found]:
        """Searches, and keeps only this patient's resources, without Hyoid's own results."""
        found: list[Found] = []
        for patient_id in self.patient.ids:
            searchset = self.source.search(kind, {"patient": escaped(patient_id), **filters})
            charted = [each for each in searchset.found if not is_own(each.resource)]
            found += filter(self.is_theirs, charted)
            if section:
                self._withhold(searchset.withheld)
                if searchset.is_suppressed:
                    self.note(section, SectionReading.NOT_AUTHORISED)
                for each in filter(_has_no_subject, charted):
                    self.note_damage(section, name_of(each), "names no patient")
        return distinct(found)

    def valid(
        self, section: ChartSection, found: Iterable[Found], fields: set[str]
    ) -> list[FhirEntry]:
        """The resources that pass validation. Each of the others is recorded as damaged."""
        entries = []
        for each in found:
            is_void = each.resource.get("status") == "entered-in-error"
            if entry := validated(each, fields):
                entries.append(entry)
                if entry.contained and not is_void:
                    self.containers.append((section, entry))
            elif not is_void:
                self.note_damage(section, name_of(each), "is not valid FHIR")
        return entries

    def available(self, section: ChartSection, kind: str, fields: set[str]) -> list[FhirEntry]:
        """All valid resources of a kind. A failed search gives none, and leaves a gap."""
        with self.tolerating(section):
            return self.valid(section, self.search(section, kind), fields)
        return []

    @contextmanager
    def tolerating(self, section: ChartSection) -> Iterator[None]:
        """Turns a failed request into a gap in the section. An outage in the notes or observations
        still fails the whole chart, or a model would answer from those that happened to arrive."""
        try:
            yield
        except NotOfferedError as error:
            self._withhold([error.kind])
            self.note(section, SectionReading.NOT_OFFERED)
        except UnavailableError as error:
            if isinstance(error, OutageError):
                if section in (ChartSection.NOTES, ChartSection.OBSERVATIONS):
                    raise
                self.is_in_outage = True
            self.faults[section] = str(error)
            self.note(section, SectionReading.FAILED)
            if isinstance(error, NotAuthorisedError):
                self.note(section, SectionReading.NOT_AUTHORISED)

    def note(self, section: ChartSection, reading: SectionReading) -> None:
        """Records how a section was read. The worst reading so far is kept."""
        so_far = self.readings.get(section, reading)
        self.readings[section] = max(so_far, reading, key=list(SectionReading).index)

    def note_damage(self, section: ChartSection, source: str, fault: str) -> None:
        self.note(section, SectionReading.FAILED)
        if section in AN_ENTRY_OF:
            doubt = self.doubt(section, source, fault)
            if section in DECISIVE and not self.damaged_entry:
                self.damaged_entry = doubt

    def doubt(
        self,
        section: ChartSection,
        source: str,
        fault: str = NOT_UNDERSTOOD,
        about: Fact | None = None,
        available_at: datetime | None = None,
        happened_at: datetime | None = None,
        concept: Any = None,
    ) -> Doubt:
        """Records a doubt about one fact, or else about every fact that the section bears on."""
        facts = tuple(fact for fact, sections in SECTIONS_THAT_TELL.items() if section in sections)
        doubt = Doubt(
            facts=(about,) if about else facts or tuple(Fact),
            wording=f"{AN_ENTRY_OF[section]} {fault}",
            section=section,
            source=source,
            codes=tuple(sorted(f"{system}|{code}" for system, code in codes(concept))),
            available_at=available_at,
            happened_at=happened_at,
        )
        if doubt not in self.doubts:
            self.doubts.append(doubt)
        return doubt

    def is_theirs(self, found: Found) -> bool:
        return any(
            target(subject["reference"]) in self.patient.references
            if subject.get("reference")
            else self.patient.has_identifier(subject.get("identifier"))
            for subject in objects([found.resource.get("subject")])
        )

    def _withhold(self, names: Iterable[str]) -> None:
        self.withheld += [name for name in names if name not in self.withheld]


def distinct(found: Iterable[Found]) -> list[Found]:
    """Removes the copies that two searches return. Copies have equal content, not just IDs."""
    by_name: dict[frozenset[str], list[Found]] = {}
    for each in found:
        if each not in (namesakes := by_name.setdefault(each.references, [])):
            namesakes.append(each)
    return [each for namesakes in by_name.values() for each in namesakes]


def _has_no_subject(found: Found) -> bool:
    subjects = objects([found.resource.get("subject")])
    return not any(each.get("reference") or each.get("identifier") for each in subjects)
