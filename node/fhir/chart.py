"""One patient's entries, section by section, with how well each section could be read."""

from collections.abc import Iterator
from contextlib import contextmanager

from handlers.contract.record import Reading, Section
from node.fhir.matching import Patient
from node.fhir.resources import Entry, target, validated
from node.fhir.source import (
    Found,
    NotAuthorisedError,
    OutageError,
    Source,
    UnavailableError,
    escaped,
    objects,
)

DECISIVE = (Section.CONDITIONS, Section.OBSERVATIONS, Section.PROCEDURES)


class Chart:
    def __init__(self, source: Source, patient: Patient) -> None:
        self.source, self._patient = source, patient
        self.readings: dict[Section, Reading] = {}
        self.is_in_outage = self.has_damaged_entry = False

    def entries(
        self, section: Section, kind: str, fields: set[str], filters: dict[str, str] | None = None
    ) -> list[Entry]:
        found, is_suppressed = self.theirs(kind, filters or {})
        entries = list(filter(None, (validated(each, fields) for each in found)))
        self.note(section, Reading.READ if entries else Reading.NO_DATA)
        if is_suppressed:
            self.note(section, Reading.NOT_AUTHORISED)
        if len(entries) < len(found):
            self.note_damage(section)
        return entries

    def theirs(self, kind: str, filters: dict[str, str]) -> tuple[list[Found], bool]:
        """Only those about this patient, whatever the server sent; and whether it kept any back."""
        searchsets = [
            self.source.search(kind, {"patient": escaped(patient_id), **filters})
            for patient_id in self._patient.ids
        ]
        found = {
            (e.references, str(e.resource)): e
            for s in searchsets
            for e in s.found
            if self._is_theirs(e)
        }
        return list(found.values()), any(each.is_suppressed for each in searchsets)

    def available(
        self, section: Section, kind: str, fields: set[str], filters: dict[str, str] | None = None
    ) -> list[Entry]:
        with self.tolerating(section):
            return self.entries(section, kind, fields, filters)
        return []

    @contextmanager
    def tolerating(self, section: Section) -> Iterator[None]:
        """A fault leaves a gap in the section. An outage in the notes fails the whole record:
        a model would answer from those that happened to come."""
        try:
            yield
        except UnavailableError as error:
            if isinstance(error, OutageError):
                if section in (Section.NOTES, Section.OBSERVATIONS):
                    raise
                self.is_in_outage = True
            is_refusal = isinstance(error, NotAuthorisedError)
            self.note(section, Reading.NOT_AUTHORISED if is_refusal else Reading.FAILED)

    def note(self, section: Section, reading: Reading) -> None:
        so_far = self.readings.get(section, reading)
        self.readings[section] = max(so_far, reading, key=list(Reading).index)

    def note_damage(self, section: Section) -> None:
        self.note(section, Reading.FAILED)
        self.has_damaged_entry |= section in DECISIVE

    def _is_theirs(self, found: Found) -> bool:
        subjects = objects([found.resource.get("subject")])
        return any(target(each.get("reference")) in self._patient.references for each in subjects)
