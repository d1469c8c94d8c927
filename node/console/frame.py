"""What a page is built on. A route takes a `Visit`, and answers through it.

Every route needs a login, and every one that is not a GET needs an administrator, unless it is
marked `for_viewers` or `open_to_all`. A `HyoidError` from a form is shown on the form's page.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from fastapi import Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from node.admin.logins import User
from node.config.settings import Config
from node.console.checking import Checker
from node.console.health import Parts
from node.console.refusals import Refusals
from node.console.sessions import LoginSession, Notice
from node.console.templating import TEMPLATES
from node.console.uploads import Uploads
from node.storage import audit
from node.storage.store import Store

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

SAFE_METHODS = ("GET", "HEAD")

Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])
_OPEN_TO_ALL: set[Callable[..., Any]] = set()
_FOR_VIEWERS: set[Callable[..., Any]] = set()


@dataclass
class Console:
    config: Config
    store: Store
    parts: Parts
    models: "ModelSet | None" = None
    """The demo's, which are in no registry."""

    def __post_init__(self) -> None:
        self.trials = Uploads(self.config, self.models.bundles if self.models else ())
        self.checker, self.refusals = Checker(self.config), Refusals(self.store)

    def close(self) -> None:
        """Ends the processes that its pages started."""
        self.trials.close()
        self.checker.close()


class NotLoggedInError(Exception):
    pass


class Visitor:
    """One request, and who made it."""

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
        """The template extends base.html. A value named `error` is shown as a notice."""
        notices: list[Notice] = []
        if self._session:
            notices, self._session.notices = self._session.notices, []
        if error := values.get("error"):
            notices.append(Notice("bad", str(error)))
        return self.fragment(template, status, notices=notices, **values)

    def fragment(self, template: str, status: int = 200, /, **values: Any) -> Response:
        """Part of a page, for an element with `data-live`."""
        shared = {
            "user": self._session and self._session.user,
            "csrf_token": getattr(self.request.state, "csrf_token", ""),
            "path": self.request.scope["path"],
            "is_demo": self.console.models is not None,
        }
        return HTMLResponse(TEMPLATES.get_template(template).render(shared | values), status)

    def redirect(self, path: str, notice: str = "", kind: str = "good") -> Response:
        """The answer to a POST."""
        if notice:
            self.session.notices.append(Notice(kind, notice))
        return RedirectResponse(path, 303)

    def audit(self, event: str, **details: Any) -> None:
        audit.record_alone(self.store, event, **details, by=audit.account())
        if self._session:
            self._session.audited.add((event, repr(details)))

    def audit_once(self, event: str, **details: Any) -> None:
        """For what a page goes on to fetch: nothing is written if this session has the entry."""
        if (event, repr(details)) not in self.session.audited:
            self.audit(event, **details)


async def _visitor(request: Request) -> Visitor:
    return Visitor(request)


Visit = Annotated[Visitor, Depends(_visitor)]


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
