"""The text of an attachment: plain, HTML, C-CDA, RTF or PDF."""

import io
import warnings
from email.message import EmailMessage

from bs4 import BeautifulSoup, UnusualUsageWarning
from pypdf import PdfReader
from striprtf.striprtf import rtf_to_text

MOST_PAGES = 100
LEAST_ON_A_PAGE = 40
"""A page with a picture and fewer characters than this is taken to be a scan."""
BLOCKS = ("p", "br", "div", "li", "tr", "h1", "h2", "h3", "h4", "paragraph", "item", "title")
PLAIN, PDF = "text/plain", "application/pdf"
HTML = ("text/html", "application/xhtml+xml")
RTF = ("text/rtf", "application/rtf")
XML = ("text/xml", "application/xml", "application/hl7-cda+xml")
MEDIA_TYPES = (PLAIN, *HTML, *RTF, PDF, *XML)
"""The types that can be read, with the preferred form of a note first."""

warnings.filterwarnings("ignore", category=UnusualUsageWarning)


def _marked_up(markup: str) -> str:
    """From a C-CDA document only the narrative is taken: its header holds names and addresses."""
    soup = BeautifulSoup(markup, "html.parser")
    body = soup.find("structuredbody") or soup
    for coded in body.find_all("entry"):
        coded.extract()
    for block in body.find_all(BLOCKS):
        block.append("\n")
    return body.get_text(" ")


def _pdf(data: bytes) -> tuple[str, bool]:
    pages = PdfReader(io.BytesIO(data)).pages
    texts = [(page.extract_text(), page) for page in pages[:MOST_PAGES]]
    is_scanned = any(len(text) < LEAST_ON_A_PAGE and len(page.images) for text, page in texts)
    return "\n".join(text for text, _ in texts), not is_scanned and len(pages) <= MOST_PAGES


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def text_of(data: bytes, content_type: str) -> tuple[str, bool]:
    """The text of one of MEDIA_TYPES, and whether all of it was read. Scans give no text."""
    kind, header = media_type(content_type), EmailMessage()
    try:
        header["Content-Type"] = content_type
        charset = header.get_content_charset("utf-8")
        text, is_whole = _pdf(data) if kind == PDF else (data.decode(charset, "replace"), True)
        if kind in RTF:
            text = str(rtf_to_text(text, errors="replace"))
        elif kind in (*HTML, *XML):
            text = _marked_up(text)
    except Exception:  # noqa: BLE001 - these parsers raise many kinds of error on a damaged file
        return "", False
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    return "\n".join(lines), is_whole and bool(lines)
