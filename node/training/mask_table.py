"""A segmenter's cohort: a table with a `mask_NAME` column for each structure, or a built one."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from handlers.clinical.sites import Site
from handlers.kinds.common.contoured import ContouredPatient
from models.locator.locator import Locator
from models.segmenter.settings import Label, Role
from node.analysis.result import Exam
from node.base.progress import each_with_progress
from node.cohort.folder import EncryptedScan, Folder, is_built_cohort
from node.cohort.images import fingerprint_of
from node.cohort.roi_patterns import role_of
from node.cohort.table import TableRow, parse_rows, read_table
from node.config.contours import ContoursSection
from node.imaging.identity import age_years
from node.monitoring.drift import traits_of
from node.storage.keys import SiteKey
from node.training.mask_rows import BuiltRow, MaskRow, built_rows, listed_rows
from node.training.roi_masks import RoiMatcher
from node.training.scans import only_series, open_exam

NO_MASK = "the row names no mask"
SAME_PATIENT = "an earlier row has the same patient"
SAME_SCAN = "an earlier row has the same scan, under another ID"


def mask_names(table: Path, key: SiteKey | None = None) -> dict[str, Role | None]:
    """Each structure, as the header or --roi spells it. Only a built cohort gives it a role."""
    if is_built_cohort(table):
        folder = Folder.open(table, key)
        folder.contoured_members()  # refuses a cohort that is unfinished, or for another task
        return {name: role_of(name) for name in folder.terms.roi}
    headings = read_table(table, ("patient_id", "path"))[0].headings
    return {
        re.sub(r"(?i)^mask[\s_-]+", "", heading.strip()): None
        for column, heading in headings.items()
        if re.fullmatch("mask_.+", column)
    }


class MaskTable:
    """The `ContouredCohort`. Only one patient's images are in memory at a time."""

    def __init__(self, entries: Sequence[MaskRow], locator: Locator) -> None:
        self._entries, self._locator = {each.row.number: each for each in entries}, locator
        self._fingerprints: dict[int, str] = {}
        self.rows: Sequence[int] = []
        self.left_out: dict[str, list[int]] = {}

    @classmethod
    def read(
        cls,
        table: Path,
        labels: Sequence[Label],
        locator: Locator,
        roi_names: ContoursSection,
        key: SiteKey | None = None,
        check: Callable[["MaskTable", int], str] | None = None,
    ) -> Self:
        """Checks every cell and then every file, so that no fault ends hours of later work.

        `check` reads a row's files in place of this class, and gives its scan's fingerprint.
        """
        if is_built_cohort(table):
            entries = built_rows(Folder.open(table, key), labels)
        else:
            entries = listed_rows(table, RoiMatcher(labels, roi_names))
        cohort = cls(entries, locator)

        def checked(row: TableRow) -> tuple[int, str]:
            return row.number, (check or cls._check)(cohort, row.number)

        contoured = [each.row for each in entries if each.masks]
        rows = each_with_progress(f"Checking {table.name}", contoured)
        cohort._fingerprints = dict(parse_rows(rows, checked))
        cohort._leave_out_repeats()
        return cohort

    def _check(self, row: int) -> str:
        if isinstance(entry := self._entries[row], BuiltRow):
            return entry.member.fingerprint
        with self.open_unlocated(row) as patient:
            return fingerprint_of(patient.scan.volume)

    def _leave_out_repeats(self) -> None:
        kept, left_out, patients, scans = [], defaultdict(list), set(), set()
        for number, entry in self._entries.items():
            if not entry.masks:
                left_out[NO_MASK].append(number)
                continue
            if entry.patient_id in patients:
                left_out[SAME_PATIENT].append(number)
            elif self._fingerprints[number] in scans:
                left_out[SAME_SCAN].append(number)
            else:
                kept.append(number)
            patients.add(entry.patient_id)
            scans.add(self._fingerprints[number])
        self.rows, self.left_out = kept, dict(left_out)

    @contextmanager
    def open(self, row: int) -> Iterator[ContouredPatient]:
        entry = self._entries[row]
        with open_exam(entry.path, self._locator, entry.site) as exam:
            yield _patient(entry, exam)

    @contextmanager
    def open_unlocated(self, row: int) -> Iterator[ContouredPatient]:
        """Like `open`, but it does not run the locator."""
        entry = self._entries[row]
        with only_series(entry.path) as (scan, header):
            yield _patient(entry, Exam(scan, "", header))

    def patient_id(self, row: int) -> str:
        return self._entries[row].patient_id

    def site(self, row: int) -> Site | None:
        return self._entries[row].site

    def contoured(self, row: int) -> list[str]:
        """The labels that the row has a mask of, or that it says are absent."""
        return [label.name for label in self._entries[row].masks]

    def fingerprint(self, row: int) -> str:
        return self._fingerprints[row]

    def sources(self, row: int) -> list[Path | EncryptedScan]:
        return self._entries[row].sources

    def recipe(self, row: int) -> str:
        """All but `sources` that decides what `open` gives. A cache's key needs both."""
        entry = self._entries[row]
        return repr((entry.recipe, entry.site, entry.age))


def _patient(entry: MaskRow, exam: Exam) -> ContouredPatient:
    assert exam.scan is not None
    age = age_years(exam.header) if entry.age is None and exam.header else entry.age
    masks = entry.masks_on(exam.scan.volume, exam.header)
    return ContouredPatient(exam.scan, masks, entry.site, age, traits_of(exam))
