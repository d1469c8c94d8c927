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


class Chart:
    def __init__(self, source: Source, patient: Patient) -> None:
        self.source, self._patient = source, patient
        self.readings: dict[Section, Reading] = {}
        self.is_in_outage = False

    def entries(
        self, section: Section, kind: str, fields: set[str], filters: dict[str, str] | None = None
    ) -> list[Entry]:
        """Only those about this patient, whatever the server sent."""
        entries: dict[object, Entry] = {}
        for patient_id in self._patient.ids:
            parameters = {"patient": escaped(patient_id), **(filters or {})}
            searchset = self.source.search(kind, parameters)
            self.note(
                section, Reading.NOT_AUTHORISED if searchset.is_suppressed else Reading.NO_DATA
            )
            for found in filter(self._is_theirs, searchset.found):
                entry = validated(found, fields)
                self.note(section, Reading.READ if entry else Reading.FAILED)
                if entry:
                    entries[entry.references or id(found)] = entry
        return list(entries.values())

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

    def _is_theirs(self, found: Found) -> bool:
        subjects = objects([found.resource.get("subject")])
        return any(target(each.get("reference")) in self._patient.references for each in subjects)
