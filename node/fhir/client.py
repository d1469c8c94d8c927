"""A FHIR R4 server. Every request stays under its base URL."""

import json
import ssl
from typing import Any

import httpx

from node.config import FhirSection
from node.fhir.source import Found, Json, UnavailableError, entries_of, objects

MAX_PAGES = 50
MAX_REPLY_BYTES = 32 * 2**20


class NotFoundError(UnavailableError):
    pass


class FhirServer:
    def __init__(self, settings: FhirSection) -> None:
        self._base = httpx.URL(str(settings.base_url).rstrip("/") + "/")
        # A proxy set for reaching the internet must not be handed patients' identifiers.
        self._http = httpx.Client(
            headers={"Accept": "application/fhir+json"},
            timeout=settings.timeout_seconds,
            verify=ssl.create_default_context(),
            trust_env=False,
        )

    def close(self) -> None:
        self._http.close()

    def search(self, kind: str, parameters: dict[str, str]) -> list[Found]:
        found: list[Found] = []
        url: httpx.URL | None = self._base.join(kind).copy_merge_params(parameters)
        for _ in range(MAX_PAGES):
            if url is None:
                raise UnavailableError("the server sent a page link that leads elsewhere")
            page = self._get(url)
            entries = entries_of(page, str(self._base))
            found += [each for each in entries if each.resource.get("resourceType") == kind]
            following = [
                link for link in objects(page.get("link")) if link.get("relation") == "next"
            ]
            if not following:
                return found
            url = self._on_this_server(str(following[0].get("url")))
        raise UnavailableError(f"the server sent more than {MAX_PAGES} pages")

    def binary(self, url: str) -> Json | None:
        try:
            resource = self._get(address) if (address := self._on_this_server(url)) else None
        except NotFoundError:
            return None
        return resource if isinstance(resource, dict) else None

    def _on_this_server(self, link: str) -> httpx.URL | None:
        try:
            url = self._base.join(link)
        except httpx.InvalidURL:
            return None
        same_host = (url.scheme, url.netloc) == (self._base.scheme, self._base.netloc)
        return url if same_host and f"{url.path}/".startswith(self._base.path) else None

    def _get(self, url: httpx.URL) -> Any:
        """Its errors never quote the URL, which holds the patient's identifier."""
        body = bytearray()
        try:
            with self._http.stream("GET", url) as reply:
                if reply.status_code in (401, 403):
                    raise UnavailableError(f"not authorised, HTTP {reply.status_code}")
                if reply.status_code != 200:
                    kind = NotFoundError if reply.status_code in (404, 410) else UnavailableError
                    raise kind(f"the server answered HTTP {reply.status_code}")
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise UnavailableError(f"a reply is over {MAX_REPLY_BYTES >> 20} MiB")
            return json.loads(body)
        except httpx.TimeoutException:
            raise UnavailableError("the server did not answer in time") from None
        except httpx.HTTPError as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            cause = "has a certificate that is not trusted" if untrusted else "cannot be reached"
            raise UnavailableError(f"the server {cause}") from None
        except ValueError:
            raise UnavailableError("the server's reply is not JSON") from None
