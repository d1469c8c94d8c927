"""Scans with the contours that people drew on them, as a segmenter is scored or trained on."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import BaseModel

from handlers.clinical.sites import Site
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from models.segmenter.settings import Label
from models.segmenter.unet.scans import ContouredScan, ScanSummary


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

    @property
    def rows(self) -> Sequence[int]:
        """The numbers of the rows to use: one for each patient, and no scan twice."""

    @property
    def left_out(self) -> Mapping[str, Sequence[int]]:
        """The other rows, under the reason for each."""

    def patient_id(self, row: int) -> str: ...

    def site(self, row: int) -> Site | None: ...

    def fingerprint(self, row: int) -> str:
        """Of the scan's voxels: 256 bits, in hexadecimal."""

    def open(self, row: int) -> AbstractContextManager[ContouredPatient]: ...

    def open_unlocated(self, row: int) -> AbstractContextManager[ContouredPatient]:
        """Like `open`, but it does not run the locator."""


class ScanFacts(BaseModel):
    """What training knows of a scan without reading it from the cache."""

    fingerprint: str
    summary: ScanSummary
    leftward_mm: dict[str, float]
    """For each structure that is present, how far it lies to the left of the body's middle."""
    age: float | None
    has_contrast: bool | None
    lacks_slices: bool
    """Through any of its contours."""


class PreparedCohort(Protocol):
    """A contoured cohort whose scans are in the encrypted cache."""

    @property
    def cohort(self) -> ContouredCohort: ...

    @property
    def facts(self) -> Mapping[int, ScanFacts]:
        """By row."""

    def scan(self, row: int) -> ContouredScan: ...

    def version(self, row: int) -> str:
        """It changes if the row's scan or contours do."""


@dataclass(frozen=True)
class StatedPurpose:
    """What a cohort and its manifest say of the segmenter to train. None is for a missing key."""

    labels: Sequence[Label]
    """Every structure of the cohort, with its number in the cohort's label maps if stated."""
    listed: Collection[str]
    """The structures under the manifest's [labels]."""
    title: str | None
    sites: tuple[Site, ...] | None
    region: Literal["scan", "neck"]
    contrast: bool
    credit: str
    licence: str
