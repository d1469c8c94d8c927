"""Checks the options of `hyoid cohort build`, before any server is contacted."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from handlers.catalogue import TASKS
from handlers.clinical.measures import ChartField
from handlers.clinical.sites import Site
from handlers.contract.task import Target, Task
from handlers.geometry.images import Modality
from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.cohort import patient_search
from node.cohort.classifier_table import check_target_name
from node.cohort.eligibility import Rules
from node.cohort.lists import read_labels, read_patients
from node.cohort.outcomes import Terms
from node.cohort.patient_search import PatientCandidate
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.fhir.bulk_export import export_path
from node.fhir.client import FhirServer
from node.registry.installed import LOCATOR
from node.registry.model_info import SURVIVAL
from node.storage.keys import SiteKey

ONLY_FROM_A_TABLE = {
    LOCATOR: "it learns from contours, which a chart lacks. List scans and masks in a table",
}
NOT_CT = "a chart does not say what each photograph shows. List the photographs in a table"


def task_named(name: str) -> Task:
    """The catalogue's task. Raises HyoidError if a cohort cannot be built for it."""
    name = name.strip().lower()
    if name in TASKS and TASKS[name].reads_contours:
        raise HyoidError(f"No cohort can be built for {name}, because that model is not trained.")
    of_ct = [e.name for e in TASKS.values() if e.modality == Modality.CT and e.presets]
    if name in of_ct:
        return TASKS[name]
    if name not in TASKS and name not in ONLY_FROM_A_TABLE:
        raise HyoidError(f"{name!r} is not one of {', '.join([*of_ct, SEGMENTATION, SURVIVAL])}.")
    raise HyoidError(
        f"No cohort can be built for {name}: {ONLY_FROM_A_TABLE.get(name, NOT_CT)}, "
        f"and run `hyoid train {name} --cohort TABLE`."
    )


def fhir_of(config: Config) -> FhirSection:
    if config.fhir is None:
        raise HyoidError(
            "Set up [fhir]: this cohort is built from the patients' charts in the EHR."
        )
    return config.fhir


def require_a_period(first_day: date | None, last_day: date | None) -> None:
    if first_day and last_day and first_day > last_day:
        raise HyoidError("--from is later than --to.")


class ChosenPatients:
    """The patients that --search, --patients or --bulk chooses, if one was given."""

    sites: Collection[Site] = tuple(Site)

    def __init__(self, search: str | None, patients: Path | None, bulk: str | None = None) -> None:
        options = {"--search": search, "--patients": patients, "--bulk": bulk}
        if len(given := [name for name, value in options.items() if value]) > 1:
            raise HyoidError(f"Give {given[0]} or {given[1]}, and not both.")
        self.bulk = export_path(bulk) if bulk else None
        self.search = search and search.strip()
        self.query = patient_search.parse_search(search) if search else None
        self.patient_ids = read_patients(patients) if patients else None

    def digests(self, key: SiteKey) -> dict[str, str]:
        """A keyed hash of each option, or "" if it was not given. `Terms` stores these."""
        return {
            name: key.digest(repr(value).encode(), "cohort terms") if value else ""
            for name, value in self._given().items()
        }

    def _given(self) -> dict[str, object]:
        return {"search": self.search, "patients": self.patient_ids, "bulk": self.bulk}

    def candidates(self, server: FhirServer, fhir: FhirSection) -> list[PatientCandidate]:
        if self.query:
            return patient_search.by_search(server, self.query)
        if self.bulk:
            return patient_search.by_export(fhir, self.bulk, self.sites)
        if listed := self._listed():
            return [PatientCandidate(each) for each in listed]
        return patient_search.by_cancer(server, fhir, self.sites)

    def _listed(self) -> list[str] | None:
        return self.patient_ids


class PatientSelection(ChosenPatients):
    """Which patients to consider. With no search or file, they are found by the task's cancers."""

    def __init__(
        self,
        task: Task,
        target: str | None,
        search: str | None,
        patients: Path | None,
        labels: Path | None,
        bulk: str | None = None,
    ) -> None:
        super().__init__(search, patients, bulk)
        check_target_name(target)
        self.task, self.target, self.sites = task, target and target.strip(), task.sites
        self.labels = read_labels(labels, task, self.target) if labels else None

    def _given(self) -> dict[str, object]:
        labels = self.labels and (self.labels.patient_ids, sorted(self.labels.by_patient.items()))
        return super()._given() | {"labels": labels}

    def _listed(self) -> list[str] | None:
        return self.patient_ids or (self.labels.patient_ids if self.labels else None)


@dataclass(frozen=True)
class CohortRequest:
    """The options that decide who is in a cohort, as the user gave them."""

    selection: PatientSelection
    first_day: date | None
    last_day: date | None
    clinical_labels: bool
    classes: str

    def rules(self, fhir: FhirSection, pacs: str, key: SiteKey) -> Rules:
        require_a_period(self.first_day, self.last_day)
        task, target, digests = self.selection.task, self._target(fhir), self.selection.digests(key)
        classes = {each: target.class_of(each) for each in self.classes.split(",") if each.strip()}
        if unknown := [written for written, name in classes.items() if name is None]:
            raise HyoidError(f"--classes: {unknown[0].strip()!r} is not a class of {target.name}.")
        terms = Terms(
            task=task.name,
            target=target.name,
            archive=pacs,
            first_day=self.first_day,
            last_day=self.last_day,
            clinical_labels=self.clinical_labels,
            classes=sorted(set(filter(None, classes.values()))),
            search=digests["search"],
            patients=digests["patients"],
            labels=digests["labels"],
            bulk=digests["bulk"],
        )
        is_any_site = task.learns_sites and any(digests.values()) and not terms.bulk
        return Rules(task, terms, tuple(Site) if is_any_site else task.sites, self.selection.labels)

    def _target(self, fhir: FhirSection) -> Target:
        task, name, labels = self.selection.task, self.selection.target, self.selection.labels
        target = labels.target if labels else task.target(name or task.default_target, ())
        if name and name.casefold() != target.name.casefold():
            raise HyoidError(f"{task.name} has one target: leave out --target.")
        if self.clinical_labels and (labels or not target.part):
            raise HyoidError("--clinical-labels is for a stage that is read from the chart.")
        if labels:
            return target
        if (source := target.label_source) is None:
            raise HyoidError(
                f"Hyoid cannot read {target.name} from a chart. Give another --target, "
                "or give the labels in a table with --labels."
            )
        is_mapped = any(code.means == source.entry for code in fhir.codes)
        if isinstance(source.entry, ChartField) and not (is_mapped or source.pathologic):
            raise HyoidError(
                f"No standard code states {target.name}. Add yours to [[fhir.codes]] with "
                f'means = "{source.entry}", or give the labels in a table with --labels.'
            )
        return target
