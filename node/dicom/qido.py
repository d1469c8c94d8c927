"""Reads all the pages of a QIDO-RS search, so that a part is never mistaken for the whole.

A server may cap a page without saying so (Azure gives 100 matches), or may ignore `offset`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import Dataset

from node.dicom.peer import MOST_MATCHES, SendError
from node.imaging.reading import text

KEYS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientID", "IssuerOfPatientID")
INCOMPLETE = "it gives only a part of its answer to a search: raise its limit on results"
_MORE = re.compile(r"\b299\b.*(additional results|exceeded the maximum)", re.IGNORECASE)


@dataclass(frozen=True)
class QidoPage:
    """One reply to a search, with its Warning header."""

    matches: list[Dataset]
    warning: str = ""

    @property
    def has_more(self) -> bool:
        """Looks for the old or new wording of PS3.18, since other warnings also have code 299."""
        return bool(_MORE.search(self.warning))


Ask = Callable[[dict[str, int]], QidoPage | None]
"""Repeats the search with these paging parameters. It gives None if the server refuses them."""


def all_matches(first: QidoPage, ask: Ask) -> list[Dataset]:
    """Asks for pages until one is empty. Raises SendError if the matches may be incomplete."""
    page, found, seen = first, list(first.matches), _keys(first)
    while page.matches:
        following = ask({"offset": len(found)})
        if following is None and len(found) > len(first.matches):  # past the last page
            break
        if following is None or (keys := _keys(following)) == _keys(first):
            return _in_one_page(first, ask)
        if keys & seen:
            raise SendError("its answer to a search changed between two pages")
        if page.has_more and not keys:
            break
        page, found, seen = following, found + following.matches, seen | keys
        _require_an_end(found)
    if page.has_more:
        raise SendError(INCOMPLETE)
    return found


def _in_one_page(page: QidoPage, ask: Ask) -> list[Dataset]:
    """For a server that ignores `offset`: doubles `limit` until no more matches come."""
    while (larger := ask({"limit": 2 * len(page.matches)})) and _keys(larger) > _keys(page):
        page = larger
        _require_an_end(page.matches)
    if page.has_more:
        raise SendError(INCOMPLETE)
    return page.matches


def _require_an_end(found: list[Dataset]) -> None:
    if len(found) > MOST_MATCHES:
        raise SendError(f"its answer to a search has over {MOST_MATCHES} matches: check its url")


def _keys(page: QidoPage) -> set[tuple[str, ...]]:
    return {tuple(text(match, keyword) for keyword in KEYS) for match in page.matches}
