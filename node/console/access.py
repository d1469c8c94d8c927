"""Access control for the console's pages.

`Gate` checks the connection, host name, session and CSRF token of every request. `authorised`
then checks the user's role: every route needs a login, and every route but a GET needs an
administrator, unless it is marked `for_viewers` or `open_to_all`.
"""

import hmac
import re
from collections.abc import Callable
from contextlib import nullcontext
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlencode

from cryptography import x509
from fastapi import HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.config.sections import plain_address
from node.console.sessions import new_token
from node.console.visit import (
    CSRF_HEADER,
    LOGIN,
    POLL_HEADER,
    SAFE_METHODS,
    Console,
    NotLoggedInError,
    Visit,
    error_response,
    own_path,
)
from node.storage import audit

UPLOADS = "/try"
"""Only under this path is a request's body left for the route to read and to limit."""
MAX_FORM_BYTES = 64 << 10
STALE_FORM = "That form is out of date, or came from another website. Open the page again."
NOT_ENCRYPTED = (
    "This connection is not encrypted, so the console can be used only on the node's own machine. "
    "Set console.certificate to use HTTPS. If the node is behind a TLS proxy, or in a container "
    "whose port is mapped to 127.0.0.1, set console.behind_proxy = true."
)
UNKNOWN_NAME = "The console does not know this host name. If it is right, add it to console.names."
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

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
_OPEN_TO_ALL: set[Callable[..., Any]] = set()
_FOR_VIEWERS: set[Callable[..., Any]] = set()


class StaleLoginError(Exception):
    """Another tab has logged in or out since this login form was shown. It holds where to go."""


def open_to_all(endpoint: Endpoint) -> Endpoint:
    """Marks a route that needs no login."""
    _OPEN_TO_ALL.add(endpoint)
    return endpoint


def for_viewers(endpoint: Endpoint) -> Endpoint:
    """Marks a POST that a viewer may make too."""
    _FOR_VIEWERS.add(endpoint)
    return endpoint


def administrator(visit: Visit) -> None:
    """Refuses a viewer. To protect a GET, give it `dependencies=[Depends(administrator)]`."""
    if not visit.user.is_administrator:
        visit.audit("refused to a viewer", path=visit.request.scope["path"])
        raise HTTPException(403, "Only an administrator may do that.")


def clinician(visit: Visit) -> None:
    """Refuses a viewer. A POST that depends on this must also be marked `for_viewers`."""
    if not visit.user.is_clinician:
        visit.audit("refused to a viewer", path=visit.request.scope["path"])
        raise HTTPException(403, "Only a clinician or an administrator may do that.")


def survival_reader(visit: Visit) -> None:
    if not visit.user.sees_survival:
        visit.audit("refused survival", path=visit.request.scope["path"])
        raise HTTPException(
            403, "You may not see survival estimates. An administrator can allow it."
        )


def authorised(visit: Visit) -> None:
    """Runs before every route, and refuses a user who may not call it."""
    endpoint = visit.request.scope["endpoint"]
    if endpoint in _OPEN_TO_ALL:
        return
    if not visit.is_logged_in:
        raise NotLoggedInError
    if visit.request.method not in SAFE_METHODS and endpoint not in _FOR_VIEWERS:
        administrator(visit)


class Gate:
    """Middleware that checks a request before any route reads it, and adds security headers."""

    def __init__(self, app: ASGIApp, console: Console) -> None:
        settings = console.config.console
        self._app, self._console = app, console
        self._cookie = f"hyoid_{settings.port}"  # browsers share cookies among a host's ports
        certified = _certified_names(settings.certificate) if settings.certificate else []
        self._names = {e.lower() for e in ("localhost", settings.host, *settings.names, *certified)}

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

        if refusal := self._refusal(request):
            response = Response(refusal, 403, media_type="text/plain")
            return await response(scope, receive, send_with_headers)
        await self._identify(request)
        try:
            if request.method not in SAFE_METHODS:
                receive = await _checked_body(request)
        except ClientDisconnect:
            return None
        except StaleLoginError as error:
            return await RedirectResponse(str(error), 303)(scope, receive, send_with_headers)
        except (HTTPException, NotLoggedInError) as error:
            return await error_response(request, error)(scope, receive, send_with_headers)
        session = request.state.session
        with audit.acting_as(session.user.name) if session else nullcontext():
            return await self._app(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> str | None:
        client = _ip_address(client_address(request))
        is_private = request.scope["scheme"] == "https" or (client and client.is_loopback)
        if not (is_private or self._console.config.console.behind_proxy):
            return NOT_ENCRYPTED
        # Another website can point its own name at this machine (DNS rebinding). An IP address
        # cannot be rebound, so any is accepted.
        name = re.sub(r":\d+$", "", request.headers.get("Host", "")).lower().removesuffix(".")
        wildcard = f"*.{name.partition('.')[2]}"
        is_known = _ip_address(name.strip("[]")) or self._names & {name, wildcard}
        return None if is_known else UNKNOWN_NAME

    async def _identify(self, request: Request) -> None:
        state, sessions, key = request.state, self._console.sessions, self._console.store.key
        counts_as_use = POLL_HEADER not in request.headers
        state.session = await run_in_threadpool(sessions.find, state.token, counts_as_use)
        if not state.token and request.method == "GET" and request.scope["path"].startswith(LOGIN):
            state.token = new_token()  # the login form needs a CSRF token too
        state.csrf_token = state.token and key.digest(state.token.encode(), "console form")

    def _cookie_for(self, request: Request) -> str:
        cookie = f"{self._cookie}={request.state.token}; Path=/; HttpOnly; SameSite=Lax"
        return f"{cookie}; Secure" if is_https(request) else cookie


def is_https(request: Request) -> bool:
    """Any client may send the header, as the only result is that more is asked of it."""
    return "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"))


def client_address(request: Request) -> str:
    return request.client.host if request.client else ""


async def _checked_body(request: Request) -> Receive:
    """Checks a POST's origin, size and CSRF token. Returns the means to read its body again."""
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
    form = {name: values[0] for name, values in parse_qs(body.decode("latin-1")).items()}
    if path == LOGIN and not _is_right(request, form.get("csrf_token", "")):
        raise StaleLoginError(f"{LOGIN}?{urlencode({'next': own_path(form.get('wanted', ''))})}")
    _require_token(request, token or form.get("csrf_token", ""))
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await request.receive()

    return receive_again


def _require_token(request: Request, token: str) -> None:
    if not _is_right(request, token):
        raise HTTPException(403, STALE_FORM)


def _is_right(request: Request, token: str) -> bool:
    return bool(token) and hmac.compare_digest(token.encode(), request.state.csrf_token.encode())


def _ip_address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return plain_address(text)
    except ValueError:
        return None


def _certified_names(certificate: Path) -> list[str]:
    own, *_ = x509.load_pem_x509_certificates(certificate.read_bytes())
    try:
        names = own.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return names.value.get_values_for_type(x509.DNSName)
