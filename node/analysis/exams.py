"""Chooses the images that the handlers are given. Serving and training both come through here."""

from collections.abc import Callable, Sequence
from pathlib import Path

from handlers.clinical.sites import Site
from handlers.contract.finding import counted
from handlers.geometry.images import Collage, Endoscopy, Scan
from handlers.kinds.locator.locating import locate
from models.grid import Array
from models.locator.locator import Locator
from node.analysis.result import Exam
from node.analysis.series_search import NoSeriesError, SeriesSearch
from node.imaging import endoscopy
from node.imaging.nifti import read_nifti
from node.imaging.photos import read_photo
from node.imaging.reading import DicomFile


class StudyImages:
    """A study's CT or, where it has none, its endoscopy."""

    def __init__(
        self, files: Sequence[DicomFile], locator: Locator, stated_nasal: bool = False
    ) -> None:
        self._files, self._stated_nasal = files, stated_nasal
        self._series = SeriesSearch(files, lambda volume: locate(volume, locator))

    def exam_for(self, site: Site | None) -> Exam:
        """It may be asked again once the chart has named the site: no series is located twice."""
        try:
            return self._series.best_for(site)
        except NoSeriesError:
            if not any(endoscopy.is_endoscopic(file.header) for file in self._files):
                raise
        return _endoscopy(self._files, self._stated_nasal)


def exam_in_study(files: Sequence[DicomFile], locator: Locator, site: Site | None = None) -> Exam:
    return StudyImages(files, locator).exam_for(site)


def exam_in_nifti(path: Path, locator: Locator) -> Exam:
    volume = read_nifti(path)
    description = f"a NIfTI volume of {len(volume.origins)} slices"
    return Exam(Scan(volume, locate(volume, locator)), description)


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
