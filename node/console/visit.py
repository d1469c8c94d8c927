"""What a page's route is given, and how it answers: with a page, a redirect, a file or an error."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from http import HTTPStatus
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import quote, urlencode, urlsplit

from fastapi import Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.exceptions import HTTPException

from models.errors import HyoidError
from node.admin.logins import User
from node.analysis.chart_reader import ChartReader
from node.base.spreadsheets import as_csv
from node.config.settings import Config
from node.console.connection_status import Checker, Refusals
from node.console.drafts import Drafts
from node.console.health import Parts
from node.console.patient_lookups import PatientLookups
from node.console.search import StudyIndex
from node.console.sessions import LoginSession, Notice, Sessions, Throttle
from node.console.templating import TEMPLATES
from node.console.uploads import Uploads
from node.registry.installed import Registry
from node.registry.model_info import ModelState
from node.storage import audit
from node.storage.store import Store

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

SAFE_METHODS = ("GET", "HEAD")
LOGIN = "/login"
CSRF_HEADER = "X-CSRF-Token"
POLL_HEADER = "X-Hyoid-Poll"
"""Marks a page's automatic refresh, which does not keep a session alive."""


@dataclass
class Console:
    """The state that all requests share."""

    config: Config
    store: Store
    parts: Parts
    models: "ModelSet | None" = None
    """Set only in the demo, whose models are not in the registry."""

    def __post_init__(self) -> None:
        self.sessions, self.throttle = Sessions(self.config.console, self.store), Throttle()
        self.uploads = Uploads(self.config, self.models.bundles if self.models else ())
        self.checker, self.refusals = Checker(self.config), Refusals(self.store)
        self.drafts = Drafts(self.config.console.session_hours * 3600)
        self.study_index = StudyIndex(self.store)
        self.patients = PatientLookups(self.config.fhir, self.store)

    @cached_property
    def read_chart(self) -> ChartReader:
        return ChartReader(self.config.fhir)

    def close(self) -> None:
        """Ends the processes and the requests that the pages started."""
        self.patients.close()
        self.uploads.close()
        self.checker.close()


class NotLoggedInError(Exception):
    """The request needs a login, and has no session."""


class Visitor:
    """One request, and the user who made it. A route gets it by taking a `Visit`."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.console: Console = request.app.state.console
        self.config, self.store = self.console.config, self.console.store
        self._session: LoginSession | None = getattr(request.state, "session", None)

    @property
    def is_logged_in(self) -> bool:
        return self._session is not None

    @property
    def session(self) -> LoginSession:
        if self._session is None:
            raise NotLoggedInError
        return self._session

    @property
    def user(self) -> User:
        return self.session.user

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Renders a template that extends base.html. A value named `error` becomes a notice."""
        notices: list[Notice] = []
        if self._session:
            notices, self._session.notices = self._session.notices, []
        if error := values.get("error"):
            notices.append(Notice("bad", str(error)))
        return self.fragment(template, status, notices=notices, **values)

    def fragment(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Renders part of a page, to refresh an element that has `data-live`."""
        shared = {
            "user": self._session and self._session.user,
            "csrf_token": getattr(self.request.state, "csrf_token", ""),
            "path": self.request.scope["path"],
            "is_demo": self.console.models is not None,
            "draft_of": lambda action: self.console.drafts.of(self.user, action),
        }
        return HTMLResponse(TEMPLATES.get_template(template).render(shared | values), status)

    def redirect(self, path: str, notice: str = "", kind: str = "good") -> Response:
        """Sends the browser to `path`, where `notice` is shown. A form's POST answers with this."""
        if notice:
            self.session.notices.append(Notice(kind, notice))
        if self._session and kind != "bad" and self.request.method not in SAFE_METHODS:
            posted_to = f"{self.request.url.path}?{self.request.url.query}".removesuffix("?")
            self.console.drafts.drop(self.user, posted_to)
        return RedirectResponse(path, 303)

    def change_session(self, user: User | None) -> None:
        """Ends the session and issues a new token, so that a token stolen earlier is useless."""
        sessions, state = self.console.sessions, self.request.state
        sessions.end(state.token)
        state.token = sessions.begin(user) if user else sessions.after_a_logout()
        self._session = state.session = sessions.find(state.token, counts_as_use=True)

    def retired_versions(self) -> set[str]:
        models = Registry(self.store).models()
        return {each.version for each in models if each.state == ModelState.RETIRED}

    def audit(self, event: str, **details: Any) -> None:
        audit.record_alone(self.store, event, **details, by=audit.account())
        if self._session:
            self._session.audited.add((event, repr(details)))

    def audit_once(self, event: str, **details: Any) -> None:
        """Skips an entry that this session has written, so that refreshes do not fill the log."""
        if (event, repr(details)) not in self.session.audited:
            self.audit(event, **details)


Visit = Annotated[Visitor, Depends()]
HANDLED_ERRORS = (NotLoggedInError, HTTPException, RequestValidationError, HyoidError)


def error_response(request: Request, error: Exception) -> Response:
    """Shows a form's error on the form's page, and any other on an error page."""
    visit = Visitor(request)
    status, message = _status_and_message(error)
    if POLL_HEADER in request.headers or CSRF_HEADER in request.headers:  # a script is asking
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
    title = HTTPStatus(status).phrase.capitalize()
    return visit.page("error.html", status, title=title, message=message)


def own_path(path: str) -> str:
    """Returns `path`, or "" if a browser could read it as a link to another website."""
    return path if re.fullmatch(r"/\w[\w./?=&%~-]*", path, re.ASCII) else ""


def _own_page(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return own_path(f"{parts.path}?{quote(parts.query.replace('+', ' '), '=&%')}".removesuffix("?"))


def _status_and_message(error: Exception) -> tuple[int, str]:
    match error:
        case NotLoggedInError():
            return 401, "Your session has ended. Log in again."
        case HTTPException(status_code=404, detail="Not Found"):
            return 404, "There is no such page."
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            return 400, " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
    return 400, str(error)


def csv_response(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> Response:
    return Response(
        as_csv(header, rows),
        media_type="text/csv; charset=utf-8",
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )
