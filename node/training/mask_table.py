"""Reads a table of scans with a `mask_NAME` column for each structure."""

import hashlib
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np
from pydicom import Dataset

from handlers.clinical.sites import Site
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from handlers.kinds.common.contoured import ContouredPatient
from models.errors import HyoidError
from models.grid import HU_RANGE
from models.locator.locator import Locator
from models.segmenter.settings import Label, Role
from node.base.progress import each_with_progress
from node.cohort import cells
from node.cohort.folder import EncryptedScan
from node.cohort.table import TableRow, column_name, parse_rows, read_table
from node.config.contours import ContoursSection
from node.imaging.identity import age_years
from node.imaging.nifti import is_nifti
from node.monitoring.drift import traits_of
from node.storage.keys import SiteKey
from node.training.masks import nifti_mask
from node.training.roi_masks import ABSENT, RoiMatcher, open_reference
from node.training.scans import only_series, open_exam

log = logging.getLogger(__name__)

NO_MASK = "the row names no mask"
SAME_PATIENT = "an earlier row has the same patient"
SAME_SCAN = "an earlier row has the same scan, under another ID"


@dataclass(frozen=True)
class _Entry:
    row: TableRow
    patient_id: str
    path: Path
    site: Site | None
    age: float | None
    masks: Mapping[Label, Path | None]

    @classmethod
    def parse(cls, columns: Mapping[str, Label], row: TableRow) -> Self:
        masks = {
            label: None if cell.lower() == ABSENT else row.path(name)
            for name, label in columns.items()
            if (cell := row.optional(name))
        }
        return cls(
            row, cells.patient_id(row), row.path("path"), cells.site(row), cells.age(row), masks
        )

    def masks_on(
        self, volume: Volume, header: Dataset | None, rois: RoiMatcher
    ) -> dict[str, Mask | None]:
        placed: dict[str, Mask | None] = {}
        opened = cache(open_reference)
        for label, path in self.masks.items():
            try:
                if path is None:
                    placed[label.name] = None
                elif is_nifti(path):
                    is_label_map = list(self.masks.values()).count(path) > 1
                    placed[label.name] = nifti_mask(path, volume, label, is_label_map)
                else:
                    placed[label.name] = rois.mask(label, opened(path), volume, header)
            except HyoidError as fault:
                raise HyoidError(f"mask_{label.name}: {fault}") from fault
        return placed


class MaskTable:
    """The `ContouredCohort`. Only one patient's images are in memory at a time."""

    def __init__(
        self,
        entries: Sequence[_Entry],
        left_out: Mapping[str, Sequence[int]],
        locator: Locator,
        rois: RoiMatcher,
        marks: Mapping[int, bytes],
    ) -> None:
        self._marks = marks
        self._entries, self._locator = {each.row.number: each for each in entries}, locator
        self.rows: Sequence[int] = list(self._entries)
        self.left_out, self._rois = left_out, rois

    @classmethod
    def read(
        cls,
        table: Path,
        labels: Sequence[Label],
        locator: Locator,
        roi_names: ContoursSection,
        key: SiteKey | None = None,
    ) -> Self:
        """Checks every cell and then every file, so that no fault ends hours of later work."""
        rows = read_table(table, ("patient_id", "path"))
        entries = parse_rows(rows, partial(_Entry.parse, _mask_columns(table, rows, labels)))
        rois = RoiMatcher(labels, roi_names)
        by_row = {each.row.number: each for each in entries if each.masks}

        def checked(row: TableRow) -> tuple[int, bytes]:
            with only_series(by_row[row.number].path) as (volume, header):
                by_row[row.number].masks_on(volume, header, rois)
                return row.number, _fingerprint(volume)

        contoured = [each.row for each in by_row.values()]
        marks = dict(parse_rows(each_with_progress(f"Checking {table.name}", contoured), checked))
        kept, left_out, patients, scans = [], defaultdict(list), set(), set()
        for entry in entries:
            number = entry.row.number
            if not entry.masks:
                left_out[NO_MASK].append(number)
                continue
            if entry.patient_id in patients:
                left_out[SAME_PATIENT].append(number)
            elif marks[number] in scans:
                left_out[SAME_SCAN].append(number)
            else:
                kept.append(entry)
            patients.add(entry.patient_id)
            scans.add(marks[number])
        return cls(kept, dict(left_out), locator, rois, marks)

    @contextmanager
    def open(self, row: int) -> Iterator[ContouredPatient]:
        entry = self._entries[row]
        with open_exam(entry.path, self._locator, entry.site) as exam:
            assert exam.scan is not None
            age = age_years(exam.header) if entry.age is None and exam.header else entry.age
            masks = entry.masks_on(exam.scan.volume, exam.header, self._rois)
            yield ContouredPatient(exam.scan, masks, entry.site, age, traits_of(exam))

    @contextmanager
    def open_unlocated(self, row: int) -> Iterator[tuple[Volume, dict[str, Mask | None]]]:
        """The scan and its masks, without running the locator."""
        entry = self._entries[row]
        with only_series(entry.path) as (volume, header):
            yield volume, entry.masks_on(volume, header, self._rois)

    def patient_id(self, row: int) -> str:
        return self._entries[row].patient_id

    def fingerprint(self, row: int) -> str:
        return self._marks[row].hex()

    def contoured(self, row: int) -> list[str]:
        return [label.name for label in self._entries[row].masks]

    def sources(self, row: int) -> list[Path | EncryptedScan]:
        entry = self._entries[row]
        return [entry.path, *filter(None, entry.masks.values())]

    def recipe(self, row: int) -> str:
        """All but `sources` that decides the row's masks. A cache's key needs both."""
        drawn = [(label, bool(path)) for label, path in self._entries[row].masks.items()]
        return repr((drawn, self._rois))


def mask_names(table: Path, key: SiteKey | None = None) -> dict[str, Role | None]:
    """Each structure that some row has, as the header spells it. A table gives no roles."""
    rows = read_table(table, ("patient_id", "path"))
    return {
        re.sub(r"(?i)^\s*mask[\s_-]+", "", heading).strip(): None
        for column, heading in rows[0].headings.items()
        if re.fullmatch("mask_.+", column) and any(row.optional(column) for row in rows)
    }


def _mask_columns(
    table: Path, rows: Sequence[TableRow], labels: Sequence[Label]
) -> dict[str, Label]:
    columns: dict[str, Label] = {}
    for label in labels:
        if (other := columns.setdefault(column_name(f"mask_{label.name}"), label)) != label:
            raise HyoidError(
                f"A table cannot tell the labels {other.name!r} and {label.name!r} apart. Rename "
                "one in the model's files, and import it again."
            )
    filled = {name for row in rows for name in row.cells if row.optional(name)}
    if not filled & set(columns):
        wanted = ", ".join(f"mask_{each.name}" for each in labels)
        raise HyoidError(f"{table} names no mask of this model's. Give the columns {wanted}.")
    if unused := sorted(name for name in filled - set(columns) if name.startswith("mask_")):
        log.warning("the model reports no structure for these columns: %s", ", ".join(unused))
    return columns


def _fingerprint(volume: Volume) -> bytes:
    """It is the same for a copy in another file format, or with its slices turned or mirrored."""
    digest = hashlib.sha256()
    for k in range(len(volume.origins)):
        hu = np.rint(volume.decode(k)).clip(*HU_RANGE).astype(np.int64)
        digest.update(np.bincount(hu.ravel() - HU_RANGE[0]).data)
    return digest.digest()
