"""One HTTP exchange, within limits of size and time, and at the pace that the server asks for."""

import json
import math
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from node.base import http
from node.config.fhir import FhirSection
from node.fhir.source import OutageError, UnavailableError

TRIES = 3
LONGEST_SLEEP_SECONDS, LONGEST_PAUSE_SECONDS = 10, 3600
TIMEOUTS_A_REPLY = 6
"""For a whole request, with its headers and body."""


@dataclass(frozen=True)
class FhirReply:
    status: int
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise UnavailableError("the server's reply is not JSON") from None


class Transport:
    def __init__(self, settings: FhirSection) -> None:
        self._settings = settings
        self._not_before = 0.0
        self.timed_out_at = -math.inf
        self._http = http.new_client(_tls(settings), timeout=settings.timeout_seconds)

    def close(self) -> None:
        self._http.close()

    def exchange(
        self, url: httpx.URL, headers: dict[str, str], form: dict[str, str] | None = None
    ) -> FhirReply:
        """Follows no redirect. Raises OutageError where the server is busy or broken."""
        for _ in range(TRIES):
            pause = self._not_before - time.monotonic()
            if pause > 0 and pause > min(LONGEST_SLEEP_SECONDS, http.seconds_left()):
                break
            time.sleep(max(pause, 0))
            reply = self._once(url, headers, form)
            if reply.status == 429 or (reply.status == 503 and reply.headers.get("Retry-After")):
                self._not_before = time.monotonic() + _pause_asked_in(reply.headers)
            elif reply.status == 408 or (reply.status >= 500 and reply.status != 501):
                raise OutageError(f"the server answered HTTP {reply.status}")
            else:
                return FhirReply(reply.status, reply.body)
        raise OutageError("the server is busy, and asks for a pause")

    def _once(
        self, url: httpx.URL, headers: dict[str, str], form: dict[str, str] | None
    ) -> http.HttpReply:
        method, megabytes = "POST" if form else "GET", self._settings.max_megabytes
        seconds = TIMEOUTS_A_REPLY * self._settings.timeout_seconds
        try:
            return http.exchange(
                self._http, method, url, seconds, megabytes << 20, headers=headers, data=form
            )
        except http.TooLongError:
            raise UnavailableError(f"a reply is over {megabytes} MiB") from None
        except httpx.TimeoutException:
            self.timed_out_at = time.monotonic()
            raise OutageError("the server did not answer in time") from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UnavailableError("the server has a certificate that is not trusted") from None
            if "CERTIFICATE_REQUIRED" in str(error) or "ALERT_" in str(error):
                raise UnavailableError("the server wants a client certificate it trusts") from None
            raise OutageError("the server cannot be reached") from None


def _tls(settings: FhirSection) -> ssl.SSLContext:
    context, key = ssl.create_default_context(), "ca_file"
    try:
        if settings.ca_file:
            context.load_verify_locations(settings.ca_file)
        if settings.client_certificate:
            key = "client_certificate and its client_key"
            # With a password given, OpenSSL fails on a locked key and does not prompt for it.
            context.load_cert_chain(settings.client_certificate, settings.client_key, password="")
    except OSError as error:
        cause = "not PEM, or locked" if isinstance(error, ssl.SSLError) else error.strerror
        raise UnavailableError(f"fhir.{key} cannot be used: {cause}") from error
    return context


def _pause_asked_in(headers: httpx.Headers) -> float:
    """A date is held against the server's own clock, where it gives that."""
    retry_after, seconds = headers.get("Retry-After", "").strip(), 1.0
    with suppress(ValueError, OverflowError):
        if retry_after.isdigit():
            seconds = int(retry_after)
        else:
            sent = headers.get("Date")
            now = parsedate_to_datetime(sent).timestamp() if sent else time.time()
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
    return min(seconds, LONGEST_PAUSE_SECONDS)
