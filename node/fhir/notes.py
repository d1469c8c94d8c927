"""A patient's notes and reports."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from handlers.contract.record import Note, Reading, Section
from node.fhir.attachments import READERS, media_type, text_of
from node.fhir.chart import Chart
from node.fhir.resources import NO_RESULT, latest_moment
from node.fhir.source import UnavailableError

DOCUMENT_FIELDS = {"status", "docStatus", "subject", "date", "content"}
REPORT_FIELDS = {"status", "code", "subject", "issued", "conclusion", "presentedForm"}
MOST_NOTES, MOST_CHARACTERS = 200, 200_000


@dataclass(frozen=True)
class _Listed:
    name: str
    available_at: datetime | None
    attachments: list[Any]
    conclusion: str = ""


def notes_in(chart: Chart) -> list[Note]:
    """The newest first. A report that is also filed as a document counts once."""
    listed = sorted(
        _listed(chart), key=lambda e: -e.available_at.timestamp() if e.available_at else 0
    )
    notes = {}
    for each in listed[:MOST_NOTES]:
        if text := _text(chart, each.attachments) or each.conclusion:
            note = Note(
                text=text[:MOST_CHARACTERS], available_at=each.available_at, source=each.name
            )
            notes[note.text, note.available_at and note.available_at.date()] = note
    if len(listed) > MOST_NOTES:
        chart.note(Section.NOTES, Reading.FAILED)
    return list(notes.values())


def _listed(chart: Chart) -> Iterator[_Listed]:
    for entry in chart.available(Section.NOTES, "DocumentReference", DOCUMENT_FIELDS):
        document = entry.resource
        if document.status == "current" and document.docStatus not in NO_RESULT:
            attachments = [content.attachment for content in document.content]
            written = document.date or next((a.creation for a in attachments if a.creation), None)
            yield _Listed(entry.name, latest_moment(written), attachments)
    for entry in chart.available(Section.NOTES, "DiagnosticReport", REPORT_FIELDS):
        report = entry.resource
        if report.status not in NO_RESULT and (report.presentedForm or report.conclusion):
            forms, conclusion = report.presentedForm or [], report.conclusion or ""
            yield _Listed(entry.name, latest_moment(report.issued), forms, conclusion)


def _text(chart: Chart, attachments: list[Any]) -> str:
    readable = [a for kind in READERS for a in attachments if media_type(a.contentType) == kind]
    for attachment in readable:
        with chart.tolerating(Section.NOTES):
            if text := text_of(_data(chart, attachment), attachment.contentType):
                return text
    if attachments:
        chart.note(Section.NOTES, Reading.FAILED)
    return ""


def _data(chart: Chart, attachment: Any) -> bytes:
    if attachment.data is not None or not attachment.url:
        return bytes(attachment.data or b"")
    try:
        return base64.b64decode(chart.source.read("Binary", str(attachment.url)).resource["data"])
    except (KeyError, TypeError, ValueError):
        raise UnavailableError("a Binary holds no data") from None
