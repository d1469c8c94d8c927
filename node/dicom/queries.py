"""What the node asks an archive about a study, and what it makes of the answers."""

from collections.abc import Sequence

from pydicom import Dataset

from node.dicom.identity import Identity
from node.dicom.peer import Peer
from node.dicom.reading import number, text

PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
RESULT_MODALITIES = {"SR", "OT", "SEG", "KO"}


def owners(peer: Peer, study_uid: str) -> list[Dataset]:
    """The patients under whom it holds images of the study. Results alone prove nothing."""
    matches = peer.find(_query("STUDY", study_uid, (*PATIENT, "ModalitiesInStudy")))
    return [
        each
        for each in matches
        if text(each, "StudyInstanceUID") == study_uid
        and not set(text(each, "ModalitiesInStudy").split("\\")) <= RESULT_MODALITIES
    ]


def series_sizes(peer: Peer, study_uid: str) -> dict[str, int | None]:
    """None where the archive does not count instances."""
    size = "NumberOfSeriesRelatedInstances"
    return {
        text(each, "SeriesInstanceUID"): None if (n := number(each, size)) is None else int(n)
        for each in peer.find(_query("SERIES", study_uid, ("SeriesInstanceUID", size)))
    }


def difference(filing: Dataset, listed: Sequence[Dataset]) -> str | None:
    """What sets all of an archive's patients apart from ours. None if one may be the same.

    Names are not compared: archives respell them, and change them with no change of person.
    """
    ours, found = Identity.of(filing), []
    for theirs in map(Identity.of, listed):
        pairs = {
            "ID": (ours.patient_id, theirs.patient_id),
            "issuer of the ID": (ours.issuer, theirs.issuer),
            "birth date": (ours.birth_date, theirs.birth_date),
            "sex": (ours.sex, theirs.sex),
        }
        found.append(next((k for k, (a, b) in pairs.items() if a and b and a != b), None))
    return found[0] if found and all(found) else None


def _query(level: str, study_uid: str, wanted: Sequence[str]) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel, query.StudyInstanceUID = level, study_uid
    for keyword in wanted:
        setattr(query, keyword, None)
    return query
