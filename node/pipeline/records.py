"""Chooses where the clinical record is read."""

import time
from collections.abc import Callable
from pathlib import Path

from handlers.contract.record import ClinicalRecord
from node.dicom.identity import Identity
from node.fhir.client import FhirServer
from node.fhir.record import NO_PATIENT_ID, NO_SOURCE, read_record
from node.fhir.settings import FhirSection
from node.fhir.source import BundleFile, Source
from node.storage import audit
from node.storage.store import Store

PAUSES_SECONDS = (1, 2, 4)


class RecordReader:
    """One serves a whole process, so that its login, and any pause asked of it, are kept."""

    def __init__(self, fhir: FhirSection | None, saved_bundle: Path | None = None) -> None:
        self._fhir = fhir
        self._source: Source | None = None
        if saved_bundle:
            self._source = BundleFile(saved_bundle)
        elif fhir:
            self._source = FhirServer(fhir)

    def __call__(self, identity: Identity, diagnosis_only: bool = False) -> ClinicalRecord:
        if self._source is None:
            return NO_SOURCE
        return read_record(self._source, identity, self._fhir, diagnosis_only)

    def persistently(self, identity: Identity) -> ClinicalRecord:
        """For a command, whose user waits: a node comes back to the study later instead."""
        record = self(identity)
        deadline = time.monotonic() + (self._fhir.retry_seconds if self._fhir else 0)
        for pause in PAUSES_SECONDS:
            if record.is_in_outage and time.monotonic() + pause < deadline:
                time.sleep(pause)
                record = self(identity)
        return record


def audited(
    read: Callable[[Identity], ClinicalRecord], store: Store, study_uid: str | None, **told: str
) -> Callable[[Identity], ClinicalRecord]:
    def reading(identity: Identity) -> ClinicalRecord:
        record = read(identity)
        if record is not NO_SOURCE and record is not NO_PATIENT_ID:
            items = [
                *(record.order, *record.cancers, *record.stages, *record.results, *record.answers),
                *(*record.treatments, *record.statements, *record.doubts, *record.notes),
            ]
            audit.record_alone(
                store,
                "record read",
                study=study_uid,
                status=record.status,
                sections=dict(record.sections),
                entries=sorted({each.source for each in items if each and each.source}),
                **told,
            )
        return record

    return reading
