"""Measures how long each stage of an analysis takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

REST = "other"
_RUNNING: ContextVar[dict[str, float]] = ContextVar("stages")


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Gives the seconds spent in each stage. The figures are complete once the block ends."""
    seconds: dict[str, float] = {}
    token, began = _RUNNING.set(seconds), time.perf_counter()
    try:
        yield seconds
    finally:
        _RUNNING.reset(token)
        seconds[REST] = time.perf_counter() - began - sum(seconds.values())


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Adds this block's time to the running stopwatch, if there is one. Stages must not nest."""
    seconds, began = _RUNNING.get({}), time.perf_counter()
    try:
        yield
    finally:
        seconds[name] = seconds.get(name, 0) + time.perf_counter() - began


def in_words(seconds: dict[str, float]) -> str:
    stages = ", ".join(f"{name} {spent:.2f}" for name, spent in seconds.items())
    return f"{sum(seconds.values()):.2f} s: {stages}"
