"""Scans with the contours that people drew on them, as a segmenter is scored or trained on."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from handlers.clinical.sites import Site
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask


@dataclass(frozen=True)
class ContouredPatient:
    """One patient's scan and masks. The scan can be decoded only while it is open."""

    scan: Scan
    masks: Mapping[str, Mask | None]
    """By the label's name. None if it is truly absent. One that was not contoured has no key."""
    site: Site | None
    age: float | None
    traits: Mapping[str, str]
    """How the images were made, for monitoring."""


class ContouredCohort(Protocol):
    """A table whose files have all been checked. It holds no images."""

    rows: Sequence[int]
    """The numbers of the rows to use: one for each patient, and no scan twice."""
    left_out: Mapping[str, Sequence[int]]
    """The other rows, under the reason for each."""

    def open(self, row: int) -> AbstractContextManager[ContouredPatient]: ...
