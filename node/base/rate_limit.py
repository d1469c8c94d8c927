"""Spares another system by spacing the requests to it."""

import time
from collections import deque


class RateLimit:
    """Each call waits, so that at most `most` calls return within any `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self._seconds = seconds
        self._began: deque[float] = deque(maxlen=most)

    def __call__(self) -> None:
        if len(self._began) == self._began.maxlen:
            time.sleep(max(self._began[0] + self._seconds - time.monotonic(), 0))
        self._began.append(time.monotonic())
