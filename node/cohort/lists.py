"""Reads the files given to `hyoid cohort build` as --patients and --labels."""

import re
from dataclasses import dataclass
from pathlib import Path

from handlers.contract.task import Target, Task
from models.errors import HyoidError
from node.cohort import cells
from node.cohort.classifier_table import ClassReader
from node.cohort.table import TableRow, parse_rows, read_list

ID_NAMES = ("patientid", "mrn", "id", "patient_number", "hospital_number", "hospital_no")
LONGEST_ID = 64


@dataclass(frozen=True)
class Labels:
    """The labels that a table gives, in place of those in the chart."""

    target: Target
    patient_ids: list[str]
    by_patient: dict[str, tuple[str, int | None]]
    """The class and AJCC edition, by plain ID. A patient whose label is empty is not here."""


def read_patients(path: Path) -> list[str]:
    rows = read_list(path, ["patient_id"], ID_NAMES)
    return sorted(set(parse_rows(rows, _written_id)))


def read_labels(path: Path, task: Task, target_name: str | None) -> Labels:
    rows = read_list(path, ["patient_id", "label"], ID_NAMES)
    target = task.target(target_name, [label for row in rows if (label := row.optional("label"))])
    if target.is_free and not target_name:
        raise HyoidError(f"Hyoid cannot tell what the labels in {path} are of: give --target.")
    classes = ClassReader(target, rows)
    by_patient: dict[str, tuple[str, int | None]] = {}

    def read(row: TableRow) -> str:
        patient_id = _written_id(row)
        if label := row.optional("label"):
            if target.part and label[0] in "yYrR":
                raise HyoidError(f"label {label!r} describes the cancer after treatment")
            given = classes.of(row, "label"), cells.ajcc_edition(row)
            if by_patient.setdefault(cells.plain_id(patient_id), given)[0] != given[0]:
                raise HyoidError("the same patient as an earlier row, with another label")
        return patient_id

    return Labels(target, sorted(set(parse_rows(rows, read))), by_patient)


def _written_id(row: TableRow) -> str:
    """The ID with its leading zeros and letter case, because the EHR is asked for exactly this."""
    written = row.required("patient_id")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", written, re.IGNORECASE):
        raise HyoidError("a spreadsheet has rounded this patient_id: format the column as text")
    if len(written) > LONGEST_ID or not written.isprintable():
        raise HyoidError(f"patient_id must be one line of up to {LONGEST_ID} characters")
    return re.sub(r"^(\d+)[.,]0$", r"\1", written)
