"""What the models said of a study, kept after it expires to be compared with pathology."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any, Self

from pydantic import BaseModel
from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from handlers.catalogue import TASKS
from handlers.clinical.chart import ChartStatus
from handlers.labels import NoLabelError, has_label_source, label_in
from models.segmenter.settings import Role
from node.analysis.result import StudyResult
from node.imaging.identity import Identity, scanned_at
from node.monitoring.drift import traits_of
from node.report.study_entry import StudyEntry
from node.storage import clock
from node.storage.database.schema import StoredPrediction, Study
from node.storage.keys import DecryptionError, SiteKey
from node.storage.overview import prediction_context
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.store import Store

MOST_READ = 5000


class OutlineVolume(BaseModel):
    """The keys of an outline that monitoring follows."""

    name: str
    role: Role
    volume_ml: float


class PredictionRecord(BaseModel):
    """One model's prediction: the keys of its finding that do not quote the chart."""

    handler: str
    model: str
    version: str
    model_state: str
    label: str | None = None
    """None where the model abstained."""
    probabilities: dict[str, float] = {}
    possible: list[str] = []
    survival: dict[int, Any] | None = None
    target: str | None = None
    """None in what a release before 0.5 kept."""
    was_known: bool | None = None
    """Whether the chart already held the truth. None where it was not read."""
    truth: str | None = None
    ajcc_edition: int | None = None
    """Of the truth."""
    structures: list[OutlineVolume] = []

    @property
    def target_name(self) -> str:
        return self.target or TASKS[self.handler].target(None, self.probabilities).name

    @property
    def can_be_paired(self) -> bool:
        """Whether later pathology could show that it was right or wrong."""
        is_open = self.label is not None and not self.was_known and self.handler in TASKS
        return is_open and has_label_source(self.handler, self.target_name)


class Predicted(BaseModel):
    """One study's predictions, with what is needed to find its patient in the EHR again."""

    findings: list[PredictionRecord]
    assessed_at: float | None
    patient_id: str = ""
    issuer: str = ""
    birth_date: date | None = None
    sex: str | None = None
    scanned_at: datetime | None = None
    traits: dict[str, str] = {}

    @classmethod
    def of(cls, study: Study, entry: StudyEntry, header: Dataset | None) -> Self:
        kept = cls(findings=entry.as_json()["findings"], assessed_at=study.assessed_at)
        if header:
            patient = Identity.of(header)
            kept.patient_id, kept.issuer = patient.patient_id, patient.issuer
            kept.birth_date, kept.sex = patient.birth_date, patient.sex
            kept.scanned_at = scanned_at(header)
        return kept

    @classmethod
    def read(cls, key: SiteKey, row: StoredPrediction) -> Self:
        context = prediction_context(row.study_uid)
        return cls.model_validate_json(key.decrypt(row.sealed_findings, context))

    @property
    def identity(self) -> Identity:
        return Identity(self.patient_id, self.issuer, "", self.birth_date, self.sex)

    @property
    def dated(self) -> tuple[float, float]:
        assessed_at = self.assessed_at or 0
        return self.scanned_at.timestamp() if self.scanned_at else assessed_at, assessed_at

    def encrypted(self, key: SiteKey, study_uid: str) -> bytes:
        return key.encrypt(self.model_dump_json().encode(), prediction_context(study_uid))

    def add_to(self, session: Session, key: SiteKey, study_uid: str) -> None:
        if self.findings:
            is_open = any(each.can_be_paired for each in self.findings)
            look_at = clock.now(session) + DAY_SECONDS if is_open else None
            encrypted = self.encrypted(key, study_uid)
            session.add(
                StoredPrediction(study_uid=study_uid, sealed_findings=encrypted, look_at=look_at)
            )

    def is_moved(self, store: Store, study_patient_digest: str | None) -> bool:
        """The study has since been found to be another patient's."""
        return bool(self.patient_id) and (
            store.patient_digest(self.patient_id) != study_patient_digest
        )


def predicted_in(study: Study, assessment: StudyResult, entry: StudyEntry) -> Predicted:
    kept = Predicted.of(study, entry, assessment.exam.header if assessment.exam else None)
    # Where a name confirmed the match, the chart's birth date must confirm it from now on.
    kept.birth_date = kept.birth_date or assessment.chart.birth_date
    by_version = {each.version: each for each in reversed(kept.findings)}  # each model's first
    for answer in assessment.answers:
        if (model := answer.model) is None:
            continue
        if answer.has_abstained:
            kept.findings.append(
                PredictionRecord(
                    handler=answer.handler,
                    model=model.name,
                    version=model.version,
                    model_state=model.state,
                )
            )
        elif said := by_version.get(model.version):
            said.target, said.was_known = answer.target, _is_known(assessment, said, answer.target)
    kept.traits = traits_of(assessment.exam) if kept.findings else {}
    return kept


def latest_predictions(store: Store) -> Iterator[tuple[str, Predicted]]:
    """Oldest first, each with its study's UID. Damaged ones are left to `hyoid verify`."""
    newest = (
        select(StoredPrediction, Study.patient_digest)
        .join(Study)
        .order_by(StoredPrediction.id.desc())
    )
    with store.database.reading() as session:
        rows = session.execute(newest.limit(MOST_READ)).all()
    for row, patient_digest in reversed(rows):
        with suppress(DecryptionError):
            if not (kept := Predicted.read(store.key, row)).is_moved(store, patient_digest):
                yield row.study_uid, kept


def _is_known(assessment: StudyResult, said: PredictionRecord, target: str) -> bool | None:
    chart = assessment.chart
    if chart.status != ChartStatus.MATCHED or not has_label_source(said.handler, target):
        return None
    with suppress(NoLabelError):
        return bool(label_in(chart, said.handler, target, assessment.scanned_at))
    return None if chart.gaps else False
