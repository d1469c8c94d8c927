"""Spreads over the cores such work as decoding, which lets go of Python's lock."""

import os
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[Item], Result], items: Collection[Item]) -> list[Result]:
    """In order. Each call has its own threads, so that `work` may call it too."""
    if len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(MOST_THREADS) as threads:
        return list(threads.map(work, items))
