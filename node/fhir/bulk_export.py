"""Reads one kind of resource for many patients, with the FHIR Bulk Data export.

Each file is read line by line as it arrives, so nothing goes to disk and its size does not matter.
"""

import json
import logging
import re
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import httpx

from models.errors import HyoidError
from node.base.http import HttpReply
from node.config.fhir import FhirSection, origin_of
from node.fhir.login import Credentials
from node.fhir.source import Json, NotAuthorisedError, OutageError, UnavailableError, objects
from node.fhir.transport import Transport, pause_asked_in

log = logging.getLogger(__name__)

EVERYONE = "Patient"
KICK_OFF = {"Accept": "application/fhir+json", "Prefer": "respond-async"}
STATUS, NDJSON = {"Accept": "application/json"}, {"Accept": "application/fhir+ndjson"}
REDIRECTS, MOST_REDIRECTS = (301, 302, 303, 307, 308), 3
MOST_HOURS, FILE_HOURS = 24, 6
LEAST_PAUSE_SECONDS, LONGEST_OWN_PAUSE_SECONDS = 1, 60
MOST_FAILURES = 5


def export_path(written: str) -> str:
    """`Patient` for all patients, or `Group/ID`. A bare ID is a group's."""
    name = written.strip().strip("/").removesuffix("/$export")
    if name.lower() in ("patient", "all"):
        return EVERYONE
    if not (group := re.fullmatch(r"(?:(?i:group)/)?([A-Za-z0-9_-][A-Za-z0-9._-]*)", name)):
        raise HyoidError("Write --bulk as Group/ID, or as Patient for all of the EHR's patients.")
    return f"Group/{group[1]}"


def export(settings: FhirSection, path: str, kind: str, take: Callable[[Json], None]) -> None:
    """Gives `take` each exported resource. Raises UnavailableError unless it got them all."""
    # Another host is shown neither the token nor the node's certificate.
    anonymous = settings.model_copy(update={"client_certificate": None, "client_key": None})
    with closing(Transport(settings)) as ehr, closing(Transport(anonymous)) as elsewhere:
        _Export(settings, ehr, elsewhere).run(path, kind, take)


class _Export:
    def __init__(self, settings: FhirSection, ehr: Transport, elsewhere: Transport) -> None:
        self._settings, self._ehr, self._elsewhere = settings, ehr, elsewhere
        self._base = httpx.URL(str(settings.base_url).rstrip("/") + "/")
        self._credentials = Credentials(settings.login, self._base, ehr)
        self._ends_at = time.monotonic() + MOST_HOURS * 3600

    def run(self, path: str, kind: str, take: Callable[[Json], None]) -> None:
        url = self._base.join(f"{path}/$export").copy_with(params={"_type": kind})
        reply = _expected(self._patiently(url, KICK_OFF), 202)
        status = _link(url, reply.headers.get("Content-Location"))
        if origin_of(status) != origin_of(self._base):
            raise UnavailableError(f"its status is at {origin_of(status)}, and not at the EHR")
        try:
            self._read_all(self._manifest(status), status, kind, take)
        finally:  # this also cancels an export that was interrupted
            self._delete(status)

    def _manifest(self, status: httpx.URL) -> Json:
        pause: float = LEAST_PAUSE_SECONDS
        log.info("waiting for the EHR to make the export")
        while (reply := self._patiently(status, STATUS)).status == 202:
            self._wait(pause_asked_in(reply.headers, pause))
            pause = min(2 * pause, LONGEST_OWN_PAUSE_SECONDS)
        manifest = _json(_expected(reply, 200).body)
        if not isinstance(manifest.get("output"), list):
            raise UnavailableError("the server sent no list of files")
        if any(each.get("relation") == "next" for each in objects(manifest.get("link"))):
            raise UnavailableError("the server listed only some of the files")
        return manifest

    def _read_all(
        self, manifest: Json, status: httpx.URL, kind: str, take: Callable[[Json], None]
    ) -> None:
        needs_token = manifest.get("requiresAccessToken") in (True, "true")
        for file in objects(manifest.get("error")) + objects(manifest.get("outcome")):
            self._read(_link(status, file.get("url")), needs_token, _require_no_error)
        for file in (each for each in objects(manifest["output"]) if each.get("type") == kind):
            count = self._read(_link(status, file.get("url")), needs_token, take)
            if isinstance(stated := file.get("count"), int) and count < stated:
                raise UnavailableError(f"a file has {count} of its {stated} entries")

    def _read(self, url: httpx.URL, needs_token: bool, take: Callable[[Json], None]) -> int:
        """Returns the number of resources. The token never follows a redirect to another host."""
        if needs_token and origin_of(url) != origin_of(self._base):
            raise UnavailableError(
                f"its files are at {origin_of(url)} and need the EHR's token, which Hyoid gives "
                "only to the EHR"
            )
        lines = _Lines(take, self._settings.max_megabytes << 20)
        for _ in range(MOST_REDIRECTS + 1):
            reply = self._patiently(url, NDJSON, needs_token, lines.feed)
            if reply.status not in REDIRECTS:
                break
            url = _link(url, reply.headers.get("Location"))
        _expected(reply, 200)
        lines.feed(b"\n")
        return lines.count

    def _patiently(
        self,
        url: httpx.URL,
        headers: dict[str, str],
        with_token: bool = True,
        sink: Callable[[bytes], None] | None = None,
    ) -> HttpReply:
        """Waits out a busy server. Only a request for the status is safe to repeat after more."""
        failures = 0
        while True:
            try:
                reply = self._send("GET", url, headers, with_token, sink)
            except OutageError:
                if headers is not STATUS or (failures := failures + 1) == MOST_FAILURES:
                    raise
                self._wait(2**failures)
                continue
            if _is_transient(reply):
                if (failures := failures + 1) == MOST_FAILURES:
                    return reply
            elif reply.status != 429:
                return reply
            self._wait(pause_asked_in(reply.headers, 2 ** (failures + 1)))

    def _send(
        self,
        method: str,
        url: httpx.URL,
        headers: dict[str, str],
        with_token: bool = True,
        sink: Callable[[bytes], None] | None = None,
    ) -> HttpReply:
        seconds = FILE_HOURS * 3600 if sink else None
        if (origin := origin_of(url)) != origin_of(self._base):
            if origin not in self._settings.export_origins:
                raise UnavailableError(
                    f'its files are at {origin}. If you trust that host, add "{origin}" to '
                    "fhir.export_origins"
                )
            return self._elsewhere.send(method, url, headers, seconds, sink)
        login = self._credentials.headers if with_token else dict
        reply = self._ehr.send(method, url, headers | login(), seconds, sink)
        if reply.status == 401 and with_token and self._credentials.renew():
            reply = self._ehr.send(method, url, headers | login(), seconds, sink)
        return reply

    def _wait(self, seconds: float) -> None:
        if time.monotonic() + seconds > self._ends_at:
            raise UnavailableError(f"the server did not finish it within {MOST_HOURS} hours")
        time.sleep(max(seconds, LEAST_PAUSE_SECONDS))

    def _delete(self, status: httpx.URL) -> None:
        with suppress(UnavailableError):
            if self._send("DELETE", status, STATUS).status in (200, 202, 204, 404):
                return
        log.warning("the EHR did not delete the export, and will keep its files until they expire")


class _Lines:
    """Splits NDJSON as it arrives."""

    def __init__(self, take: Callable[[Json], None], longest: int) -> None:
        self._take, self._longest, self._rest, self.count = take, longest, b"", 0

    def feed(self, chunk: bytes) -> None:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        if len(self._rest) > self._longest:
            raise UnavailableError(f"an entry is over {self._longest >> 20} MiB")
        for line in filter(bytes.strip, lines):
            self._take(_json(line))
            self.count += 1


def _json(content: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(content), dict):
            return found
    raise UnavailableError("the server sent something that is not JSON, or was cut short")


def _link(within: httpx.URL, link: Any) -> httpx.URL:
    with suppress(httpx.InvalidURL, ValueError):
        if link and isinstance(link, str):
            return within.join(link).copy_with(userinfo=b"")
    raise UnavailableError("the server sent no link, or one that is not a URL")


def _expected(reply: HttpReply, status: int) -> HttpReply:
    if reply.status in (401, 403):
        raise NotAuthorisedError(f"not authorised, HTTP {reply.status}")
    if reply.status != status:
        raise UnavailableError(f"the server answered HTTP {reply.status}")
    return reply


def _is_transient(reply: HttpReply) -> bool:
    """Any other 5xx means that the export itself has failed."""
    says_so = reply.status >= 500 and b'"transient"' in reply.body
    return says_so or reply.status in (502, 503, 504)


def _require_no_error(outcome: Json) -> None:
    """Part of the patients would be mistaken for all of them."""
    if any(each.get("severity") in ("error", "fatal") for each in objects(outcome.get("issue"))):
        raise UnavailableError("the server says that some entries could not be exported")
