"""One HTTP exchange, within limits of size and time, and at the pace that the server asks for."""

import json
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from node.fhir.settings import FhirSection
from node.fhir.source import OutageError, UnavailableError

TRIES = 3
LONGEST_SLEEP_SECONDS, LONGEST_PAUSE_SECONDS = 10, 3600
TIMEOUTS_A_REPLY = 6
"""A reply that trickles in never times out, so the whole of it has a deadline too."""


@dataclass(frozen=True)
class Reply:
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
        # A proxy set for reaching the internet must not be handed patients' identifiers.
        self._http = httpx.Client(
            timeout=settings.timeout_seconds, verify=_tls(settings), trust_env=False
        )

    def close(self) -> None:
        self._http.close()

    def exchange(
        self, url: httpx.URL, headers: dict[str, str], form: dict[str, str] | None = None
    ) -> Reply:
        """Follows no redirect. Raises OutageError where the server is busy or broken."""
        for _ in range(TRIES):
            if (pause := self._not_before - time.time()) > LONGEST_SLEEP_SECONDS:
                break
            time.sleep(max(pause, 0))
            reply, retry_after = self._once(url, headers, form)
            if reply.status == 429 or (reply.status == 503 and retry_after):
                self._not_before = time.time() + _seconds_in(retry_after)
            elif reply.status == 408 or (reply.status >= 500 and reply.status != 501):
                raise OutageError(f"the server answered HTTP {reply.status}")
            else:
                return reply
        raise OutageError("the server is busy, and asks for a pause")

    def _once(
        self, url: httpx.URL, headers: dict[str, str], form: dict[str, str] | None
    ) -> tuple[Reply, str]:
        settings, body = self._settings, bytearray()
        deadline = time.monotonic() + TIMEOUTS_A_REPLY * settings.timeout_seconds
        try:
            method = "POST" if form else "GET"
            with self._http.stream(method, url, headers=headers, data=form) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if len(body) > settings.max_megabytes << 20:
                        raise UnavailableError(f"a reply is over {settings.max_megabytes} MiB")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
            return Reply(reply.status_code, bytes(body)), reply.headers.get("Retry-After", "")
        except httpx.TimeoutException:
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


def _seconds_in(retry_after: str) -> float:
    seconds = 1.0
    with suppress(ValueError, OverflowError):
        is_count = retry_after.strip().isdigit()
        until = 0 if is_count else parsedate_to_datetime(retry_after).timestamp()
        seconds = int(retry_after) if is_count else until - time.time()
    return min(seconds, LONGEST_PAUSE_SECONDS)
