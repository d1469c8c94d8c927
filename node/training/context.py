"""The node's side of training and evaluation: it reads the cohort for a kind of model."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from handlers.contract.identifiers import Key
from handlers.contract.task import Task
from handlers.geometry.images import ViewPlan
from handlers.kinds.common.protocol import LeftOut, Progress
from models.bundle import Bundle
from models.classifier.patient import TrainingPatient
from models.shipped import shipped_bundle
from node.base import progress
from node.cohort.classifier_table import Cohort, Demands, read_cohort
from node.cohort.folder import is_built_cohort
from node.cohort.survival_table import read_followed
from node.registry.installed import LOCATOR, Registry
from node.storage.store import Store
from node.training.cache import default_folder
from node.training.patients import gather_patients
from node.training.preparing import Preparer
from node.training.scans import only_volume, read_contoured


class NodeContext:
    """The `TrainingContext`. With a node's store, it uses that node's key and locator."""

    followed = staticmethod(read_followed)
    contoured = staticmethod(read_contoured)
    volume = staticmethod(only_volume)

    def __init__(self, store: Store | None = None, cache: Path | None = None) -> None:
        self.store, self.cache = store, cache or default_folder()
        self.key: Key | None = store.key if store else None
        self.display: Progress = progress

    @cached_property
    def locator(self) -> Bundle:
        if self.store is None:
            return shipped_bundle(LOCATOR)
        registry = Registry(self.store)
        return registry.bundle(registry.models()[0])

    def labelled(self, table: Path, task: Task, **demands: Any) -> "OpenedCohort":
        cohort = read_cohort(
            table, task, Demands(**demands), self.store.key if self.store else None
        )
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

    def prepare(
        self, plan: ViewPlan | None, sites: Collection[str] = (), without: Collection[str] = ()
    ) -> tuple[list[TrainingPatient], LeftOut]:
        task, context = self._task, self._context
        entries = [entry for entry in self._entries if entry.patient_id not in without]
        preparer = Preparer(task, plan, context.locator, context.cache) if plan else None
        return gather_patients(Cohort(self.target, entries), task, sites, preparer)
