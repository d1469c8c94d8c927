"""Prepares one row's images with the handler's own preparation, through the cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from handlers.clinical.sites import Site
from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.task import Task
from handlers.errors import NotAssessedError
from handlers.geometry.images import Photo, Plane, ViewPlan, Views
from handlers.kinds.common.seen import photo_mark, scan_mark
from models.bundle import Bundle
from models.errors import HyoidError
from models.grid import Array
from models.locator.locator import Locator
from models.scratch import Kept, Scratch
from models.segmenter.unet.pool import TISSUE_HU
from node.analysis.result import Exam
from node.cohort.folder import EncryptedScan
from node.imaging.identity import Identity, age_years, scanned_at
from node.imaging.nifti import read_nifti
from node.monitoring.drift import scanner_of, traits_of
from node.training.cache import CacheEntry, require_writable
from node.training.scans import open_exam

THICKER_MM = (3.0, 5.0)
RESCANNED = "slices of "
LARGEST_LESION = 0.9
"""As a share of the tissue in the views."""


class ImageFacts(BaseModel):
    """What the images say of themselves."""

    not_assessed: str = ""
    age: float | None = None
    sex: str | None = None
    scanner: str = ""
    study_date: date | None = None
    traits: dict[str, str] = {}
    has_burned_in_text: bool = False


@dataclass(frozen=True)
class PreparedImages:
    """One cohort row's images, as the network will read them."""

    facts: ImageFacts
    pixels: Kept | None = None
    marks: tuple[bytes, ...] = ()
    lesion: Kept | None = None
    rescanned: Callable[[], Iterator[tuple[str, Array]]] = lambda: iter(())
    """Read from the cache when asked for: only test patients need them."""


class Preparer:
    """Prepares the images of a cohort's rows, and keeps them in the cache."""

    def __init__(
        self,
        task: Task,
        plan: ViewPlan,
        locator: Bundle,
        cache: Path,
        scratch: Scratch | None = None,
    ) -> None:
        require_writable(cache)
        self.scratch = scratch or Scratch(cache)
        self._task, self._plan, self._cache = task, plan, cache
        self._locator = Locator.load(locator)
        self._method = (
            f"{task.name}/{plan.model_dump_json()}/{locator.sha256}/{[*ImageFacts.model_fields]}"
            f"/{[each.if_contradicted for each in task.criteria]}"
        )

    def prepared(
        self, path: Path | EncryptedScan, lesion_path: Path | None, site: Site | None = None
    ) -> PreparedImages:
        if site is None and len(self._task.sites) == 1:
            (site,) = self._task.sites
        method = f"{self._method}/{site}"
        entry = CacheEntry.of(self._cache, filter(None, (path, lesion_path)), method)
        if (arrays := entry.read()) is None:
            with open_exam(path, self._locator, site) as exam:
                arrays = self._arrays(exam, lesion_path)
            entry.write(arrays)

        def rescanned() -> Iterator[tuple[str, Array]]:
            stored = entry.read() or {}
            return ((name, stored[name]) for name in sorted(stored) if name.startswith(RESCANNED))

        facts = ImageFacts.model_validate_json(arrays["facts"].tobytes())
        marks = tuple(mark.tobytes() for mark in arrays.get("marks", ()))
        kept = {e: self.scratch.keep(arrays[e]) for e in ("pixels", "lesion") if e in arrays}
        return PreparedImages(facts, kept.get("pixels"), marks, kept.get("lesion"), rescanned)

    def _arrays(self, exam: Exam, lesion_path: Path | None) -> dict[str, Array]:
        task, facts, case = self._task, _facts_in(exam), Case(exam.images)
        if exam.modality != task.modality:
            raise HyoidError(
                f"path holds {exam.description}, and {task.name} reads {task.modality}"
            )
        arrays = {}
        try:
            criteria.assumptions(case, task.criteria)
            views = task.prepare(case, self._plan)
        except NotAssessedError as reason:
            facts.not_assessed = str(reason)
        else:
            arrays = {"pixels": views.pixels, "marks": _marks_of(views), **self._rescanned(exam)}
            # An empty mask shows no place, so it can neither teach one nor score a heatmap.
            if lesion_path and exam.scan and (lesion := _lesion_on(views, lesion_path)).any():
                arrays["lesion"] = lesion
        return arrays | {"facts": np.frombuffer(facts.model_dump_json().encode(), np.uint8)}

    def _rescanned(self, exam: Exam) -> dict[str, Array]:
        if (scan := exam.scan) is None:
            return {}
        thicker = {
            f"{RESCANNED}{mm:.0f} mm": replace(scan, volume=scan.volume.thickened_to(mm))
            for mm in THICKER_MM
            if mm > 1.25 * scan.volume.thickness_mm
        }
        return {
            name: self._task.prepare(Case(each), self._plan).pixels
            for name, each in thicker.items()
        }


def _facts_in(exam: Exam) -> ImageFacts:
    if (header := exam.header) is None:
        return ImageFacts()
    moment = scanned_at(header)
    return ImageFacts(
        age=age_years(header),
        sex=Identity.of(header).sex,
        scanner=scanner_of(header),
        study_date=moment and moment.date(),
        traits=traits_of(exam),
        has_burned_in_text=exam.has_burned_in_text,
    )


def _marks_of(views: Views) -> Array:
    photos = [photo_mark(each.decode()) for each in views.places if isinstance(each, Photo)]
    return np.array([list(mark) for mark in photos or [scan_mark(views.pixels)]], np.uint8)


def _lesion_on(views: Views, path: Path) -> Array:
    drawn = read_nifti(path)
    if any(drawn.decode(k).min() < 0 for k in range(len(drawn.origins))):
        raise HyoidError("mask_lesion has negative values. Check that it is not the CT")
    # This threshold suits a label map and a map of probabilities alike.
    mask = replace(drawn, decode=lambda k: (drawn.decode(k) > 0.5).astype(np.float32))
    planes = [each for each in views.places if isinstance(each, Plane)]
    positions = np.stack([plane.positions(views.pixels.shape[1]) for plane in planes])
    if not mask.covers(positions).any():
        raise HyoidError("mask_lesion lies outside the scan")
    lesion = np.asarray(mask.sample(positions, outside=0) > 0.5)
    tissue = views.pixels > TISSUE_HU
    if lesion[tissue].sum() > LARGEST_LESION * tissue.sum():
        raise HyoidError("mask_lesion covers nearly all of the neck. Check that it is not the CT")
    return lesion
