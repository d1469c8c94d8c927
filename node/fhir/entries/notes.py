"""Fetches a patient's notes and reports, and gets their text."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from handlers.clinical import terms
from handlers.clinical.chart import ChartSection, Note, SectionReading
from handlers.clinical.text.sentences import is_english
from node.fhir.entries.attachments import MEDIA_TYPES, media_type, text_of
from node.fhir.entries.cancers import Diagnoses
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.own_results import without_own_sentences
from node.fhir.resources import NO_RESULT, began, latest_moment, wording
from node.fhir.source import NotAuthorisedError, suppress_unless_outage

DOCUMENT_FIELDS = {"status", "docStatus", "subject", "date", "content", "type", "description"}
REPORT_FIELDS = {
    *("status", "code", "subject", "issued", "effectiveDateTime", "effectivePeriod"),
    *("conclusion", "conclusionCode", "presentedForm"),
}
MOST_NOTES, MOST_CHARACTERS = 2000, 200_000
FIRMNESS = {"final": 0, "amended": 1, "corrected": 1, "appended": 1}
"""Any other status is not final. A document need not have one."""

_NOT_CLINICAL = terms.pattern(
    r"insurance|\bID\b|identification|licen[cs]e|passport|privacy|HIPAA|billing|invoice|financial",
    r"registration|authori[sz]ation|advance directive|power of attorney|living will|consent",
    r"\bphoto(?:graph)?s?\b",
    r"\bE[CK]G\b|electrocardio|audiogra|spirometr|blood count|metabolic panel|lipid|urinalysis",
)
_NOT_A_REPORT = terms.pattern(
    r"progress|consult|\bclinic\b|office|visit|discharge|tumou?r board|\bMDT\b|letter|referral",
    r"operative|operation|H&P|history and physical|nurs|follow[- ]?up|oncology",
)


@dataclass(frozen=True)
class _Listed:
    name: str
    available_at: datetime | None
    attachments: list[Any]
    title: str
    firmness: int
    conclusion: str = ""
    happened_at: datetime | None = None


def notes_in(resources: ChartResources, diagnoses: Diagnoses) -> list[Note]:
    """The notes, newest first. A report that is also filed as a document counts once."""
    section, notes = ChartSection.NOTES, dict[object, Note]()
    for number, each in enumerate(sorted(_listed(resources), key=_newest_first)):
        written = each.available_at
        text, is_whole = _text(resources, each) if number < MOST_NOTES else ("", False)
        text, quoted = without_own_sentences(text)
        if text.strip():
            note = _note(each, text[:MOST_CHARACTERS])
            same = note.text, written and written.date()
            notes[same] = _merged(note, notes.get(same, note))
        if _is_paperwork(each.title) or diagnoses.is_before(written):
            continue
        if not is_whole or len(text) > MOST_CHARACTERS:
            resources.note(section, SectionReading.FAILED)
            resources.doubt(section, each.name, "could not be read in full", available_at=written)
        elif not is_english(text):
            resources.doubt(section, each.name, "is not in English", available_at=written)
        elif terms.DISTANT.search(quoted):  # a radiologist may have added it to the sentence
            fault = "names distant spread within a sentence of Hyoid's"
            resources.doubt(section, each.name, fault, available_at=written)
    return list(notes.values())


def _note(listed: _Listed, text: str) -> Note:
    is_pathology = "patholog" in listed.title.lower()
    return Note(
        text=text,
        may_be_a_report=is_pathology or not _NOT_A_REPORT.search(listed.title),
        available_at=listed.available_at,
        happened_at=listed.happened_at,
        source=listed.name,
        firmness=listed.firmness,
    )


def _merged(note: Note, copy: Note) -> Note:
    """The document of a report often lacks the report's status and its specimen's date."""
    least, most = sorted((note.firmness, copy.firmness))
    happened_at = note.happened_at or copy.happened_at
    return replace(note, happened_at=happened_at, firmness=least if least < 0 else most)


def _newest_first(note: _Listed) -> float:
    return -note.available_at.timestamp() if note.available_at else 0


def _is_paperwork(title: str) -> bool:
    """A title that names a cancer or its treatment ("chemotherapy consent") is not paperwork."""
    telling = (terms.CANCER, terms.RADIOTHERAPY, terms.CHEMOTHERAPY, terms.CANCER_SURGERY)
    return bool(_NOT_CLINICAL.search(title)) and not any(each.search(title) for each in telling)


def _listed(resources: ChartResources) -> Iterator[_Listed]:
    for entry in resources.available(ChartSection.NOTES, "DocumentReference", DOCUMENT_FIELDS):
        document = entry.resource
        if document.status in ("superseded", *NO_RESULT) or document.docStatus in NO_RESULT:
            continue
        attachments = [content.attachment for content in document.content]
        written = document.date or next((a.creation for a in attachments if a.creation), None)
        titles = (wording(document.type), document.description, *(a.title for a in attachments))
        title = " ".join(filter(None, titles))
        firmness = FIRMNESS.get(document.docStatus or "final", -1)
        yield _Listed(entry.name, latest_moment(written), attachments, title, firmness)
    for entry in resources.available(ChartSection.NOTES, "DiagnosticReport", REPORT_FIELDS):
        report = entry.resource
        if report.status in NO_RESULT:
            continue
        issued, coded = latest_moment(report.issued), report.conclusionCode or []
        resources.reasons += (("a report", entry, each, issued) for each in coded)
        conclusion = "\n".join(filter(None, (report.conclusion, wording(*coded))))
        if report.presentedForm or conclusion:
            forms, title = report.presentedForm or [], wording(report.code)
            firmness, taken = FIRMNESS.get(report.status, -1), began(report, "effective")
            yield _Listed(entry.name, issued, forms, title, firmness, conclusion, taken)


def _text(resources: ChartResources, listed: _Listed) -> tuple[str, bool]:
    """Attachments of different types are forms of one text. Those of one type are its parts."""
    forms = []
    for kind in MEDIA_TYPES:
        if parts := [each for each in listed.attachments if media_type(each.contentType) == kind]:
            texts, are_whole = zip(*(_read(resources, each) for each in parts), strict=True)
            forms.append(("\n".join(filter(None, texts)), all(are_whole)))
            if all(are_whole):
                break
    nothing = "", not listed.attachments
    text, is_whole = max(forms, key=lambda form: (form[1], len(form[0])), default=nothing)
    is_repeated = " ".join(listed.conclusion.split()) in " ".join(text.split())
    return text if is_repeated else f"{text}\n{listed.conclusion}".strip(), is_whole


def _read(resources: ChartResources, attachment: Any) -> tuple[str, bool]:
    if attachment.data is not None or not attachment.url:
        return text_of(bytes(attachment.data or b""), attachment.contentType)
    with suppress_unless_outage():
        try:
            binary = resources.source.read("Binary", str(attachment.url))
            return text_of(base64.b64decode(binary.resource["data"]), attachment.contentType)
        except NotAuthorisedError:
            resources.note(ChartSection.NOTES, SectionReading.NOT_AUTHORISED)
        except (KeyError, TypeError, ValueError):
            pass  # the Binary has no valid data, so the note counts as unread
    return "", False
