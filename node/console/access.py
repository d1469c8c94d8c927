"""What every request for a page passes, before any route reads its body."""

import hmac
import ipaddress
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar
from urllib.parse import parse_qs

from cryptography import x509
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.config.console import ConsoleSection
from node.config.sections import plain_address
from node.console.sessions import Sessions, new_token
from node.console.visit import (
    LOGIN,
    POLL_HEADER,
    SAFE_METHODS,
    Console,
    NotLoggedInError,
    Visit,
    answer,
)
from node.storage import audit

UPLOADS = "/try"
"""Here alone, a body whose token is in the header is left for the route to read and to limit."""
MAX_FORM_BYTES = 64 << 10
CSRF_FIELD, CSRF_HEADER = "csrf_token", "X-CSRF-Token"
STALE_FORM = "That form is out of date, or came from another site. Open the page again."

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Gate:
    """A visitor has a cookie before logging in too, so that the login form has its token."""

    def __init__(self, app: ASGIApp, console: Console, sessions: Sessions) -> None:
        self._app, self._key, self._sessions = app, console.store.key, sessions
        self._reach = Reach(console.config.console)
        self._cookie = f"hyoid_{console.config.console.port}"  # browsers share them among ports

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        request.state.token = presented = request.cookies.get(self._cookie, "")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if request.state.token != presented:
                    headers.append("Set-Cookie", self._cookie_for(request))
            await send(message)

        if refusal := self._reach.refusal(request):
            refused = Response(refusal, 403, media_type="text/plain")
            return await refused(scope, receive, send_with_headers)
        await self._identify(request)
        try:
            if request.method not in SAFE_METHODS:
                receive = await _body_if_genuine(request)
        except ClientDisconnect:
            return None
        except (HTTPException, NotLoggedInError) as error:
            return await answer(request, error)(scope, receive, send_with_headers)
        session = request.state.session
        with audit.acting_as(session.user.name) if session else nullcontext():
            return await self._app(scope, receive, send_with_headers)

    async def _identify(self, request: Request) -> None:
        state = request.state
        counts_as_use = POLL_HEADER not in request.headers
        state.session = await run_in_threadpool(self._sessions.find, state.token, counts_as_use)
        if not state.token and request.method == "GET" and request.scope["path"] == LOGIN:
            state.token = new_token()
        state.csrf_token = state.token and self._key.digest(state.token.encode(), "console form")

    def _cookie_for(self, request: Request) -> str:
        cookie = f"{self._cookie}={request.state.token}; Path=/; HttpOnly; SameSite=Lax"
        return cookie + "; Secure" * is_encrypted(request)


async def _body_if_genuine(request: Request) -> Receive:
    path, token = request.scope["path"], request.headers.get(CSRF_HEADER)
    if request.state.session is None and path != LOGIN:
        raise NotLoggedInError
    if request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise HTTPException(403, STALE_FORM)
    if token and f"{path}/".startswith(f"{UPLOADS}/"):
        _require_token(request, token)
        return request.receive
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_FORM_BYTES:
            raise HTTPException(413, f"A form may hold {MAX_FORM_BYTES >> 10} kB at most.")
    _require_token(request, token or parse_qs(body.decode("latin-1")).get(CSRF_FIELD, [""])[0])
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def again() -> Message:
        return unread.pop() if unread else await request.receive()

    return again


def _require_token(request: Request, token: str) -> None:
    if not (token and hmac.compare_digest(token.encode(), request.state.csrf_token.encode())):
        raise HTTPException(403, STALE_FORM)


IN_CLEAR = (
    "Passwords and patient data would cross the network in clear, so these pages are served only "
    "on the node's own machine. Set console.certificate for HTTPS, or console.behind_proxy = true "
    "behind a TLS proxy or a container's port that is mapped to 127.0.0.1."
)
UNKNOWN_NAME = (
    "The console is not known by this name. If the name is right, add it to console.names."
)


class Reach:
    def __init__(self, settings: ConsoleSection) -> None:
        self._is_behind_proxy = settings.behind_proxy
        names = ("localhost", settings.host, *settings.names, *_certified_names(settings))
        self._names = {name.lower() for name in names}

    def refusal(self, request: Request) -> str | None:
        if not (self._is_behind_proxy or request.scope["scheme"] == "https" or _is_local(request)):
            return IN_CLEAR
        return None if self._knows(request.headers.get("Host", "")) else UNKNOWN_NAME

    def _knows(self, host: str) -> bool:
        """Another site can point its own name at this machine. It cannot rebind an address."""
        name = re.sub(r":\d+$", "", host).lower().removesuffix(".")
        wildcard = f"*.{name.partition('.')[2]}"
        return bool(_address(name.strip("[]")) or self._names & {name, wildcard})


def is_encrypted(request: Request) -> bool:
    """Any client may claim it, as all that follows is a stricter cookie."""
    return "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


def _is_local(request: Request) -> bool:
    address = _address(client_address(request))
    return address is not None and address.is_loopback


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return plain_address(text)
    except ValueError:
        return None


def _certified_names(settings: ConsoleSection) -> list[str]:
    if settings.certificate is None:
        return []
    own, *_ = x509.load_pem_x509_certificates(settings.certificate.read_bytes())
    try:
        names = own.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return names.value.get_values_for_type(x509.DNSName)


Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])


_OPEN_TO_ALL: set[Callable[..., Any]] = set()


_FOR_VIEWERS: set[Callable[..., Any]] = set()


def open_to_all(endpoint: Endpoint) -> Endpoint:
    _OPEN_TO_ALL.add(endpoint)
    return endpoint


def for_viewers(endpoint: Endpoint) -> Endpoint:
    _FOR_VIEWERS.add(endpoint)
    return endpoint


def administrator(visit: Visit) -> None:
    """For a GET that viewers may not see: `dependencies=[Depends(administrator)]`."""
    if not visit.user.is_administrator:
        visit.audit("refused to a viewer", path=visit.request.scope["path"])
        raise HTTPException(403, "Only an administrator may do that.")


def authorised(visit: Visit) -> None:
    endpoint = visit.request.scope["endpoint"]
    if endpoint in _OPEN_TO_ALL:
        return
    if not visit.is_logged_in:
        raise NotLoggedInError
    if visit.request.method not in SAFE_METHODS and endpoint not in _FOR_VIEWERS:
        administrator(visit)
