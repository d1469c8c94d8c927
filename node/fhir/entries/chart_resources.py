"""One patient's entries, section by section, with what could not be read or understood."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from handlers.clinical.chart import SECTIONS_THAT_TELL, ChartSection, Doubt, Fact, SectionReading
from node.fhir.matching import MatchedPatient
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
    def __init__(self, source: FhirSource, patient: MatchedPatient) -> None:
        self.source, self.patient = source, patient
        self.readings: dict[ChartSection, SectionReading] = {}
        self.faults: dict[ChartSection, str] = {}
        self.doubts: list[Doubt] = []
        self.reasons: list[tuple[str, FhirEntry, Any, datetime | None]] = []
        """Coded findings outside the diagnoses: the kind of entry, it, the concept and its date."""
        self.containers: list[tuple[ChartSection, FhirEntry]] = []
        """Entries with other resources inside them, which no search finds."""
        self.withheld: list[str] = []
        self.damaged_entry: Doubt | None = None
        self.is_in_outage = False

    def search(
        self, section: ChartSection, kind: str, filters: dict[str, str] | None = None
    ) -> list[Found]:
        """Notes how the section was read. Raises UnavailableError if the search failed."""
        found = self.theirs(kind, filters or {}, section)
        self.note(section, SectionReading.READ if found else SectionReading.NO_DATA)
        return found

    def theirs(
        self, kind: str, filters: dict[str, str], section: ChartSection | None = None
    ) -> list[Found]:
        """Only those about this patient, whatever the server sent."""
        found: list[Found] = []
        for patient_id in self.patient.ids:
            searchset = self.source.search(kind, {"patient": escaped(patient_id), **filters})
            found += (each for each in searchset.found if self.is_theirs(each))
            if section:
                self._withhold(searchset.withheld)
                if searchset.is_suppressed:
                    self.note(section, SectionReading.NOT_AUTHORISED)
                for each in filter(_is_nobodys, searchset.found):
                    self.note_damage(section, name_of(each), "names no patient")
        return distinct(found)

    def valid(
        self, section: ChartSection, found: Iterable[Found], fields: set[str]
    ) -> list[FhirEntry]:
        entries = []
        for each in found:
            if entry := validated(each, fields):
                entries.append(entry)
                if entry.contained and each.resource.get("status") != "entered-in-error":
                    self.containers.append((section, entry))
            elif each.resource.get("status") != "entered-in-error":
                self.note_damage(section, name_of(each), "is not valid FHIR")
        return entries

    def available(
        self,
        section: ChartSection,
        kind: str,
        fields: set[str],
        filters: dict[str, str] | None = None,
    ) -> list[FhirEntry]:
        with self.tolerating(section):
            return self.valid(section, self.search(section, kind, filters), fields)
        return []

    @contextmanager
    def tolerating(self, section: ChartSection) -> Iterator[None]:
        """A fault leaves a gap in the section. An outage in the notes fails the whole record:
        a model would answer from those that happened to come."""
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
            is_refusal = isinstance(error, NotAuthorisedError)
            self.note(
                section, SectionReading.NOT_AUTHORISED if is_refusal else SectionReading.FAILED
            )

    def note(self, section: ChartSection, reading: SectionReading) -> None:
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
        """About one fact, or else about each that its section can tell of."""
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
    """Without the copies that two searches bring. An ID alone does not show a copy."""
    by_name: dict[frozenset[str], list[Found]] = {}
    for each in found:
        if each not in (namesakes := by_name.setdefault(each.references, [])):
            namesakes.append(each)
    return [each for namesakes in by_name.values() for each in namesakes]


def _is_nobodys(found: Found) -> bool:
    subjects = objects([found.resource.get("subject")])
    return not any(each.get("reference") or each.get("identifier") for each in subjects)
