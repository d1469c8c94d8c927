"""A FHIR R4 server. Every request, and so every token, stays under its base URL."""

from collections.abc import Callable

import httpx

from node.fhir.login import Credentials
from node.fhir.settings import FhirSection
from node.fhir.source import (
    Found,
    NotAuthorisedError,
    Searchset,
    UnavailableError,
    entries_of,
    named,
    objects,
)
from node.fhir.transport import Reply, Transport

ACCEPT = {"Accept": "application/fhir+json"}
STRICT = {"Prefer": "handling=strict"}
MOST_PAGES_OF_ALL, MOST_MEGABYTES_OF_ALL = 2000, 256
KEPT_BACK = ("suppressed", "forbidden", "security")


class FhirServer:
    def __init__(self, settings: FhirSection, pace: Callable[[], None] = lambda: None) -> None:
        """`pace` is called before each request, and may hold it back."""
        self._settings, self._pace = settings, pace
        self._base = httpx.URL(str(settings.base_url).rstrip("/") + "/")
        self._transport = Transport(settings)
        self._credentials = Credentials(settings.login, self._base, self._transport)

    def close(self) -> None:
        self._transport.close()

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        """All of its pages, or none: half of a list of treatments would pass for the whole."""
        url = self._base.join(kind).copy_merge_params(parameters)
        return self._pages(
            kind, url, ACCEPT, self._settings.max_pages, self._settings.max_megabytes
        )

    def search_everyone(self, kind: str, parameters: list[tuple[str, str]]) -> Searchset:
        """Across patients. The server is asked to refuse a parameter that it would ignore."""
        url = self._base.join(kind).copy_with(params=tuple(parameters))
        return self._pages(kind, url, ACCEPT | STRICT, MOST_PAGES_OF_ALL, MOST_MEGABYTES_OF_ALL)

    def _pages(
        self, kind: str, url: httpx.URL, headers: dict[str, str], pages: int, megabytes: int
    ) -> Searchset:
        entries: list[Found] = []
        size = 0
        for _ in range(pages):
            reply = self._get(url, headers)
            if (size := size + len(reply.body)) > megabytes << 20:
                raise UnavailableError(f"a search gave over {megabytes} MiB")
            page = reply.json()
            entries += entries_of(page, str(self._base))
            following = [e for e in objects(page.get("link")) if e.get("relation") == "next"]
            if not following:
                return _searchset(kind, entries)
            url = self._on_this_server(str(following[0].get("url")))
        raise UnavailableError(f"the server sent more than {pages} pages")

    def read(self, kind: str, reference: str) -> Found:
        url = self._on_this_server(reference)
        if not url.path.startswith(f"{self._base.path}{kind}/"):
            raise UnavailableError(f"a link that should lead to a {kind} does not")
        resource = self._get(url).json()
        if not isinstance(resource, dict) or resource.get("resourceType") != kind:
            raise UnavailableError(f"what came is not a {kind}")
        return named(resource, str(self._base))

    def _on_this_server(self, link: str) -> httpx.URL:
        try:
            url = self._base.join(link)
        except (httpx.InvalidURL, ValueError):
            raise UnavailableError("the server sent a link that is not a URL") from None
        same_host = (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)
        is_beneath = f"{url.path}/".startswith(self._base.path) and "/.." not in url.path
        if not (same_host and is_beneath):
            raise UnavailableError("the server sent a link that leads elsewhere")
        return url

    def _get(self, url: httpx.URL, headers: dict[str, str] = ACCEPT) -> Reply:
        self._pace()
        reply = self._transport.exchange(url, headers | self._credentials.headers())
        if reply.status == 401 and self._credentials.renew():
            reply = self._transport.exchange(url, headers | self._credentials.headers())
        if reply.status in (401, 403):
            raise NotAuthorisedError(f"not authorised, HTTP {reply.status}")
        if reply.status != 200:
            raise UnavailableError(f"the server answered HTTP {reply.status}")
        return reply


def _searchset(kind: str, entries: list[Found]) -> Searchset:
    outcomes = [e.resource for e in entries if e.resource.get("resourceType") == "OperationOutcome"]
    issues = [issue for outcome in outcomes for issue in objects(outcome.get("issue"))]
    others = [issue for issue in issues if issue.get("code") not in KEPT_BACK]
    if any(issue.get("severity") in ("error", "fatal") for issue in others):
        raise UnavailableError("the server says that the search failed")
    found = [each for each in entries if each.resource.get("resourceType") == kind]
    return Searchset(found, is_suppressed=len(others) < len(issues))
