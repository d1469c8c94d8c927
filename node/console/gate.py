"""What every request for a page passes, before any route reads its body."""

import hmac
from contextlib import nullcontext
from urllib.parse import parse_qs

from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from node.console import errors
from node.console.frame import SAFE_METHODS, Console, NotLoggedInError
from node.console.reach import Reach, is_encrypted
from node.console.sessions import Sessions, new_token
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
            answer = Response(refusal, 403, media_type="text/plain")
            return await answer(scope, receive, send_with_headers)
        await self._identify(request)
        try:
            if request.method not in SAFE_METHODS:
                receive = await _body_if_genuine(request)
        except ClientDisconnect:
            return None
        except (HTTPException, NotLoggedInError) as error:
            return await errors.answer(request, error)(scope, receive, send_with_headers)
        session = request.state.session
        with audit.acting_as(session.user.name) if session else nullcontext():
            return await self._app(scope, receive, send_with_headers)

    async def _identify(self, request: Request) -> None:
        state = request.state
        counts_as_use = errors.POLL_HEADER not in request.headers
        state.session = await run_in_threadpool(self._sessions.find, state.token, counts_as_use)
        if not state.token and request.method == "GET" and request.scope["path"] == errors.LOGIN:
            state.token = new_token()
        state.csrf_token = state.token and self._key.digest(state.token.encode(), "console form")

    def _cookie_for(self, request: Request) -> str:
        cookie = f"{self._cookie}={request.state.token}; Path=/; HttpOnly; SameSite=Lax"
        return cookie + "; Secure" * is_encrypted(request)


async def _body_if_genuine(request: Request) -> Receive:
    path, token = request.scope["path"], request.headers.get(CSRF_HEADER)
    if request.state.session is None and path != errors.LOGIN:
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
