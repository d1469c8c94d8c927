"""A patient's notes and reports."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handlers.clinical import terms
from handlers.clinical.chart import (
    ChartSection,
    DocumentedStage,
    Note,
    SectionReading,
    Statement,
)
from handlers.clinical.sites import Site
from handlers.clinical.text.reader import TextReading, read_text
from handlers.clinical.text.sentences import is_english
from handlers.clinical.text.tnm import current_stage
from node.fhir.entries.attachments import READERS, media_type, text_of
from node.fhir.entries.cancers import Diagnoses, statement_of
from node.fhir.entries.chart_resources import AN_ENTRY_OF, ChartResources
from node.fhir.resources import NO_RESULT, latest_moment, wording
from node.fhir.source import NotAuthorisedError, UnavailableError, suppress_unless_outage

DOCUMENT_FIELDS = {"status", "docStatus", "subject", "date", "content", "type", "description"}
REPORT_FIELDS = {
    *("status", "code", "subject", "issued"),
    *("conclusion", "conclusionCode", "presentedForm"),
}
MOST_NOTES, MOST_CHARACTERS = 2000, 200_000

_NOT_CLINICAL = terms.pattern(
    r"insurance|\bID\b|identification|licen[cs]e|passport|privacy|HIPAA|billing|invoice|financial",
    r"registration|authori[sz]ation|advance directive|power of attorney|living will|consent",
    r"\bphoto(?:graph)?s?\b",
    r"\bE[CK]G\b|electrocardio|audiogra|spirometr|blood count|metabolic panel|lipid|urinalysis",
)


@dataclass(frozen=True)
class _Listed:
    name: str
    available_at: datetime | None
    attachments: list[Any]
    title: str
    conclusion: str = ""


def notes_in(chart: ChartResources, diagnoses: Diagnoses) -> list[Note]:
    """The newest first. A report that is also filed as a document counts once."""
    listed = sorted(
        _listed(chart), key=lambda e: -e.available_at.timestamp() if e.available_at else 0
    )
    notes = {}
    for number, each in enumerate(listed):
        text, is_whole = _text(chart, each) if number < MOST_NOTES else ("", False)
        if text:
            note = Note(
                text=text[:MOST_CHARACTERS], available_at=each.available_at, source=each.name
            )
            notes[note.text, note.available_at and note.available_at.date()] = note
        if _is_paperwork(each.title) or diagnoses.is_before(each.available_at):
            continue
        if not is_whole or len(text) > MOST_CHARACTERS:
            chart.note(ChartSection.NOTES, SectionReading.FAILED)
            chart.doubt(
                ChartSection.NOTES, each.name, "could not be read whole", None, each.available_at
            )
        elif not is_english(text):
            chart.doubt(ChartSection.NOTES, each.name, "is not in English", None, each.available_at)
    return list(notes.values())


def _is_paperwork(title: str) -> bool:
    """A consent to chemotherapy, or a cancer registration, is not."""
    telling = (terms.CANCER, terms.RADIOTHERAPY, terms.CHEMOTHERAPY, terms.CANCER_SURGERY)
    return bool(_NOT_CLINICAL.search(title)) and not any(each.search(title) for each in telling)


def _listed(chart: ChartResources) -> Iterator[_Listed]:
    for entry in chart.available(ChartSection.NOTES, "DocumentReference", DOCUMENT_FIELDS):
        document = entry.resource
        if (
            document.status not in ("superseded", *NO_RESULT)
            and document.docStatus not in NO_RESULT
        ):
            attachments = [content.attachment for content in document.content]
            written = document.date or next((a.creation for a in attachments if a.creation), None)
            titles = (wording(document.type), document.description, *(a.title for a in attachments))
            title = " ".join(filter(None, titles))
            yield _Listed(entry.name, latest_moment(written), attachments, title)
    for entry in chart.available(ChartSection.NOTES, "DiagnosticReport", REPORT_FIELDS):
        report = entry.resource
        if report.status in NO_RESULT:
            continue
        issued, coded = latest_moment(report.issued), report.conclusionCode or []
        chart.reasons += (("a report", entry, each, issued) for each in coded)
        conclusion = "\n".join(filter(None, (report.conclusion, wording(*coded))))
        if report.presentedForm or conclusion:
            forms, title = report.presentedForm or [], wording(report.code)
            yield _Listed(entry.name, issued, forms, title, conclusion)


def _text(chart: ChartResources, listed: _Listed) -> tuple[str, bool]:
    """Attachments of different types are one text in several forms, and of one type its parts."""
    forms = []
    for kind in READERS:
        if parts := [each for each in listed.attachments if media_type(each.contentType) == kind]:
            texts, are_whole = zip(*(_read(chart, each) for each in parts), strict=True)
            forms.append(("\n".join(filter(None, texts)), all(are_whole)))
            if all(are_whole):
                break
    text, is_whole = max(
        forms, key=lambda e: (e[1], len(e[0])), default=("", not listed.attachments)
    )
    is_repeated = " ".join(listed.conclusion.split()) in " ".join(text.split())
    return text if is_repeated else f"{text}\n{listed.conclusion}".strip(), is_whole


def _read(chart: ChartResources, attachment: Any) -> tuple[str, bool]:
    with suppress_unless_outage():
        try:
            return text_of(_data(chart, attachment), attachment.contentType)
        except NotAuthorisedError:
            chart.note(ChartSection.NOTES, SectionReading.NOT_AUTHORISED)
    return "", False


def _data(chart: ChartResources, attachment: Any) -> bytes:
    if attachment.data is not None or not attachment.url:
        return bytes(attachment.data or b"")
    try:
        return base64.b64decode(chart.source.read("Binary", str(attachment.url)).resource["data"])
    except (KeyError, TypeError, ValueError):
        raise UnavailableError("a Binary holds no data") from None


class ReadNotes:
    """`notes` come newest first."""

    def __init__(self, notes: Sequence[Note], diagnoses: Diagnoses) -> None:
        self._diagnoses = diagnoses
        self._read: list[tuple[Note, TextReading]] = [
            (note, read_text(note.text, note.available_at and note.available_at.date()))
            for note in notes
        ]

    def statements(self) -> Iterator[Statement]:
        told_by = AN_ENTRY_OF[ChartSection.NOTES]
        for note, reading in self._read:
            for mention in dict.fromkeys(reading.mentions):
                if statement := statement_of(
                    mention,
                    told_by,
                    self._diagnoses,
                    source=note.source,
                    available_at=note.available_at,
                ):
                    yield statement

    def stages(self, sites: set[Site]) -> Iterator[DocumentedStage]:
        """From the newest dated note that states one."""
        for note, reading in self._read:
            is_alone = self._diagnoses.is_the_only_cancer_at(note.available_at)
            run = current_stage(reading.runs, sites, not is_alone)
            if run and note.available_at and self._diagnoses.has_one_site:
                for part, value in run.categories.items():
                    yield DocumentedStage(
                        part=part,
                        value=value,
                        pathologic=run.is_pathologic,
                        after_treatment=run.is_after_treatment,
                        from_note=True,
                        quotation=run.span.quotation,
                        available_at=note.available_at,
                        source=note.source,
                    )
                return
