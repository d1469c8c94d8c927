"""Login sessions and failed logins. Both are kept in memory, so a restart logs everybody out."""

import secrets
import threading
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from node.admin import logins
from node.admin.logins import User
from node.config.console import ConsoleSection
from node.storage.store import Store

USED = "u."
"""Begins the token of a browser in which somebody is, or has been, logged in."""
WINDOW_SECONDS = 300
FAILURES_OF_NAME_AT_ADDRESS = 5
FAILURES_OF_NAME_OR_ADDRESS = 30
"""Higher, so that one person's mistakes do not lock out a ward that shares an address."""


@dataclass(frozen=True)
class Notice:
    """A message at the top of a page. `kind` is a CSS class: good, warning or bad."""

    kind: str
    text: str


@dataclass
class LoginSession:
    """One user's login in one browser."""

    user: User
    begun_at: float
    used_at: float
    notices: list[Notice] = field(default_factory=list)
    """To be shown on the next page."""
    audited: set[tuple[str, str]] = field(default_factory=set)
    kept: dict[str, Any] = field(default_factory=dict)
    """What a page must remember between requests, and may not put in a URL or a file."""


def new_token() -> str:
    return secrets.token_urlsafe(32)


class Sessions:
    """The open sessions, by the token in each browser's cookie."""

    def __init__(self, settings: ConsoleSection, store: Store) -> None:
        self._settings, self._store = settings, store
        self._by_token: dict[str, LoginSession] = {}
        self._lock = threading.Lock()

    def begin(self, user: User) -> str:
        token = USED + new_token()
        with self._lock:
            self._by_token[token] = LoginSession(user, monotonic(), monotonic())
        return token

    def end(self, token: str) -> None:
        with self._lock:
            self._by_token.pop(token, None)

    def find(self, token: str, counts_as_use: bool) -> LoginSession | None:
        """Returns None if the session has expired, or its user was changed or removed."""
        with self._lock:
            self._by_token = {t: s for t, s in self._by_token.items() if not self._has_expired(s)}
            session = self._by_token.get(token)
        if session is None or not self._is_still_valid(session.user):
            self.end(token)
            return None
        if counts_as_use:
            session.used_at = monotonic()
        return session

    def users(self) -> list[User]:
        """Those who are logged in."""
        with self._lock:
            present = {s.user for s in self._by_token.values() if not self._has_expired(s)}
        return sorted(filter(self._is_still_valid, present), key=lambda each: each.name)

    def after_a_logout(self) -> str:
        return USED + new_token()

    def follows_another(self, token: str) -> bool:
        """Whether somebody was logged in with this browser, and has logged out or timed out."""
        return token.startswith(USED)

    def _is_still_valid(self, user: User) -> bool:
        return not user.is_local or logins.user_named(self._store, user.name) == user

    def _has_expired(self, session: LoginSession) -> bool:
        return monotonic() > min(
            session.used_at + self._settings.idle_minutes * 60,
            session.begun_at + self._settings.session_hours * 3600,
        )


class Throttle:
    """Slows the guessing of passwords. It acts the same whether or not a user name exists."""

    def __init__(self) -> None:
        self._failed: list[tuple[str, str, float]] = []  # user name, address and time
        self._lock = threading.Lock()

    def admits(self, name: str, address: str) -> bool:
        """Counts the attempt as failed until `forgive`, so that parallel guesses gain nothing."""
        with self._lock:
            self._failed = [each for each in self._failed if each[2] > monotonic() - WINDOW_SECONDS]
            addresses_of_name = [a for n, a, _ in self._failed if n == name]
            of_address = sum(a == address for _, a, _ in self._failed)
            if (
                addresses_of_name.count(address) >= FAILURES_OF_NAME_AT_ADDRESS
                or max(len(addresses_of_name), of_address) >= FAILURES_OF_NAME_OR_ADDRESS
            ):
                return False
            self._failed.append((name, address, monotonic()))
            return True

    def forgive(self, name: str, address: str) -> None:
        """Clears the failures of a user who has given the right password."""
        with self._lock:
            self._failed = [each for each in self._failed if each[:2] != (name, address)]
