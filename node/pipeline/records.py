"""Chooses where the clinical record is read."""

from contextlib import closing
from pathlib import Path

from handlers.contract.record import ClinicalRecord
from node.config import FhirSection
from node.dicom.identity import Identity
from node.fhir.client import FhirServer
from node.fhir.record import NO_SOURCE, read_record
from node.fhir.source import BundleFile
from node.pipeline.assess import RecordReader


def record_reader(fhir: FhirSection | None, saved_bundle: Path | None = None) -> RecordReader:
    saved = BundleFile(saved_bundle) if saved_bundle else None

    def read(identity: Identity) -> ClinicalRecord:
        if saved:
            return read_record(saved, identity, fhir.identifier_system if fhir else None)
        if fhir is None:
            return NO_SOURCE
        with closing(FhirServer(fhir)) as server:
            return read_record(server, identity, fhir.identifier_system)

    return read
