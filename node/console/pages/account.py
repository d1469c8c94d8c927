"""Logging in and out, and changing one's own password."""

import logging
from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from models.errors import HyoidError
from node.admin import logins
from node.admin.logins import User
from node.admin.oidc import LoginRefusedError, OidcClient
from node.console.access import client_address, for_viewers, is_https, open_to_all
from node.console.sessions import WINDOW_SECONDS
from node.console.visit import LOGIN, Visit, Visitor, own_path
from node.storage import audit

log = logging.getLogger(__name__)

HOME = "/studies"
CALLBACK = f"{LOGIN}/callback"

router = APIRouter()
Text = Annotated[str, Form()]
Wanted = Annotated[str, Query(alias="next")]


class ThrottledError(HyoidError):
    """Too many logins have failed for this user name, or from this address."""


@router.get("/")
def home(visit: Visit) -> Response:
    return visit.redirect(HOME)


@router.get(LOGIN)
@open_to_all
def login_form(visit: Visit, wanted: Wanted = "") -> Response:
    if visit.is_logged_in:
        return visit.redirect(own_path(wanted) or HOME)
    return _login_page(visit, wanted)


@router.post(LOGIN)
@open_to_all
def log_in(visit: Visit, name: Text = "", password: Text = "", wanted: Text = "") -> Response:
    try:
        user = _authenticated(visit, name, password)
    except ThrottledError as error:
        return _login_page(visit, wanted, 429, name, str(error))
    if user is None:
        return _login_page(visit, wanted, 403, name, "That name or password is wrong.")
    if visit.config.console.oidc:
        log.warning("the console's emergency login was used")
        return _admit(visit, user, wanted, method="emergency login")
    return _admit(visit, user, wanted)


@router.get(f"{LOGIN}/hospital")
@open_to_all
def go_to_the_provider(visit: Visit, wanted: Wanted = "") -> Response:
    cookie = visit.request.state.token
    if visit.is_logged_in:
        return visit.redirect(own_path(wanted) or HOME)
    try:
        # Otherwise the provider's own session would let the next person in as the last one.
        must_ask = visit.console.sessions.follows_another(cookie)
        url = _provider(visit).begin(cookie, _callback(visit), own_path(wanted), must_ask)
    except HyoidError as error:
        log.error("%s", error)
        return _login_page(visit, wanted, 424, error=str(error))
    return visit.redirect(url)


@router.get(CALLBACK)
@open_to_all
def come_back(visit: Visit) -> Response:
    if visit.is_logged_in:  # in another tab
        return visit.redirect(HOME)
    request, address = visit.request, client_address(visit.request)
    try:
        answer = dict(request.query_params)
        user, wanted = _provider(visit).finish(request.state.token, _callback(visit), answer)
    except HyoidError as error:
        is_refused = isinstance(error, LoginRefusedError)
        name = error.name if isinstance(error, LoginRefusedError) else None
        if name or visit.console.throttle.admits("", address):  # a stranger cannot fill the log
            told = {"user": name, "reason": str(error)}
            audit.record_alone(visit.store, "login failed", **told, address=address)
        return _login_page(visit, "", 403 if is_refused else 424, error=str(error))
    return _admit(visit, user, wanted, method="OpenID Connect", role=user.role)


@router.post("/logout")
@for_viewers
def log_out(visit: Visit) -> Response:
    visit.audit("logged out")
    visit.console.drafts.drop_all(visit.user)
    visit.change_session(None)
    return visit.redirect(LOGIN)


@router.post("/drafts")
@for_viewers
def keep_draft(
    visit: Visit,
    action: Text,
    names: Annotated[list[str], Form()],
    values: Annotated[list[str], Form()],
) -> Response:
    visit.console.drafts.keep(visit.user, action, dict(zip(names, values, strict=False)))
    return Response(status_code=204)


@router.get("/account")
def account(visit: Visit) -> Response:
    return visit.page("account.html", shortest=logins.PASSWORD_LENGTHS[0])


@router.post("/account")
@for_viewers
def change_password(visit: Visit, current: Text = "", new: Text = "", again: Text = "") -> Response:
    name = visit.user.name
    if not visit.user.is_local:
        raise HyoidError("Your password is the hospital's, so it cannot be changed here.")
    if new != again:
        raise HyoidError("The two new passwords differ.")
    if _authenticated(visit, name, current) is None:
        raise HyoidError("The current password is wrong.")
    logins.set_password(visit.store, name, new)
    visit.change_session(logins.user_named(visit.store, name))
    notice = "Your password is changed, and your other sessions have ended."
    return visit.redirect("/account", notice)


def _admit(visit: Visitor, user: User, wanted: str, **details: str) -> Response:
    with audit.acting_as(user.name):
        visit.audit("logged in", address=client_address(visit.request), **details)
    visit.change_session(user)
    return visit.redirect(own_path(wanted) or HOME)


def _provider(visit: Visitor) -> OidcClient:
    if (settings := visit.config.console.oidc) is None:
        raise HyoidError("This console is not set up for the hospital's login service.")
    return OidcClient(settings, visit.store.key)


def _callback(visit: Visitor) -> str:
    """At the address that the browser used, as the cookie is there. The provider checks it."""
    scheme = "https" if is_https(visit.request) else "http"
    return f"{scheme}://{visit.request.headers.get('Host')}{CALLBACK}"


def _login_page(
    visit: Visitor, wanted: str, status: int = 200, name: str = "", error: str = ""
) -> Response:
    values = {"wanted": own_path(wanted), "name": name, "error": error}
    has_logins, oidc = bool(logins.users(visit.store)), visit.config.console.oidc
    return visit.page("login.html", status, has_logins=has_logins, oidc=oidc, **values)


def _authenticated(visit: Visitor, name: str, password: str) -> User | None:
    throttle, store, oidc = visit.console.throttle, visit.store, visit.config.console.oidc
    name, address = logins.as_stored(name), client_address(visit.request)
    if not throttle.admits(name, address):
        raise ThrottledError(f"Too many wrong passwords. Wait {WINDOW_SECONDS // 60} minutes.")
    user = logins.authenticated(store, name, password)
    if user and (oidc is None or name == oidc.emergency_login):
        throttle.forgive(name, address)
        return user
    # An unknown name is not logged: it is often a password, typed in the wrong field.
    known = name if logins.user_named(store, name) else None
    audit.record_alone(store, "login failed", user=known, address=address)
    return None
