"""The text of an attachment: plain, HTML, C-CDA, RTF or PDF."""

import io
import warnings
from collections.abc import Callable
from email.message import EmailMessage

from bs4 import BeautifulSoup, UnusualUsageWarning
from pypdf import PdfReader
from striprtf.striprtf import rtf_to_text

MOST_PAGES = 100
LEAST_ON_A_PAGE = 40
"""Characters. A page with a picture and fewer is a scan."""
BLOCKS = ("p", "br", "div", "li", "tr", "h1", "h2", "h3", "h4", "paragraph", "item", "title")

warnings.filterwarnings("ignore", category=UnusualUsageWarning)


class _PartlyReadError(Exception):
    """Its message is the text that could be read."""


def _plain(data: bytes, charset: str) -> str:
    return data.decode(charset, "replace")


def _marked_up(data: bytes, charset: str) -> str:
    """Of a C-CDA document, the narrative alone: its header is names and addresses."""
    soup = BeautifulSoup(_plain(data, charset), "html.parser")
    body = soup.find("structuredbody") or soup
    for coded in body.find_all("entry"):
        coded.extract()
    for block in body.find_all(BLOCKS):
        block.append("\n")
    return body.get_text(" ")


def _rtf(data: bytes, charset: str) -> str:
    return str(rtf_to_text(_plain(data, charset), errors="replace"))


def _pdf(data: bytes, charset: str) -> str:
    pages = PdfReader(io.BytesIO(data)).pages
    texts = [(page.extract_text(), page) for page in pages[:MOST_PAGES]]
    is_scanned = any(len(text) < LEAST_ON_A_PAGE and len(page.images) for text, page in texts)
    text = "\n".join(text for text, _ in texts)
    if is_scanned or len(pages) > MOST_PAGES:
        raise _PartlyReadError(text)
    return text


READERS: dict[str, Callable[[bytes, str], str]] = {
    "text/plain": _plain,
    **dict.fromkeys(("text/html", "application/xhtml+xml"), _marked_up),
    **dict.fromkeys(("text/rtf", "application/rtf"), _rtf),
    "application/pdf": _pdf,
    **dict.fromkeys(("text/xml", "application/xml", "application/hl7-cda+xml"), _marked_up),
}
"""Where a note comes in several forms, in this order."""


def media_type(content_type: str | None) -> str:
    return (content_type or "").partition(";")[0].strip().lower()


def text_of(data: bytes, content_type: str) -> tuple[str, bool]:
    """Its text, and whether that is all of it. A picture of a page has none."""
    is_whole = True
    try:
        header = EmailMessage()
        header["Content-Type"] = content_type
        text = READERS[media_type(content_type)](data, header.get_content_charset("utf-8"))
    except _PartlyReadError as part:
        text, is_whole = str(part), False
    except Exception:  # noqa: BLE001 - these parsers raise all kinds on a damaged file
        text = ""
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    return "\n".join(lines), is_whole and bool(lines)
