"""The list of studies, its search and its export."""

import math
import secrets
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from models.errors import HyoidError
from node.console.access import for_viewers
from node.console.listing import EXPORT_HEADER, STATES, Listing, export_rows, rows_of
from node.console.visit import Visit, Visitor, csv_response
from node.storage import identities

PAGE_ROWS = 50
MOST_MATCHES = 1000
LONGEST_SEARCH = 200
SEARCHES_KEPT = 20

router = APIRouter(prefix="/studies")


@dataclass(frozen=True, repr=False)
class Search:
    text: str
    matches: list[str]


@dataclass(frozen=True)
class Choice:
    """The URL holds a search's random key. Its text stays in the session."""

    search: str = ""
    state: str = ""
    page: int = 1

    def url(self, path: str = "", **changes: object) -> str:
        query = {"search": self.search, "state": self.state, "page": self.page} | changes
        given = urlencode({name: value for name, value in query.items() if value not in ("", 1)})
        return f"/studies{path}?{given}".removesuffix("?")


Chosen = Annotated[Choice, Depends()]


@router.get("")
def studies(visit: Visit, choice: Chosen) -> Response:
    if choice.search and choice.search not in _searches(visit):
        return visit.redirect("/studies", "That search has ended. Search again.", "warning")
    values = _table(visit, choice)
    visit.audit("studies listed", shown=choice.url())
    return visit.page("studies.html", longest_search=LONGEST_SEARCH, **values)


@router.get("/live")
def live(visit: Visit, choice: Chosen) -> Response:
    values = _table(visit, choice)
    visit.audit_once("studies listed", shown=choice.url())
    return visit.fragment("studies-table.html", **values)


@router.post("/search")
@for_viewers
def search(visit: Visit, text: Annotated[str, Form()] = "") -> Response:
    if not (text := text.strip()):
        return visit.redirect("/studies")
    if len(text) > LONGEST_SEARCH:
        raise HyoidError(f"A search may have {LONGEST_SEARCH} characters at most.")
    is_incomplete = identities.read_some(visit.store)
    matches, key = identities.matching(visit.store, text), secrets.token_hex(4)
    visit.audit("searched", text=text, search=key, found=len(matches))
    if len(matches) > MOST_MATCHES:
        raise HyoidError(f"Over {MOST_MATCHES:,} studies match. Give more of the name.")
    kept = list(_searches(visit).items())[1 - SEARCHES_KEPT :]
    visit.session.kept["searches"] = dict([*kept, (key, Search(text, matches))])
    caution = "Older studies are still being indexed, so some may be missing." * is_incomplete
    return visit.redirect(Choice(key).url(), caution, "warning")


@router.get("/export")
def export(visit: Visit, choice: Chosen) -> Response:
    study_uids = _listing(visit, choice).study_uids()
    visit.audit("studies exported", shown=choice.url(page=1), studies=len(study_uids))
    name = f"hyoid-studies-{date.today()}.csv"
    return csv_response(name, EXPORT_HEADER, export_rows(visit.store, study_uids))


def _searches(visit: Visitor) -> dict[str, Search]:
    return dict(visit.session.kept.get("searches", {}))


def _listing(visit: Visitor, choice: Choice) -> Listing:
    if choice.state and choice.state not in STATES:
        raise HyoidError(f"A study's state is one of: {', '.join(STATES)}.")
    searched = _searches(visit).get(choice.search)
    if choice.search and searched is None:
        raise HTTPException(404, "That search has ended. Search again.")
    return Listing(visit.store, searched.matches if searched else None, choice.state)


def _table(visit: Visitor, choice: Choice) -> dict[str, Any]:
    listing = _listing(visit, choice)
    counts = listing.counts()
    total = counts.get(choice.state, 0) if choice.state else sum(counts.values())
    pages = max(1, math.ceil(total / PAGE_ROWS))
    page = min(max(choice.page, 1), pages)
    first = (page - 1) * PAGE_ROWS
    return {
        "choice": choice,
        "search": _searches(visit).get(choice.search),
        "states": STATES,
        "counts": counts,
        "rows": rows_of(visit.store, listing.study_uids(first, PAGE_ROWS)),
        **{"first": first, "total": total, "page": page, "pages": pages},
    }
