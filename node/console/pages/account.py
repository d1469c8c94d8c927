"""Logging in and out, and changing one's own password."""

from typing import Annotated

from fastapi import APIRouter, Form, Query, Response

from models.errors import HyoidError
from node.admin import logins
from node.admin.logins import User
from node.console.access import client_address, for_viewers, open_to_all
from node.console.sessions import WINDOW_SECONDS, new_token
from node.console.visit import LOGIN, Visit, Visitor, own_path
from node.storage import audit

HOME = "/studies"

router = APIRouter()
Text = Annotated[str, Form()]


class ThrottledError(HyoidError):
    """Too many logins have failed for this user name, or from this address."""


@router.get("/")
def home(visit: Visit) -> Response:
    return visit.redirect(HOME)


@router.get(LOGIN)
@open_to_all
def login_form(visit: Visit, wanted: Annotated[str, Query(alias="next")] = "") -> Response:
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
    with audit.acting_as(user.name):
        visit.audit("logged in", address=client_address(visit.request))
    _change_session(visit, user)
    return visit.redirect(own_path(wanted) or HOME)


@router.post("/logout")
@for_viewers
def log_out(visit: Visit) -> Response:
    visit.audit("logged out")
    _change_session(visit, None)
    return visit.redirect(LOGIN)


@router.get("/account")
def account(visit: Visit) -> Response:
    return visit.page("account.html", shortest=logins.PASSWORD_LENGTHS[0])


@router.post("/account")
@for_viewers
def change_password(visit: Visit, current: Text = "", new: Text = "", again: Text = "") -> Response:
    name = visit.user.name
    if new != again:
        raise HyoidError("The two new passwords differ.")
    if _authenticated(visit, name, current) is None:
        raise HyoidError("The current password is wrong.")
    logins.set_password(visit.store, name, new)
    _change_session(visit, logins.user_named(visit.store, name))
    notice = "Your password is changed, and your other sessions have ended."
    return Visitor(visit.request).redirect("/account", notice)  # in the new session


def _login_page(
    visit: Visitor, wanted: str, status: int = 200, name: str = "", error: str = ""
) -> Response:
    values = {"wanted": own_path(wanted), "name": name, "error": error}
    return visit.page("login.html", status, has_logins=bool(logins.users(visit.store)), **values)


def _authenticated(visit: Visitor, name: str, password: str) -> User | None:
    throttle, store = visit.console.throttle, visit.store
    name, address = logins.as_stored(name), client_address(visit.request)
    if not throttle.admits(name, address):
        raise ThrottledError(f"Too many wrong passwords. Wait {WINDOW_SECONDS // 60} minutes.")
    if user := logins.authenticated(store, name, password):
        throttle.forgive(name, address)
    else:
        # An unknown name is not logged: it is often a password, typed in the wrong field.
        known = name if logins.user_named(store, name) else None
        audit.record_alone(store, "login failed", user=known, address=address)
    return user


def _change_session(visit: Visitor, user: User | None) -> None:
    """Ends the session and issues a new token, so that a token stolen earlier is useless."""
    sessions, state = visit.console.sessions, visit.request.state
    sessions.end(state.token)
    state.token = sessions.begin(user) if user else new_token()
    state.session = sessions.find(state.token, counts_as_use=True)
