"""The client of a FHIR R4 server. No request, and so no token, goes outside its base URL."""

import json
import time
from collections.abc import Callable, Iterable

import httpx

from handlers.clinical.terms import pattern
from node.config.fhir import FhirSection
from node.fhir.login import Credentials
from node.fhir.source import (
    Capabilities,
    Found,
    Json,
    NotAuthorisedError,
    NotOfferedError,
    OutageError,
    Searchset,
    UnavailableError,
    entries_of,
    named,
    objects,
)
from node.fhir.transport import FhirReply, Transport

ACCEPT = {"Accept": "application/fhir+json"}
STRICT = ACCEPT | {"Prefer": "handling=strict"}
WRITING = ACCEPT | {"Content-Type": "application/fhir+json", "Prefer": "return=minimal"}
MOST_PAGES_OF_ALL, MOST_MEGABYTES_OF_ALL = 2000, 256
PAGE_SIZE = {"_count": "200"}
BAD_REQUEST, NO_SUCH_KIND = (400, 422), (404, 405, 501)
CAPABILITIES_LAST_SECONDS = 3600
WITHHELD_CODES = ("suppressed", "forbidden", "security")
INCOMPLETE_CODES = ("incomplete", "too-costly", "timeout")

# Epic splits each kind of resource into parts, and names each part that a client may not read.
_PART = pattern(r"not authorized for \w+ - ([\w ,/&()-]{1,60})\.")
_IRRELEVANT_PART = pattern(
    r"SDOH|Nursing Int|Restricting|Genomics|Dental|Infection|Care Plan|Health Concern|Reason For"
    r"|OASIS|HIS$|IRF-PAI|Minimum Data|Handoff|Clinical References|Document Information|Prior Auth"
    r"|Questionnaire|Advance Dir|Template|Generated CDA|Community Resource|Pregnancy|SmartData"
    r"|DICOM Image|Assessments|Periodontal|Phenotype|Obstetric|Labor and|Newborn|Vital Signs"
    r"|Activities of|Lines, Drains|LDAs|Family Situation|Core Characteristics"
)
_EXTERNAL_PART = pattern(r"External|Outside Record|Patient-Reported")


class WriteRefusedError(UnavailableError):
    """The server said that it did not carry out a transaction."""


class FhirServer:
    """The EHR as a `FhirSource`. `pace` is called before each request, and may delay it."""

    def __init__(
        self,
        settings: FhirSection,
        pace: Callable[[], None] = lambda: None,
        more_kinds: Iterable[str] = (),
        written_kinds: Iterable[str] = (),
    ) -> None:
        """The login also asks to read `more_kinds` of resource, and to write `written_kinds`."""
        self._settings, self._pace = settings, pace
        self._base = httpx.URL(str(settings.base_url).rstrip("/") + "/")
        self._transport = Transport(settings)
        self._credentials = Credentials(
            settings.login, self._base, self._transport, more_kinds, written_kinds
        )
        self._capabilities: Capabilities | None = None
        self._capabilities_until = 0.0
        self._refusing_count = {"Patient"}  # kinds searched without _count

    @property
    def timed_out_at(self) -> float:
        """When a request last timed out, by the monotonic clock."""
        return self._transport.timed_out_at

    def close(self) -> None:
        self._transport.close()

    def capabilities(self) -> Capabilities | None:
        """What the server can search, cached for an hour. None if it publishes no statement."""
        if time.monotonic() >= self._capabilities_until:
            try:
                self._capabilities = Capabilities.of(self._get(self._base.join("metadata")).json())
            except OutageError:
                return self._capabilities  # keep the last statement; the next search asks again
            except UnavailableError:
                self._capabilities = None
            self._capabilities_until = time.monotonic() + CAPABILITIES_LAST_SECONDS
        return self._capabilities

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        """Reads every page or fails, because part of a list would be mistaken for all of it."""
        # A server that ignored this parameter would send every patient that it has.
        if "link" in parameters:
            known = self.capabilities()
            if not (known and known.offers(kind, "link")):
                raise NotOfferedError(f"{kind}?link")
        first = self._first_page(kind, self._base.join(kind).copy_merge_params(parameters))
        limits = self._settings
        return self._pages(kind, first, ACCEPT, limits.max_pages, limits.max_megabytes)

    def search_everyone(
        self, kind: str, parameters: list[tuple[str, str]], pages: int = MOST_PAGES_OF_ALL
    ) -> Searchset:
        """Searches across patients. The server is asked to refuse unknown parameters."""
        first = self._get(self._base.join(kind).copy_with(params=tuple(parameters)), STRICT)
        return self._pages(kind, first, STRICT, pages, MOST_MEGABYTES_OF_ALL)

    def _first_page(self, kind: str, url: httpx.URL) -> FhirReply:
        """Asks for large pages, unless the server has refused that for this kind."""
        is_counted = kind not in self._refusing_count
        reply = self._exchange(url.copy_merge_params(PAGE_SIZE) if is_counted else url, ACCEPT)
        if reply.status in BAD_REQUEST and is_counted:
            reply = self._exchange(url, ACCEPT)
            if reply.status == 200:
                self._refusing_count.add(kind)
        if reply.status not in (200, 401) and kind != "Patient":
            known = self.capabilities()
            is_offered = known.offers(kind) if known else reply.status not in NO_SUCH_KIND
            if not is_offered:
                raise NotOfferedError(kind)
        return _accepted(reply)

    def _pages(
        self, kind: str, reply: FhirReply, headers: dict[str, str], pages: int, megabytes: int
    ) -> Searchset:
        entries: list[Found] = []
        size = total = 0
        for number in range(1, pages + 1):
            if (size := size + len(reply.body)) > megabytes << 20:
                raise UnavailableError(f"a search gave over {megabytes} MiB")
            page = reply.json()
            entries += entries_of(page, str(self._base))
            total = max(total, page["total"]) if isinstance(page.get("total"), int) else total
            following = [e for e in objects(page.get("link")) if e.get("relation") == "next"]
            if not following:
                if total > len(entries):
                    raise UnavailableError(f"the server sent {len(entries)} of {total} entries")
                return _searchset(kind, entries)
            if number < pages:
                reply = self._get(self._on_this_server(str(following[0].get("url"))), headers)
        raise UnavailableError(f"the server sent more than {pages} pages")

    def read(self, kind: str, reference: str) -> Found:
        url = self._on_this_server(reference)
        if not url.path.startswith(f"{self._base.path}{kind}/"):
            raise UnavailableError(f"a link to a {kind} leads to something else")
        resource = self._get(url).json()
        if not isinstance(resource, dict) or resource.get("resourceType") != kind:
            raise UnavailableError(f"the server's reply is not a {kind}")
        return named(resource, str(self._base))

    def transact(self, entries: list[Json]) -> None:
        """Makes all the changes or none. Raises WriteRefusedError if it is sure that none was."""
        if not entries:
            return
        bundle = {"resourceType": "Bundle", "type": "transaction", "entry": entries}
        base = httpx.URL(str(self._base).rstrip("/"))
        reply = self._exchange(base, WRITING, json.dumps(bundle).encode())
        if 400 <= reply.status < 500 or reply.status == 501:
            raise WriteRefusedError(f"it refused the transaction, HTTP {reply.status}: see its log")
        answer = _accepted(reply).json()
        answered = objects(answer.get("entry")) if isinstance(answer, dict) else []
        statuses = [str(e.get("status")) for e in objects([a.get("response") for a in answered])]
        if len(statuses) != len(entries) or not all(each.startswith("2") for each in statuses):
            raise UnavailableError("it did not confirm every part of the transaction: see its log")

    def _on_this_server(self, link: str) -> httpx.URL:
        try:
            url = self._base.join(link)
        except (httpx.InvalidURL, ValueError):
            raise UnavailableError("the server sent a link that is not a URL") from None
        same_host = (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)
        is_beneath = f"{url.path}/".startswith(self._base.path) and "/.." not in url.path
        if not (same_host and is_beneath):
            raise UnavailableError("the server sent a link that leads outside fhir.base_url")
        return url

    def _get(self, url: httpx.URL, headers: dict[str, str] = ACCEPT) -> FhirReply:
        return _accepted(self._exchange(url, headers))

    def _exchange(
        self, url: httpx.URL, headers: dict[str, str], body: bytes | None = None
    ) -> FhirReply:
        self._pace()
        reply = self._transport.exchange(url, headers | self._credentials.headers(), body=body)
        if reply.status == 401 and self._credentials.renew():
            reply = self._transport.exchange(url, headers | self._credentials.headers(), body=body)
        return reply


def _accepted(reply: FhirReply) -> FhirReply:
    if reply.status in (401, 403):
        raise NotAuthorisedError(f"not authorised, HTTP {reply.status}")
    if reply.status != 200:
        raise UnavailableError(f"the server answered HTTP {reply.status}")
    return reply


def _searchset(kind: str, entries: list[Found]) -> Searchset:
    """Applies the OperationOutcomes among a search's entries, which say what was left out."""
    outcomes = [e.resource for e in entries if e.resource.get("resourceType") == "OperationOutcome"]
    is_suppressed, withheld = False, []
    for issue in (issue for outcome in outcomes for issue in objects(outcome.get("issue"))):
        if issue.get("code") in WITHHELD_CODES:
            part = _PART.search(str(issue.get("diagnostics")))
            if not (part and _IRRELEVANT_PART.match(part[1])):
                is_suppressed |= not (part and _EXTERNAL_PART.match(part[1]))
                withheld += [f"{kind} - {part[1]}"] if part else []
        elif issue.get("severity") in ("error", "fatal"):
            raise UnavailableError("the server says that the search failed")
        elif issue.get("code") in INCOMPLETE_CODES:
            raise UnavailableError("the server says that the search is not complete")
    found = [each for each in entries if each.resource.get("resourceType") == kind]
    return Searchset(found, is_suppressed, tuple(dict.fromkeys(withheld)))
