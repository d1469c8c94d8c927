"""Applies rejection notes (IHE IOCM), by which a PACS says that images are not to be used."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydicom import Dataset
from pydicom.uid import KeyObjectSelectionDocumentStorage

from node.base.pauses import with_pauses
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, items, text, uid

FAULTY = {"113001", "113037", "113038"}
"""The DCM codes for rejection for quality, for patient safety, and for a wrong worklist entry."""
RETENTION_EXPIRED = "113039"
"""The PACS no longer keeps the images. Nothing was wrong with them or with their results."""


@dataclass(frozen=True)
class Sifted:
    """The files that may be used, and the UIDs of the instances that were rejected as faulty."""

    usable: list[DicomFile]
    faulty_uids: set[str]


def sift(files: Sequence[DicomFile], rejected_before: Collection[str] = ()) -> Sifted:
    """Removes rejection notes, and the instances that they or earlier notes reject."""
    faulty, notes = set(rejected_before), set()
    for header in (file.header for file in with_pauses(files)):
        if (title := _title(header)) in (*FAULTY, RETENTION_EXPIRED):
            notes.add(text(header, "SOPInstanceUID"))
            faulty.update(evidence_in(header) if title in FAULTY else ())
    left_out = faulty | notes
    return Sifted([f for f in files if text(f.header, "SOPInstanceUID") not in left_out], faulty)


def evidence_in(document: Dataset) -> Iterator[str]:
    """The instances that a note or a report is about."""
    for kind in ("CurrentRequestedProcedure", "PertinentOther"):
        for study in items(document, f"{kind}EvidenceSequence"):
            for series in items(study, "ReferencedSeriesSequence"):
                for each in items(series, "ReferencedSOPSequence"):
                    with suppress(UnreadableError):
                        yield uid(each, "ReferencedSOPInstanceUID")


def _title(header: Dataset) -> str | None:
    if text(header, "SOPClassUID") == KeyObjectSelectionDocumentStorage:
        for code in items(header, "ConceptNameCodeSequence"):
            if text(code, "CodingSchemeDesignator") == "DCM":
                return text(code, "CodeValue")
    return None
