"""Who is logged in. Kept in memory alone, so a restart logs everybody out."""

import secrets
import threading
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from node.admin import logins
from node.admin.logins import User
from node.config.console import ConsoleSection
from node.storage.store import Store


@dataclass(frozen=True)
class Notice:
    kind: str
    """The stylesheet's class: good, warning or bad."""
    text: str


@dataclass
class LoginSession:
    user: User
    begun_at: float
    used_at: float
    notices: list[Notice] = field(default_factory=list)
    """For the next page that is shown."""
    audited: set[tuple[str, str]] = field(default_factory=set)
    kept: dict[str, Any] = field(default_factory=dict)
    """Whatever a page must remember between requests, and may put in no URL and no file."""


def new_token() -> str:
    return secrets.token_urlsafe(32)


class Sessions:
    def __init__(self, settings: ConsoleSection, store: Store) -> None:
        self._settings, self._store = settings, store
        self._by_token: dict[str, LoginSession] = {}
        self._lock = threading.Lock()

    def begin(self, user: User) -> str:
        token = new_token()
        with self._lock:
            self._by_token[token] = LoginSession(user, monotonic(), monotonic())
        return token

    def end(self, token: str) -> None:
        with self._lock:
            self._by_token.pop(token, None)

    def find(self, token: str, counts_as_use: bool) -> LoginSession | None:
        with self._lock:
            self._by_token = {t: s for t, s in self._by_token.items() if not self._has_expired(s)}
            session = self._by_token.get(token)
        if session is None:
            return None
        if logins.user_named(self._store, session.user.name) != session.user:
            self.end(token)
            return None
        if counts_as_use:
            session.used_at = monotonic()
        return session

    def _has_expired(self, session: LoginSession) -> bool:
        return monotonic() > min(
            session.used_at + self._settings.idle_minutes * 60,
            session.begun_at + self._settings.session_hours * 3600,
        )
