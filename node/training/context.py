"""The node's side of training and evaluation: it reads the cohort for a kind of model."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.criteria import ADULT, ADULT_YEARS
from handlers.contract.identifiers import Key
from handlers.contract.task import Task
from handlers.geometry.images import Modality, ViewPlan
from handlers.kinds.common.contoured import StatedPurpose
from handlers.kinds.common.protocol import LeftOut, Progress
from handlers.kinds.common.seen import ImageMarks, record_mark, telling_marks
from handlers.kinds.survival.facts import Followed
from models.bundle import Bundle
from models.classifier.patient import TrainingPatient
from models.errors import HyoidError
from models.locator.locator import Locator
from models.scratch import Scratch
from models.segmenter.settings import Label
from models.shipped import shipped_bundle
from node.base import progress
from node.base.progress import each_with_progress
from node.cohort.classifier_table import Cohort, CohortEntry, Demands, read_cohort
from node.cohort.folder import Folder, is_built_cohort
from node.cohort.followed import IF_COMPLETE
from node.cohort.survival_table import followed_in, read_followed
from node.cohort.table import TableRow, parse_rows
from node.config.contours import ContoursSection
from node.registry.installed import LOCATOR, Registry
from node.storage.store import Store
from node.training.cache import default_folder
from node.training.manifest import stated_purpose
from node.training.mask_table import MaskTable, mask_names
from node.training.prepared_masks import Check, PreparedMasks
from node.training.preparing import ImageFacts, PreparedImages, Preparer

log = logging.getLogger(__name__)


class NodeContext:
    """The `TrainingContext`. With a node's store, it uses that node's key and locator."""

    def __init__(
        self,
        store: Store | None = None,
        cache: Path | None = None,
        roi_names: ContoursSection | None = None,
    ) -> None:
        self._roi_names = roi_names or ContoursSection()
        self.store, self.cache = store, cache or default_folder()
        self.scratch = Scratch(self.cache)
        self._site_key = store.key if store else None
        self.key: Key | None = self._site_key
        self.display: Progress = progress
        self.cohort_flaw = ""
        """Why a result on a cohort that was read cannot support an approval."""

    def followed(self, table: Path, moment: str | None = None) -> list[Followed]:
        if not table.is_dir():
            return read_followed(table)
        cohort, flaw = followed_in(Folder.open(table, self._site_key), moment)
        if flaw:
            self.cohort_flaw = flaw
            log.warning("%s. %s", flaw, IF_COMPLETE)
        return cohort

    @cached_property
    def locator(self) -> Bundle:
        if self.store is None:
            return shipped_bundle(LOCATOR)
        registry = Registry(self.store)
        return registry.bundle(registry.models()[0])

    def with_masks(
        self, table: Path, labels: Sequence[Label], check: Check | None = None
    ) -> MaskTable:
        locator = Locator.load(self.locator)
        return MaskTable.read(table, labels, locator, self._roi_names, self._site_key, check)

    def prepared_masks(self, table: Path, labels: Sequence[Label]) -> PreparedMasks:
        return PreparedMasks(self.cache, partial(self.with_masks, table, labels))

    def purpose_of(self, table: Path, manifest: Path | None) -> StatedPurpose:
        return stated_purpose(table, mask_names(table, self._site_key), manifest)

    def labelled(self, table: Path, task: Task, **demands: Any) -> "OpenedCohort":
        cohort = read_cohort(table, task, Demands(**demands), self._site_key)
        return OpenedCohort(cohort, task, is_built_cohort(table), self)


class OpenedCohort:
    """The `LabelledCohort`. Its images are read only by `prepare`."""

    def __init__(self, cohort: Cohort, task: Task, is_built: bool, context: NodeContext) -> None:
        self._entries, self._task, self._context = cohort.entries, task, context
        self.target, self.ajcc_edition = cohort.target, cohort.ajcc_edition
        self.has_images, self.is_from_the_pacs = cohort.has_images, is_built
        self.labels = {entry.patient_id: entry.label for entry in cohort.entries}
        self.has_notes = any(entry.record.notes for entry in cohort.entries)

    def rows_of(self, patient_ids: Collection[str]) -> list[int]:
        return [entry.row.number for entry in self._entries if entry.patient_id in patient_ids]

    def as_listed(self) -> list[TrainingPatient]:
        visits = defaultdict(list)
        for entry in self._entries:
            visits[entry.patient_id].append(_Visit(entry, PreparedImages(ImageFacts())))
        return [_patient(each, self._task, self._context.scratch) for each in visits.values()]

    def prepare(
        self, plan: ViewPlan | None, sites: Collection[str] = (), without: Collection[str] = ()
    ) -> tuple[list[TrainingPatient], LeftOut]:
        task, context = self._task, self._context
        entries = [entry for entry in self._entries if entry.patient_id not in without]
        preparer = (
            Preparer(task, plan, context.locator, context.cache, context.scratch) if plan else None
        )
        return gather_patients(Cohort(self.target, entries), task, sites, preparer)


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
    scratch = preparer.scratch if preparer else Scratch()
    return [_patient(each, task, scratch) for each in visits.values()], dict(left_out)


def _why_left_out(visit: _Visit, task: Task, sites: Collection[str]) -> str:
    entry = visit.entry
    if sites and entry.record.site and entry.record.site not in sites:
        return f"the site is {entry.record.site}, and the model is only for {', '.join(sites)}"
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


def _patient(visits: list[_Visit], task: Task, scratch: Scratch) -> TrainingPatient:
    visits.sort(key=lambda visit: (visit.day or date.max, visit.entry.row.number))
    first, entry = visits[0], visits[0].entry
    scans = tuple(visit.images.pixels for visit in visits if visit.images.pixels is not None)
    if len(scans) > 1 and task.modality == Modality.ENDOSCOPY:
        scans = (scratch.keep(np.concatenate(list(map(np.asarray, scans)))),)
    found = {
        "sex": entry.record.sex or first.images.facts.sex,
        "age": _age_band(first.age),
        "scanner": first.images.facts.scanner,
    }
    return TrainingPatient(
        id=entry.patient_id,
        label=entry.label,
        scans=scans,
        record=entry.record,
        marks=tuple(mark for visit in visits for mark in visit.images.marks),
        row=entry.row.number,
        age=first.age,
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
