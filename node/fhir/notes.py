"""The text of a clinical note, where it is plain text or HTML."""

import base64
from email.message import EmailMessage
from typing import Any

from bs4 import BeautifulSoup

from handlers.contract.record import Note
from node.fhir.resources import latest_moment
from node.fhir.source import Source

FIELDS = {"status", "docStatus", "subject", "date", "content"}


def note_in(document: Any, source: Source) -> Note | None:
    if document.status != "current" or document.docStatus == "entered-in-error":
        return None
    for content in document.content:
        attachment = content.attachment
        if text := _text_of(attachment, source):
            return Note(text=text, available_at=latest_moment(document.date or attachment.creation))
    return None


def _text_of(attachment: Any, source: Source) -> str:
    kind = EmailMessage()
    try:
        kind["Content-Type"] = attachment.contentType or "application/octet-stream"
        if kind.get_content_type() not in ("text/plain", "text/html"):
            return ""
        data = attachment.data
        if data is None and attachment.url and (binary := source.binary(str(attachment.url))):
            data = base64.b64decode(str(binary.get("data", "")))
        text = (data or b"").decode(kind.get_content_charset("utf-8"), "replace")
    except (ValueError, LookupError):
        return ""
    if kind.get_content_type() == "text/html":
        text = BeautifulSoup(text, "html.parser").get_text(" ")
    return " ".join(text.split())
