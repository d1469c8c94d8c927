"""Lets the analysis of a large study pause between its steps, so that a small one can go ahead."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_PAUSE: ContextVar[Callable[[], None] | None] = ContextVar("pause", default=None)


@contextmanager
def pausing(pause: Callable[[], None] | None) -> Iterator[None]:
    """Inside this block, and in this thread alone, `may_pause` calls `pause`."""
    token = _PAUSE.set(pause)
    try:
        yield
    finally:
        _PAUSE.reset(token)


def may_pause() -> None:
    """Call it only where no lock or transaction is held."""
    if pause := _PAUSE.get():
        pause()


def with_pauses(items: Iterable[Item]) -> Iterator[Item]:
    for item in items:
        may_pause()
        yield item
