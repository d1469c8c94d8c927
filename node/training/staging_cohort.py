"""A staging cohort table, checked row by row."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from handlers.contract.sites import Site
from handlers.staging.preparation import record_row
from handlers.staging.targets import Target, infer_target, target_named
from models.errors import HyoidError
from models.neighbours import RecordRow
from node.training.table import Row, parse_rows, read_table

SEXES = {"m": "male", "male": "male", "f": "female", "female": "female", "o": None, "other": None}
LONGEST_NAME = 40


@dataclass(frozen=True)
class Patient:
    row: Row
    patient_id: str
    path: Path
    label: str
    record: RecordRow
    ajcc_edition: int | None


@dataclass(frozen=True)
class StagingCohort:
    target: Target
    patients: list[Patient]

    @property
    def ajcc_edition(self) -> int | None:
        editions = {patient.ajcc_edition for patient in self.patients}
        return editions.pop() if len(editions) == 1 else None


def read_staging_cohort(table: Path, target_name: str | None) -> StagingCohort:
    rows = read_table(table, ("patient_id", "path", "label"))
    if target_name is None:
        target = infer_target([label for row in rows if (label := row.optional("label"))])
    elif 0 < len(target_name.strip()) <= LONGEST_NAME and target_name.isprintable():
        target = target_named(target_name.strip())
    else:
        raise HyoidError(f"--target must be a name of 1 to {LONGEST_NAME} characters.")
    first_row_of: dict[object, int] = {}

    def parse(row: Row) -> Patient:
        patient = _patient(row, target)
        for what, key in (
            ("patient", patient.patient_id.casefold()),
            ("scan", patient.path.resolve()),
        ):
            if first_row_of.setdefault(key, row.number) != row.number:
                raise HyoidError(
                    f"the same {what} as row {first_row_of[key]}; keep one row a patient"
                )
        return patient

    return StagingCohort(target, _one_spelling(parse_rows(rows, parse)))


def _one_spelling(patients: list[Patient]) -> list[Patient]:
    """`Left` and `left` are one class, under its commonest spelling."""
    spellings: dict[str, str] = {}
    for label, _ in Counter(sorted((each.label for each in patients), reverse=True)).most_common():
        spellings.setdefault(label.casefold(), label)
    return [replace(each, label=spellings[each.label.casefold()]) for each in patients]


def _patient(row: Row, target: Target) -> Patient:
    written = row.required("label")
    if (label := target.class_of(written)) is None:
        raise HyoidError(
            f"label {written!r} is not a {target.name}; for another kind, give --target"
        )
    if len(label) > LONGEST_NAME:
        raise HyoidError(f"label is longer than {LONGEST_NAME} characters")
    site = Site.parse(named) if (named := row.optional("site")) else None
    record = record_row([row.optional("notes") or ""], _age(row), _sex(row), site)
    return Patient(row, row.required("patient_id"), row.path("path"), label, record, _edition(row))


def _age(row: Row) -> float | None:
    if (written := row.optional("age")) is None:
        return None
    if (
        re.fullmatch(r"\d{1,3}([.,]\d+)?", written)
        and (age := float(written.replace(",", "."))) < 125
    ):
        return age
    raise HyoidError(f"age {written!r} is not a number of years")


def _sex(row: Row) -> str | None:
    written = row.optional("sex") or "other"
    if written.lower() not in SEXES:
        raise HyoidError(f"sex {written!r} is not female, male or other")
    return SEXES[written.lower()]


def _edition(row: Row) -> int | None:
    if (written := row.optional("ajcc_edition")) is None:
        return None
    if match := re.fullmatch(r"(?:AJCC\s*)?([5-9])(?:th|[.,]0+)?", written, re.IGNORECASE):
        return int(match[1])
    raise HyoidError(f"ajcc_edition {written!r} is not an edition, such as 8")
