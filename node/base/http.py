"""HTTP for DICOMweb and FHIR, with total deadlines.

httpx times each read and write afresh, so a reply that drips would never time out. Here each is
given only the time that is left, whether it is for the handshake, the headers or the body.
"""

import math
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import httpcore
import httpx

WRITE_BYTES = 2**14

_ends_at = ContextVar("ends_at", default=math.inf)


class TooLongError(Exception):
    """The reply is over its limit."""


@dataclass(frozen=True)
class HttpReply:
    status: int
    headers: httpx.Headers
    body: bytes


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """For all of this thread's requests within it. It never extends one that is around it."""
    token = _ends_at.set(min(_ends_at.get(), time.monotonic() + seconds))
    try:
        yield
    finally:
        _ends_at.reset(token)


def seconds_left() -> float:
    return _ends_at.get() - time.monotonic()


def new_client(tls: ssl.SSLContext, **options: Any) -> httpx.Client:
    """It uses no proxy, as one for the internet must not be handed patients' data."""
    transport = httpx.HTTPTransport(verify=tls)
    # httpx has no argument for the network backend.
    transport._pool = httpcore.ConnectionPool(
        tls, max_connections=None, keepalive_expiry=5, network_backend=_Backend()
    )
    return httpx.Client(transport=transport, trust_env=False, **options)


def exchange(
    client: httpx.Client,
    method: str,
    url: httpx.URL | str,
    seconds: float,
    most_bytes: int,
    **request: Any,
) -> HttpReply:
    """Follows no redirect. Raises httpx.TimeoutException unless it all ends within `seconds`."""
    body = bytearray()
    with deadline(seconds), client.stream(method, url, **request) as reply:
        for chunk in reply.iter_bytes():
            body += chunk
            if len(body) > most_bytes:
                raise TooLongError
    return HttpReply(reply.status_code, reply.headers, bytes(body))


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
        for start in range(0, len(buffer), WRITE_BYTES):  # a server can drip its reading too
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
