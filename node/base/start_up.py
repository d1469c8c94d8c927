"""Makes a process that runs models start sooner."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

HUGE_PAGES = "THP_MEM_ALLOC_ENABLE"
"""Gives large tensors huge pages. Without it, the kernel takes a tenth of the analysis time."""


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For importing torch and loading models. The garbage collector never walks through those."""
    os.environ.setdefault(HUGE_PAGES, "1")
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
