"""The HTTP client that DICOMweb and FHIR share. It limits each reply's size and total time.

httpx restarts its timeout at every read and write, so a reply that trickles in would never time
out. Here each read and write gets only the time that is left until the deadline.
"""

import math
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

import httpcore
import httpx

WRITE_BYTES = 2**14

_ends_at = ContextVar("ends_at", default=math.inf)


class HttpFailure(Enum):
    """Why a request got no complete reply."""

    TOO_LARGE = auto()
    CONNECT_TIMEOUT = auto()
    TIMEOUT = auto()
    UNTRUSTED_SERVER = auto()
    HANDSHAKE_REFUSED = auto()
    INVALID_HEADER = auto()
    UNREACHABLE = auto()


class TlsFileError(Exception):
    """A CA file, or the client's certificate or key, cannot be loaded."""

    def __init__(self, error: OSError, is_ca_file: bool) -> None:
        is_content = isinstance(error, ssl.SSLError)
        super().__init__("not PEM, or locked" if is_content else error.strerror)
        self.is_ca_file = is_ca_file


@dataclass(frozen=True)
class HttpReply:
    """A reply that was read to its end."""

    status: int
    headers: httpx.Headers
    body: bytes


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Limits the total time of this thread's requests. It never extends an outer deadline."""
    token = _ends_at.set(min(_ends_at.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _ends_at.reset(token)


def seconds_left() -> float:
    return _ends_at.get() - time.monotonic()


class HttpClient:
    """Follows no redirect. Uses no proxy, since an internet proxy must not see patient data."""

    def __init__(
        self,
        error_for: Callable[[HttpFailure], Exception],
        ca_files: Iterable[Path | None],
        certificate: Path | None,
        private_key: Path | None,
        **options: Any,
    ) -> None:
        """`error_for` makes the exception that a failed request raises. `options` go to httpx."""
        self._error_for = error_for
        tls, is_ca_file = ssl.create_default_context(), True
        try:
            for ca_file in filter(None, ca_files):
                tls.load_verify_locations(ca_file)
            is_ca_file = False
            if certificate:  # with a password given, OpenSSL does not prompt for a passphrase
                tls.load_cert_chain(certificate, private_key, password="")
        except OSError as error:
            raise TlsFileError(error, is_ca_file) from error
        transport = httpx.HTTPTransport(verify=tls)
        # httpx has no argument for the network backend.
        transport._pool = httpcore.ConnectionPool(
            tls, max_connections=None, keepalive_expiry=5, network_backend=_Backend()
        )
        self._client = httpx.Client(transport=transport, trust_env=False, **options)

    def close(self) -> None:
        self._client.close()

    def request(
        self,
        method: str,
        url: httpx.URL | str,
        seconds: float,
        max_bytes: int,
        sink: Callable[[bytes], None] | None = None,
        **options: Any,
    ) -> HttpReply:
        """Returns the reply, whatever its status, if it ends within `seconds` and `max_bytes`.

        A `sink` is given the body of a 200 reply piece by piece, and that body may have any size.
        """
        body = bytearray()
        try:
            with deadline(seconds), self._client.stream(method, url, **options) as reply:
                for chunk in reply.iter_bytes():
                    if sink and reply.status_code == 200:
                        sink(chunk)
                        continue
                    body += chunk
                    if len(body) > max_bytes:
                        raise self._error_for(HttpFailure.TOO_LARGE)
        except httpx.HTTPError as error:
            raise self._error_for(_failure_of(error)) from None
        return HttpReply(reply.status_code, reply.headers, bytes(body))


def _failure_of(error: httpx.HTTPError) -> HttpFailure:
    if isinstance(error, httpx.ConnectTimeout):
        return HttpFailure.CONNECT_TIMEOUT
    if isinstance(error, httpx.TimeoutException):
        return HttpFailure.TIMEOUT
    if isinstance(error, httpx.LocalProtocolError):
        return HttpFailure.INVALID_HEADER
    # httpx passes OpenSSL's reason codes on only within the message.
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return HttpFailure.UNTRUSTED_SERVER
    if "CERTIFICATE_REQUIRED" in str(error) or "ALERT_" in str(error):
        return HttpFailure.HANDSHAKE_REFUSED
    return HttpFailure.UNREACHABLE


class _Backend(httpcore.SyncBackend):
    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *more: Any, **options: Any
    ) -> httpcore.NetworkStream:
        return _Stream(super().connect_tcp(host, port, _at_most(timeout), *more, **options))


class _Stream(httpcore.NetworkStream):
    def __init__(self, stream: httpcore.NetworkStream) -> None:
        self._stream = stream

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._stream.read(max_bytes, _at_most(timeout))

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):  # a server can also read slowly
            self._stream.write(buffer[start : start + WRITE_BYTES], _at_most(timeout))

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore.NetworkStream:
        return _Stream(self._stream.start_tls(ssl_context, server_hostname, _at_most(timeout)))

    def close(self) -> None:
        self._stream.close()

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)


def _at_most(timeout: float | None) -> float | None:
    if (left := seconds_left()) <= 0:
        raise httpcore.TimeoutException("the deadline has passed")
    return timeout if left == math.inf else min(left, timeout or left)
