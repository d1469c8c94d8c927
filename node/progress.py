"""Progress bars, with the time left."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)

T = TypeVar("T")


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the count done so far."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description:<34}", markup=False),
        BarColumn(28),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    with Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done: bar.update(task, completed=done)


def each_with_progress(description: str, items: Sequence[T]) -> Iterator[T]:
    with progress(description, len(items)) as advance:
        for done, item in enumerate(items, 1):
            yield item
            advance(done)
