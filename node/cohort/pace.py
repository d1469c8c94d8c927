"""Keeps a build from crowding out the hospital's own work."""

import time
from collections import deque


class Pace:
    """Called before each use, it lets no more than `most` begin within any `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most, self._seconds = most, seconds
        self._began: deque[float] = deque(maxlen=most)

    def __call__(self) -> None:
        if len(self._began) == self._most:
            time.sleep(max(self._began[0] + self._seconds - time.monotonic(), 0))
        self._began.append(time.monotonic())
