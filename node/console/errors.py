"""How a request that cannot be met is answered."""

import re
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from models.errors import HyoidError
from node.console.frame import SAFE_METHODS, NotLoggedInError, Visitor

LOGIN = "/login"
POLL_HEADER = "X-Hyoid-Poll"
"""Marks a request that no person made. It keeps no session alive."""
HANDLED = (NotLoggedInError, HTTPException, RequestValidationError, HyoidError)


def answer(request: Request, error: Exception) -> Response:
    """A script gets the message alone, as plain text."""
    visit, (status, message) = Visitor(request), _in_words(error)
    if POLL_HEADER in request.headers or "X-CSRF-Token" in request.headers:
        return PlainTextResponse(message, status)
    if status == 404 and (path := request.scope["path"]).endswith("/") and own_path(path):
        return RedirectResponse(path.rstrip("/"), 307)
    is_form = request.method not in SAFE_METHODS
    came_from = _own_page(request.headers.get("Referer", ""))
    if isinstance(error, NotLoggedInError):
        wanted = came_from if is_form else _own_page(str(request.url))
        return RedirectResponse(f"{LOGIN}?{urlencode({'next': wanted})}" if wanted else LOGIN, 303)
    if isinstance(error, HyoidError) and is_form and came_from and visit.is_logged_in:
        return visit.redirect(came_from, message, "bad")
    return visit.page(
        "error.html", status, title=HTTPStatus(status).phrase.capitalize(), message=message
    )


def own_path(path: str) -> str:
    """Empty for whatever a browser could read as leading to another site."""
    return path if re.fullmatch(r"/\w[\w./?=&%-]*", path, re.ASCII) else ""


def _own_page(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return own_path(f"{parts.path}?{parts.query}".removesuffix("?"))


def _in_words(error: Exception) -> tuple[int, str]:
    match error:
        case NotLoggedInError():
            return 401, "Your session has ended. Log in again."
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "There is no such page."
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            faults = (f"{fault['loc'][-1]}: {fault['msg']}." for fault in error.errors())
            return 400, " ".join(faults)
        case _:
            return 400, str(error)
