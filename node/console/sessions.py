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


WINDOW_SECONDS = 300
OF_A_NAME_AT_AN_ADDRESS = 5
OF_A_NAME_OR_AN_ADDRESS = 30
"""Higher, so that one person's slips do not lock out a ward that shares an address."""


@dataclass(frozen=True)
class _Attempt:
    name: str
    address: str
    at: float


class Throttle:
    def __init__(self) -> None:
        self._failed: list[_Attempt] = []
        self._lock = threading.Lock()

    def admits(self, name: str, address: str) -> bool:
        """An attempt counts as failed until it is forgiven, so many at once gain nothing."""
        with self._lock:
            self._failed = [each for each in self._failed if each.at > monotonic() - WINDOW_SECONDS]
            of_name = [each for each in self._failed if each.name == name]
            of_address = [each for each in self._failed if each.address == address]
            if (
                sum(each.name == name for each in of_address) >= OF_A_NAME_AT_AN_ADDRESS
                or max(len(of_name), len(of_address)) >= OF_A_NAME_OR_AN_ADDRESS
            ):
                return False
            self._failed.append(_Attempt(name, address, monotonic()))
            return True

    def forgive(self, name: str, address: str) -> None:
        with self._lock:
            self._failed = [e for e in self._failed if (e.name, e.address) != (name, address)]
