"""Progress bars, with the time left."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

FIRST_LINE_SECONDS, LINE_SECONDS = 5, 15


@contextmanager
def progress(
    description: str, total: int, may_resume: bool = False
) -> Iterator[Callable[[float], None]]:
    """Shows a bar, and gives a function to call with the count done so far.

    With `may_resume`, the first count is work from an earlier run and is left out of the time left.
    """
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description:<34}", markup=False),
        BarColumn(28),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task, is_first = bar.add_task(description, total=total), True

        def advance(done: float) -> None:
            nonlocal is_first
            if is_first and done and may_resume:
                resumed = f"{description}, resumed at {done:.0f}"
                bar.reset(task, completed=int(done), description=resumed)
            bar.update(task, completed=done)
            is_first = False

        yield advance


def delayed_progress(description: str) -> Callable[[float], None]:
    """Gives a function to call with the share that is done. Work that is quick shows nothing.

    It prints lines and not a bar, because the work may end with an error at any moment.
    """
    console, began_at = Console(stderr=True), time.monotonic()
    next_at = began_at + FIRST_LINE_SECONDS

    def show(share: float) -> None:
        nonlocal next_at
        if (now := time.monotonic()) >= next_at and 0 < share < 1:
            left = timedelta(seconds=round((now - began_at) * (1 - share) / share))
            console.out(f"{description}: {share:.0%} done, about {left} left", highlight=False)
            next_at = now + LINE_SECONDS

    return show


def each_with_progress(description: str, items: Sequence[T]) -> Iterator[T]:
    with progress(description, len(items)) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done)


def say(text: str) -> None:
    """A finding that should not wait for the end of the work."""
    Console(stderr=True).out(text, highlight=False)
