"""Turns a cohort's rows into patients, and leaves out those whom the node would not assess."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.criteria import ADULT, ADULT_YEARS
from handlers.contract.task import Task
from handlers.geometry.images import Modality
from handlers.kinds.common.fingerprints import ImageMarks, record_mark, telling_marks
from handlers.kinds.common.protocol import (
    LeftOut,
)
from models.classifier.patient import TrainingPatient
from models.errors import HyoidError
from node.base.progress import each_with_progress
from node.cohort.classifier_table import Cohort, CohortEntry
from node.cohort.table import TableRow, parse_rows
from node.training.preparing import ImageFacts, PreparedImages, Preparer


@dataclass(frozen=True)
class _Visit:
    entry: CohortEntry
    images: PreparedImages

    @property
    def age(self) -> float | None:
        return self.images.facts.age if self.entry.record.age is None else self.entry.record.age

    @property
    def day(self) -> date | None:
        return self.entry.study_date or self.images.facts.study_date


def gather_patients(
    cohort: Cohort, task: Task, sites: Collection[str], preparer: Preparer | None
) -> tuple[list[TrainingPatient], LeftOut]:
    """Images that serving would not assess are left out; those that cannot be read are an error."""
    entries = {entry.row.number: entry for entry in cohort.entries}
    visits, left_out = defaultdict(list), defaultdict(list)
    marks, owners = ImageMarks(), list[CohortEntry]()
    telling = set() if preparer else telling_marks(entry.record for entry in cohort.entries)
    first_with_record: dict[str, int] = {}

    def visit(row: TableRow) -> None:
        entry, images = entries[row.number], PreparedImages(ImageFacts())
        if preparer and entry.path:
            site = Site(entry.record.site) if entry.record.site else None
            images = preparer.prepared(entry.path, entry.lesion_path, site)
        for mark in images.marks:
            for owner in (owners[place] for place in marks.like(mark)):
                if owner.patient_id != entry.patient_id:
                    raise HyoidError(
                        f"the same image as row {owner.row.number}, under another patient"
                    )
            marks.add(mark)
            owners.append(entry)
        reason = _why_left_out(_Visit(entry, images), task, sites)
        is_telling = (record := record_mark(entry.record) or "") in telling
        if is_telling and first_with_record.setdefault(record, row.number) != row.number:
            reason = "the notes, age and sex are those of an earlier row, under another ID"
        if reason:
            left_out[reason].append(row.number)
        else:
            visits[entry.patient_id].append(_Visit(entry, images))

    rows = [entry.row for entry in cohort.entries]
    parse_rows(each_with_progress("Preparing the images", rows) if preparer else rows, visit)
    return [_patient(each, task) for each in visits.values()], dict(left_out)


def _why_left_out(visit: _Visit, task: Task, sites: Collection[str]) -> str:
    entry = visit.entry
    if sites and entry.record.site and entry.record.site not in sites:
        return f"the site is {entry.record.site}, and the model is for: {', '.join(sites)}"
    if ADULT in task.criteria and visit.age is not None and visit.age < ADULT_YEARS:
        return ADULT.if_contradicted
    most = task.most_days_to_surgery
    if most and entry.surgery_date and visit.day:
        days = (entry.surgery_date - visit.day).days
        if not 0 <= days <= most:
            return f"the operation was not within {most} days after the scan"
    if entry.path is None and not entry.record.notes:
        return "there are no notes"
    return visit.images.facts.not_assessed


def _patient(visits: list[_Visit], task: Task) -> TrainingPatient:
    visits.sort(key=lambda visit: (visit.day or date.max, visit.entry.row.number))
    first, entry = visits[0], visits[0].entry
    scans = tuple(visit.images.pixels for visit in visits if visit.images.pixels is not None)
    found = {
        "sex": entry.record.sex or first.images.facts.sex,
        "age": _age_band(first.age),
        "scanner": first.images.facts.scanner,
    }
    return TrainingPatient(
        id=entry.patient_id,
        label=entry.label,
        scans=(np.concatenate(scans),) if task.modality == Modality.ENDOSCOPY else scans,
        record=entry.record,
        marks=tuple(mark for visit in visits for mark in visit.images.marks),
        row=entry.row.number,
        site_id=entry.groups.get("site"),
        study_date=first.day,
        groups={kind: value for kind, value in found.items() if value} | dict(entry.groups),
        traits=first.images.facts.traits,
        readers=entry.readers,
        lesion=first.images.lesion,
        rescanned=first.images.rescanned,
        has_burned_in_text=any(visit.images.facts.has_burned_in_text for visit in visits),
    )


def _age_band(age: float | None) -> str | None:
    bands = ((18, "0 to 17"), (50, "18 to 49"), (65, "50 to 64"), (np.inf, "65 and over"))
    return None if age is None else next(name for below, name in bands if age < below)
