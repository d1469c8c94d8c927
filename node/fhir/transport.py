"""Sends requests to the FHIR server, and pauses when the server asks for that."""

import json
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from node.base.http import HttpClient, HttpFailure, HttpReply, TlsFileError, seconds_left
from node.config.fhir import FhirSection
from node.fhir.source import OutageError, UnavailableError

TRIES = 3
LONGEST_SLEEP_SECONDS, LONGEST_PAUSE_SECONDS = 10, 3600
TIMEOUTS_A_REPLY = 6
"""A whole request, with its headers and body, may take this many times `timeout_seconds`."""


@dataclass(frozen=True)
class FhirReply:
    """The status and the body of the server's reply."""

    status: int
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise UnavailableError("the server's reply is not JSON") from None


class Transport:
    """The connection to one FHIR server. Its error messages appear in a study's report."""

    def __init__(self, settings: FhirSection) -> None:
        self._settings = settings
        self._not_before = 0.0
        self.timed_out_at = -math.inf
        tls_files = [settings.ca_file], settings.client_certificate, settings.client_key
        try:
            self._http = HttpClient(self._error_for, *tls_files, timeout=settings.timeout_seconds)
        except TlsFileError as error:
            key = "ca_file" if error.is_ca_file else "client_certificate and its client_key"
            raise UnavailableError(f"fhir.{key} cannot be used: {error}") from error

    def close(self) -> None:
        self._http.close()

    def exchange(
        self,
        url: httpx.URL,
        headers: dict[str, str],
        form: dict[str, str] | None = None,
        body: bytes | None = None,
    ) -> FhirReply:
        """Sends a GET, or posts `form` or `body`. A busy or broken server is an OutageError."""
        for _ in range(TRIES):
            pause = self._not_before - time.monotonic()
            if pause > 0 and pause > min(LONGEST_SLEEP_SECONDS, seconds_left()):
                break
            time.sleep(max(pause, 0))
            reply = self.send("POST" if form or body else "GET", url, headers, form=form, body=body)
            if reply.status == 429 or (reply.status == 503 and reply.headers.get("Retry-After")):
                self._not_before = time.monotonic() + pause_asked_in(reply.headers)
            elif reply.status == 408 or (reply.status >= 500 and reply.status != 501):
                raise OutageError(f"the server answered HTTP {reply.status}")
            else:
                return FhirReply(reply.status, reply.body)
        raise OutageError("the server is busy, and asks for a pause")

    def send(
        self,
        method: str,
        url: httpx.URL,
        headers: dict[str, str],
        seconds: float | None = None,
        sink: Callable[[bytes], None] | None = None,
        form: dict[str, str] | None = None,
        body: bytes | None = None,
    ) -> HttpReply:
        """Sends one request, and returns the reply whatever its status."""
        seconds = seconds or TIMEOUTS_A_REPLY * self._settings.timeout_seconds
        max_bytes = self._settings.max_megabytes << 20
        return self._http.request(
            method, url, seconds, max_bytes, sink, headers=headers, data=form, content=body
        )

    def _error_for(self, failure: HttpFailure) -> UnavailableError:
        match failure:
            case HttpFailure.TOO_LARGE:
                return UnavailableError(f"a reply is over {self._settings.max_megabytes} MiB")
            case HttpFailure.CONNECT_TIMEOUT | HttpFailure.TIMEOUT:
                self.timed_out_at = time.monotonic()
                return OutageError("the server did not answer in time")
            case HttpFailure.UNTRUSTED_SERVER:
                return UnavailableError("the server has a certificate that is not trusted")
            case HttpFailure.HANDSHAKE_REFUSED:
                return UnavailableError("the server wants a client certificate it trusts")
        return OutageError("the server cannot be reached")


def pause_asked_in(headers: httpx.Headers, default: float = 1) -> float:
    """Reads Retry-After. A date is compared with the server's own clock, if the reply has that."""
    retry_after, seconds = headers.get("Retry-After", "").strip(), default
    with suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            seconds = int(retry_after)
        else:
            sent = headers.get("Date")
            now = parsedate_to_datetime(sent).timestamp() if sent else time.time()
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
    return min(seconds, LONGEST_PAUSE_SECONDS)
