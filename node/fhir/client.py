"""A FHIR R4 server. Every request, and so every token, stays under its base URL."""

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
KEPT_BACK = ("suppressed", "forbidden", "security")


class FhirServer:
    def __init__(self, settings: FhirSection) -> None:
        self._settings = settings
        self._base = httpx.URL(str(settings.base_url).rstrip("/") + "/")
        self._transport = Transport(settings)
        self._credentials = Credentials(settings.login, self._base, self._transport)

    def close(self) -> None:
        self._transport.close()

    def search(self, kind: str, parameters: dict[str, str]) -> Searchset:
        """All of its pages, or none: half of a list of treatments would pass for the whole."""
        entries: list[Found] = []
        url, size = self._base.join(kind).copy_merge_params(parameters), 0
        for _ in range(self._settings.max_pages):
            reply = self._get(url)
            if (size := size + len(reply.body)) > self._settings.max_megabytes << 20:
                raise UnavailableError(f"a search gave over {self._settings.max_megabytes} MiB")
            page = reply.json()
            entries += entries_of(page, str(self._base))
            following = [e for e in objects(page.get("link")) if e.get("relation") == "next"]
            if not following:
                return _searchset(kind, entries)
            url = self._on_this_server(str(following[0].get("url")))
        raise UnavailableError(f"the server sent more than {self._settings.max_pages} pages")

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

    def _get(self, url: httpx.URL) -> Reply:
        reply = self._transport.exchange(url, ACCEPT | self._credentials.headers())
        if reply.status == 401 and self._credentials.renew():
            reply = self._transport.exchange(url, ACCEPT | self._credentials.headers())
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
