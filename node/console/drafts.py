"""What users have typed into forms and not yet saved.

It is kept in the node's memory and never in the browser, because a note may name a patient. It
belongs to the user and not to the session, so that it is still there after an idle logout.
"""

import threading
from time import monotonic

from node.admin.logins import User

MOST_A_USER = 50

Fields = dict[str, str]


class Drafts:
    """Each user's unsaved forms, by the address that each form posts to."""

    def __init__(self, kept_seconds: float) -> None:
        self._kept_seconds, self._lock = kept_seconds, threading.Lock()
        self._by_user: dict[tuple[bool, str], dict[str, tuple[float, Fields]]] = {}

    def keep(self, user: User, action: str, fields: Fields) -> None:
        with self._lock:
            own = self._current(user)
            own.pop(action, None)
            own[action] = monotonic(), fields
            if len(own) > MOST_A_USER:
                del own[next(iter(own))]

    def drop(self, user: User, action: str) -> None:
        with self._lock:
            self._current(user).pop(action, None)

    def drop_all(self, user: User) -> None:
        with self._lock:
            self._current(user).clear()

    def of(self, user: User, action: str) -> Fields:
        with self._lock:
            return self._current(user).get(action, (0, {}))[1]

    def _current(self, user: User) -> dict[str, tuple[float, Fields]]:
        oldest = monotonic() - self._kept_seconds
        for whose, own in list(self._by_user.items()):
            self._by_user[whose] = {
                action: kept for action, kept in own.items() if kept[0] > oldest
            }
        return self._by_user.setdefault((user.is_local, user.name), {})
