"""The list of studies, with its search, filters and export, and the link that a PACS opens."""

import math
import secrets
from dataclasses import asdict, dataclass, fields
from datetime import date
from typing import Annotated, Any, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from models.errors import HyoidError
from node.console.access import for_viewers
from node.console.listing import EXPORT_HEADER, Listing, export_rows, rows_of
from node.console.standing import STATES
from node.console.visit import Visit, Visitor, csv_response
from node.storage import identities

PAGE_ROWS = 50
LONGEST_SEARCH = 200
SEARCHES_KEPT = 20
FIRST_YEAR, LAST_YEAR = 1900, 2200
SEARCH_ENDED = "That search has expired. Search again."
STILL_INDEXING = "Older studies are still being indexed, so some may be missing."
NOT_OF_THAT_PATIENT = (
    "Hyoid has that accession number, but not under that patient ID. It belongs to another "
    "patient, or its images and name have been deleted."
)
NO_SUCH_STUDY = (
    "Hyoid has no study with that accession number. The PACS may not have sent it yet. "
    "An administrator can have a past study assessed with `hyoid fetch`."
)

router = APIRouter()


@dataclass(frozen=True)
class Choice:
    """The list's query string. It holds only a random key of the search, never the text."""

    search: str = ""
    state: str = ""
    by: Literal["received", "scanned"] = "received"
    first: str = ""
    last: str = ""
    order: Literal["newest", "oldest"] = "newest"
    page: int = 1

    def url(self, path: str = "", **changes: object) -> str:
        defaults = {each.name: each.default for each in fields(self)}
        given = {name: e for name, e in (asdict(self) | changes).items() if e != defaults[name]}
        return f"/studies{path}?{urlencode(given)}".removesuffix("?")

    @property
    def period(self) -> tuple[date | None, date | None]:
        first, last = map(_day, (self.first, self.last))
        if first and last and first > last:
            raise HyoidError("The first day is after the last. Choose the earlier day first.")
        return first, last


Chosen = Annotated[Choice, Depends()]


@router.get("/studies")
def studies(visit: Visit, choice: Chosen) -> Response:
    if choice.search and choice.search not in _searches(visit):
        return visit.redirect(choice.url(search="", page=1), SEARCH_ENDED, "warning")
    values = _table(visit, choice)
    visit.audit("studies listed", shown=choice.url())
    visit.session.kept["last list"] = choice.url()
    return visit.page("studies.html", longest_search=LONGEST_SEARCH, **values)


@router.get("/studies/live")
def live(visit: Visit, choice: Chosen) -> Response:
    values = _table(visit, choice)
    visit.audit_once("studies listed", shown=choice.url())
    return visit.fragment("studies-table.html", **values)


@router.post("/studies/search")
@for_viewers
def search(visit: Visit, choice: Chosen, text: Annotated[str, Form()] = "") -> Response:
    """The period stays. The state does not, as it could hide the one study that is wanted."""
    if len(text := text.strip()) > LONGEST_SEARCH:
        raise HyoidError(f"A search may have {LONGEST_SEARCH} characters at most.")
    is_incomplete = bool(text) and identities.read_newest(visit.store)
    found = choice.url(search=_begin_search(visit, text) if text else "", state="", page=1)
    return visit.redirect(found, STILL_INDEXING if is_incomplete else "", "warning")


@router.get("/studies/export")
def export(visit: Visit, choice: Chosen) -> Response:
    study_uids = _listing(visit, choice).study_uids()
    visit.audit("studies exported", shown=choice.url(page=1), studies=len(study_uids))
    name = f"hyoid-studies-{date.today()}.csv"
    return csv_response(name, EXPORT_HEADER, export_rows(visit.store, study_uids))


@router.get("/open")
def open_by_accession(visit: Visit, accession: str = "", patient: str = "") -> Response:
    """For a button in the PACS. Two systems may use one number, so it takes a patient's ID too."""
    if not 0 < len(accession := accession.strip()) <= LONGEST_SEARCH:
        raise HyoidError("The link has no accession number. Write it as /open?accession=NUMBER.")
    is_known = bool(found := identities.with_accession(visit.store, accession, False))
    if patient.strip():
        found = sorted({*found} & {*identities.with_patient_ids(visit.store, [patient])})
    if len(found) == 1:
        return visit.redirect(f"/studies/{found[0]}")
    key = _begin_search(visit, f"{accession} {patient}".strip()[:LONGEST_SEARCH])
    if not found:
        raise HTTPException(404, NOT_OF_THAT_PATIENT if is_known else NO_SUCH_STUDY)
    several = "Several studies have that accession number. Choose one."
    return visit.redirect(Choice(key).url(), several, "warning")


def _day(written: str) -> date | None:
    try:
        day = date.fromisoformat(written) if written else None
    except ValueError:
        raise HyoidError("Write each day with its year first, as 2026-03-01.") from None
    if day and not FIRST_YEAR <= day.year <= LAST_YEAR:
        raise HyoidError(f"Choose a year from {FIRST_YEAR} to {LAST_YEAR}.")
    return day


def _begin_search(visit: Visitor, text: str) -> str:
    key, kept = secrets.token_hex(4), list(_searches(visit).items())[1 - SEARCHES_KEPT :]
    visit.session.kept["searches"] = dict([*kept, (key, text)])
    found = sum(_listing(visit, Choice(key)).counts().values())
    visit.audit("searched", text=text, search=key, found=found)
    return key


def _searches(visit: Visitor) -> dict[str, str]:
    return dict(visit.session.kept.get("searches", {}))


def _listing(visit: Visitor, choice: Choice) -> Listing:
    """The search is made again each time, so that it finds the studies that have come since."""
    if choice.state and choice.state not in STATES:
        raise HyoidError(f"A study's state is one of: {', '.join(STATES)}.")
    text, index = _searches(visit).get(choice.search), visit.console.study_index
    if choice.search and text is None:
        raise HTTPException(404, SEARCH_ENDED)
    matches = index.matching(text) if text else None
    dates = index.study_dates() if choice.by == "scanned" else None
    is_reversed = choice.order == "oldest"
    return Listing(visit.store, matches, choice.state, choice.period, dates, is_reversed)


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
        "rows": rows_of(visit.store, listing.study_uids(first, PAGE_ROWS), with_results=True),
        "retired": visit.retired_versions(),
        **{"first": first, "total": total, "page": page, "pages": pages},
    }
