"""Reads a classifier's cohort, from a table or from the folder of a built cohort."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from handlers.clinical import tnm
from handlers.clinical.sites import Site
from handlers.contract.task import Target, Task
from handlers.geometry.images import Modality
from handlers.kinds.classifier.handler import record_row
from models.classifier.records import RecordRow
from models.errors import HyoidError
from node.cohort import cells
from node.cohort.folder import EncryptedScan, Folder, is_built_cohort
from node.cohort.table import TableRow, parse_rows, read_table
from node.storage.keys import SiteKey

LONGEST_NAME = 40
DATES = ("study_date", "surgery_date")
GROUPS = {"scanner": "scanner", "site_id": "site", "operation": "operation", "group": "group"}
"""The free-text columns by which results are broken down, each with its heading in a report."""
READER = "reader_"


@dataclass(frozen=True)
class CohortEntry:
    """One scan or photograph with its label. `readers` has each clinician's own answer."""

    row: TableRow
    patient_id: str
    label: str
    path: Path | EncryptedScan | None
    lesion_path: Path | None
    record: RecordRow
    ajcc_edition: int | None
    study_date: date | None
    surgery_date: date | None
    groups: Mapping[str, str]
    readers: Mapping[str, str]


@dataclass(frozen=True)
class Cohort:
    """The entries to train or test on, and what their labels are of."""

    target: Target
    entries: list[CohortEntry]

    @property
    def has_images(self) -> bool:
        return self.entries[0].path is not None

    @property
    def ajcc_edition(self) -> int | None:
        editions = {entry.ajcc_edition for entry in self.entries}
        return editions.pop() if len(editions) == 1 else None


@dataclass(frozen=True)
class Demands:
    """What one training or evaluation needs from the table, beyond what its task needs."""

    target_name: str | None = None
    classes: Sequence[str] = ()
    """The classes of a model that is already trained."""
    images: bool | None = None
    """With None, a table that has no paths gives a model that reads only the chart."""
    columns: Sequence[str] = ()
    """The columns that must be filled in every row."""
    patient_ids: bool = True


def read_cohort(table: Path, task: Task, demands: Demands, key: SiteKey | None = None) -> Cohort:
    """`table` may also be the folder of a built cohort, which needs the `key` of its node."""
    if is_built_cohort(table):
        return _read_built(Folder.open(table, key), task, demands)
    needs_paths = demands.images or not task.reads_notes
    wanted = {"patient_id": demands.patient_ids, "path": needs_paths, "label": True}
    required = [column for column, is_needed in wanted.items() if is_needed]
    rows = read_table(table, [*required, *demands.columns])
    name = demands.target_name and demands.target_name.strip()
    check_target_name(name)
    target = task.target(name, [label for row in rows if (label := row.optional("label"))])
    has_images = needs_paths or (demands.images is None and any(r.optional("path") for r in rows))
    if not has_images and not any(row.optional("notes") for row in rows):
        raise HyoidError(f"{table} needs a path to each scan, or notes for a chart-only model.")
    reader = _RowReader(rows, task, target, demands, has_images)
    return Cohort(target, parse_rows(rows, reader.entry))


def check_target_name(name: str | None) -> None:
    if name is not None and not (0 < len(name.strip()) <= LONGEST_NAME and name.isprintable()):
        raise HyoidError(f"--target must be a name of 1 to {LONGEST_NAME} characters.")


def _read_built(folder: Folder, task: Task, demands: Demands) -> Cohort:
    members = folder.members_for(task, demands.target_name, demands.classes)
    if "site_id" in demands.columns:
        raise HyoidError(f"{folder.path} comes from one hospital, so it cannot be split by site.")
    entries = [
        CohortEntry(
            row=TableRow(folder.path, number, {}),
            patient_id=each.pseudonym,
            label=each.label,
            path=folder.scan_of(each),
            lesion_path=None,
            record=RecordRow(notes=each.notes, age=each.age, sex=each.sex, site=each.site),
            ajcc_edition=each.ajcc_edition,
            study_date=each.scanned_on,
            surgery_date=None,
            groups={"tumour site": each.site},
            readers={},
        )
        for number, each in enumerate(members, 1)
    ]
    return Cohort(task.target(folder.terms.target, ()), entries)


class ClassReader:
    """Reads a cell as one of a target's classes. `known` are the classes of a trained model."""

    def __init__(self, target: Target, rows: list[TableRow], known: Sequence[str] = ()) -> None:
        self._target, self._is_trained = target, bool(known)
        written = (target.class_of(row.optional("label") or "") for row in rows)
        self._spellings = spellings_of(known or filter(None, written))

    def of(self, row: TableRow, column: str) -> str:
        target = self._target
        if (name := target.class_of(row.required(column))) is None:
            if target.spellings:
                raise row.invalid(column, f"one of the classes: {', '.join(target.spellings)}")
            can_choose = column == "label" and not self._is_trained
            hint = "; for another kind of label, give --target" if can_choose else ""
            raise row.invalid(column, f"a {target.name}{hint}")
        if len(name) > LONGEST_NAME:
            raise HyoidError(f"{column} is longer than {LONGEST_NAME} characters")
        if name.casefold() not in self._spellings:
            known = ", ".join(sorted(self._spellings.values()))
            raise row.invalid(column, f"one of the model's classes: {known}")
        return self._spellings[name.casefold()]


class _RowReader:
    def __init__(
        self, rows: list[TableRow], task: Task, target: Target, demands: Demands, has_images: bool
    ) -> None:
        self._task, self._demands, self._has_images = task, demands, has_images
        self._classes = ClassReader(target, rows, demands.classes)
        self._groups = {c: spellings_of(r.cells.get(c, "") for r in rows) for c in GROUPS}
        self._dates = cells.Dates(rows, DATES)
        self._rows_of = Counter(cells.patient_id(r) for r in rows if r.optional("patient_id"))
        self._first_with_path: dict[Path, int] = {}
        self._first_of_patient: dict[str, CohortEntry] = {}

    def entry(self, row: TableRow) -> CohortEntry:
        faults = []

        def checked(parse: Callable[..., Any], *column: str) -> Any:
            try:
                return parse(row, *column)
            except HyoidError as fault:
                faults.append(str(fault))
                return None

        for column in self._demands.columns:
            checked(TableRow.required, column)
        path = checked(self._path) if self._has_images else None
        patient_id = checked(cells.patient_id) if self._demands.patient_ids else str(path)
        label = checked(self._classes.of, "label")
        age, sex, site = checked(cells.age), checked(cells.sex), checked(cells.site)
        # A date is read only if it is used, so that a bad date that does not matter is no fault.
        has_surgery = self._task.most_days_to_surgery and row.optional("surgery_date")
        has_several_scans = self._rows_of[patient_id] > 1 and self._task.modality == Modality.CT
        is_dated = has_surgery or has_several_scans or "study_date" in self._demands.columns
        study_date = checked(self._dates.of, "study_date") if is_dated else None
        surgery_date = checked(self._dates.of, "surgery_date") if has_surgery else None
        readers = {
            column.removeprefix(READER): checked(self._classes.of, column)
            for column in row.cells
            if column.startswith(READER) and row.optional(column)
        }
        has_lesion = self._has_images and row.optional("mask_lesion")
        lesion_path = checked(TableRow.path, "mask_lesion") if has_lesion else None
        edition = checked(cells.ajcc_edition)
        if faults:
            raise HyoidError("; ".join(faults))
        notes = [row.optional("notes") or ""] if self._task.reads_notes else []
        entry = CohortEntry(
            row=row,
            patient_id=patient_id,
            label=label,
            path=path,
            lesion_path=lesion_path,
            record=record_row(notes, age, sex, site),
            ajcc_edition=edition,
            study_date=study_date,
            surgery_date=surgery_date,
            groups=self._groups_of(row, site),
            readers=readers,
        )
        self._require_consistent_patient(entry)
        return entry

    def _path(self, row: TableRow) -> Path:
        path = row.path("path")
        if (first := self._first_with_path.setdefault(path.resolve(), row.number)) != row.number:
            raise HyoidError(f"the same scan as row {first}")
        return path

    def _groups_of(self, row: TableRow, site: Site | None) -> dict[str, str]:
        groups = {
            heading: self._groups[column][cell.casefold()]
            for column, heading in GROUPS.items()
            if (cell := row.optional(column))
        }
        if t_category := tnm.parse("t", row.optional("t") or ""):
            groups["T category"] = tnm.main_division(t_category)
        return groups | ({"tumour site": site} if site else {})

    def _require_consistent_patient(self, entry: CohortEntry) -> None:
        first = self._first_of_patient.setdefault(entry.patient_id, entry)
        same = f"the same patient as row {first.row.number}"
        if first.label != entry.label:
            raise HyoidError(f"{same}, with another label")
        if first is not entry and not self._has_images:
            raise HyoidError(f"{same}; put a patient's notes in one cell")


def spellings_of(written: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each name, by its lower case: `Left` and `left` are one name."""
    spellings: dict[str, str] = {}
    for name, _ in Counter(sorted(written, reverse=True)).most_common():
        spellings.setdefault(name.casefold(), name)
    return spellings
