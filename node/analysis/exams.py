"""Chooses the images that the handlers are given, for serving and for training.

A study's CT series are located one by one, best first, until one covers the cancer's site.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.finding import counted
from handlers.geometry.cutting import ABOVE_CONDYLES_MM, BELOW_LARYNX_MM, LEAST_BELOW_LARYNX_MM
from handlers.geometry.images import Collage, Endoscopy, Scan
from handlers.geometry.volume import Volume
from handlers.kinds.locator.locating import locate
from models.errors import HyoidError
from models.grid import Array
from models.locator.anatomy import STRUCTURES, Anatomy
from models.locator.locator import Locator
from node.analysis.result import Exam
from node.base.pauses import may_pause
from node.base.stopwatch import stage
from node.imaging import endoscopy
from node.imaging.nifti import read_nifti
from node.imaging.parsing import UnreadableError
from node.imaging.photos import read_photo
from node.imaging.reading import DicomFile
from node.imaging.series_choice import Candidate, rank_series, series_name

Locate = Callable[[Volume], Anatomy]


def locating_with(locator: Locator) -> Locate:
    return lambda volume: locate(volume, locator)


class StudyImages:
    """A study's CT or, where it has none, its endoscopy."""

    def __init__(
        self, files: Sequence[DicomFile], locate: Locate, stated_nasal: bool = False
    ) -> None:
        self._files, self._stated_nasal = files, stated_nasal
        self.series = SeriesSearch(files, locate)

    def exam_for(self, site: Site | None) -> Exam:
        """It may be asked again once the chart has named the site: no series is located twice."""
        try:
            return self.series.best_for(site)
        except NoSeriesError:
            if not any(endoscopy.is_endoscopic(file.header) for file in self._files):
                raise
        return _endoscopy(self._files, self._stated_nasal)


def exam_in_study(files: Sequence[DicomFile], locator: Locator, site: Site | None = None) -> Exam:
    return StudyImages(files, locating_with(locator)).exam_for(site)


def exam_in_nifti(path: Path, locator: Locator) -> Exam:
    return exam_in_volume(read_nifti(path), locating_with(locator))


def exam_in_volume(volume: Volume, locate: Locate) -> Exam:
    description = f"a NIfTI volume of {len(volume.origins)} slices"
    return Exam(Scan(volume, locate(volume)), description)


def exam_in_photos(paths: Sequence[Path]) -> Exam:
    description = counted(len(paths), "photograph")
    return Exam(Endoscopy(tuple(map(read_photo, paths))), description)


def exam_in_collage(decode: Callable[[], Array]) -> Exam:
    return Exam(Collage(decode), "a collage of four slices")


def _endoscopy(files: Sequence[DicomFile], stated_nasal: bool) -> Exam:
    stills = endoscopy.colour_stills(files)
    if not stills:
        raise NoSeriesError("no endoscopic still in 8-bit colour; video is not read")
    regions = [endoscopy.is_nasal(each.header) for each in stills]
    # One look at the throat and nose may be filed as a series for each.
    kept = [each for each, nasal in zip(stills, regions, strict=True) if nasal is not False]
    is_nasal = (True in regions or stated_nasal or None) if kept else False
    description = counted(len(kept or stills), "endoscopic image")
    if kept and len(kept) < len(stills):
        description += f"; {len(stills) - len(kept)} more, of another region, left out"
    photos = tuple(map(endoscopy.photo_in, kept or stills))
    return Exam(Endoscopy(photos, is_nasal), description, (kept or stills)[0].header)


@dataclass(frozen=True)
class Region:
    """A located structure, and how far the scan must go on beyond it."""

    structure: str
    below_mm: float = 0.0
    above_mm: float = 0.0


REGIONS = {
    Site.LARYNX: Region("larynx", below_mm=LEAST_BELOW_LARYNX_MM),
    Site.HYPOPHARYNX: Region("larynx", below_mm=LEAST_BELOW_LARYNX_MM),
    Site.OROPHARYNX: Region("mandible"),
    Site.ORAL_CAVITY: Region("mandible", above_mm=ABOVE_CONDYLES_MM),
    Site.NASOPHARYNX: Region("mandible", above_mm=ABOVE_CONDYLES_MM),
}
ABSENT, IN_PART, WHOLE = range(3)
COMPLETE = len(STRUCTURES), True, True
LOWER_NECK_MM = 50.0
"""Below the mandible."""


class NoSeriesError(HyoidError):
    """The study has no images that can be assessed."""

    pass


class SeriesSearch:
    """Finds a study's best CT series. Each series is located only when needed, and only once."""

    def __init__(self, files: Sequence[DicomFile], locate: Locate) -> None:
        with stage("headers"):
            self._waiting, self._unusable = rank_series(files)
        self.candidates = tuple(self._waiting)
        self._locate = locate
        self._scan_of: dict[Candidate, Scan] = {}
        self._located: list[tuple[Candidate, Scan]] = []

    def best_for(self, site: Site | None) -> Exam:
        region = REGIONS.get(site) if site else None
        tried = []
        for candidate, scan in self._scans():
            tried.append((candidate, scan))
            if _completeness(scan) == COMPLETE and (not region or _cover(scan, region) == WHOLE):
                break
        if not tried:
            reasons = "; ".join(self._unusable[:3]) or "no CT slices"
            raise NoSeriesError(f"no usable axial CT series ({reasons})")
        if region and (best := max(_cover(scan, region) for _, scan in tried)) != ABSENT:
            tried = [(candidate, scan) for candidate, scan in tried if _cover(scan, region) == best]
            # More anatomy away from the cancer does not make up for a poor picture of it.
            if tried[0][0].is_diagnostic:
                tried = [(candidate, scan) for candidate, scan in tried if candidate.is_diagnostic]
        elif region and region.structure == "larynx":  # as after a laryngectomy
            tried = [(c, scan) for c, scan in tried if _reaches_the_lower_neck(scan)] or tried
        candidate, scan = max(tried, key=lambda each: _completeness(each[1]))
        return Exam(scan, candidate.describe(), candidate.stack.header)

    def scan_of(self, candidate: Candidate) -> Scan:
        """Raises UnreadableError if its pixels cannot be decoded."""
        if candidate not in self._scan_of:
            may_pause()
            with stage("locating"):
                anatomy = self._locate(candidate.volume)
            scan = Scan(candidate.volume, anatomy, candidate.has_contrast, candidate.hides_iodine)
            self._scan_of[candidate] = scan
        return self._scan_of[candidate]

    def _scans(self) -> Iterator[tuple[Candidate, Scan]]:
        yield from self._located
        while self._waiting:
            candidate = self._waiting.pop(0)
            try:
                scan = self.scan_of(candidate)
            except UnreadableError as fault:
                self._unusable.insert(0, f"{series_name(candidate.stack.header)}: {fault}")
                continue
            self._located.append((candidate, scan))
            yield self._located[-1]


def _cover(scan: Scan, region: Region) -> int:
    if (structure := scan.anatomy.whole.get(region.structure)) is None:
        return ABSENT
    x, y, _ = structure.centre
    low, high = structure.low[2] - region.below_mm, structure.high[2] + region.above_mm
    ends = np.array([[x, y, low], [x, y, high]])
    is_whole = scan.volume.covers(ends).all() and not scan.volume.lacks_slices_between(*ends)
    return WHOLE if is_whole else IN_PART


def _reaches_the_lower_neck(scan: Scan) -> bool:
    if (mandible := scan.anatomy.whole.get("mandible")) is None:
        return False
    below = np.array([*mandible.centre[:2], mandible.low[2] - LOWER_NECK_MM])
    return bool(scan.volume.covers(below))


def _completeness(scan: Scan) -> tuple[int, bool, bool]:
    """Handlers read between the structures too, and on below the larynx."""
    whole = scan.anatomy.whole.values()
    if not whole:
        return 0, False, False
    x, y, _ = np.mean([each.centre for each in whole], axis=0)
    low, high = min(each.low[2] for each in whole), max(each.high[2] for each in whole)
    top, bottom = np.array([x, y, high]), np.array([x, y, low - BELOW_LARYNX_MM])
    has_holes = scan.volume.lacks_slices_between(bottom, top)
    goes_on_below = scan.volume.covers(np.array([x, y, low - LEAST_BELOW_LARYNX_MM]))
    return len(whole), not has_holes, bool(goes_on_below)
