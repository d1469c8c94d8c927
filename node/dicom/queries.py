"""The queries that the node sends to a PACS about a study, and how it reads the answers."""

import re
from collections.abc import Sequence

from pydicom import Dataset

from node.dicom.peer import Peer, SendError
from node.imaging.identity import Identity
from node.imaging.reading import number, text

PATIENT = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")
RESULT_MODALITIES = {"SR", "OT", "SEG", "KO"}


def owners(peer: Peer, study_uid: str) -> list[Dataset]:
    """The patients under whom the PACS has images of the study. Results alone do not count."""
    matches = peer.find(_query("STUDY", study_uid, (*PATIENT, "ModalitiesInStudy")))
    named = {text(each, "StudyInstanceUID") for each in matches}
    if "" in named or (named and study_uid not in named):
        raise SendError("its answer to a query does not name the study that was asked for")
    return [
        each
        for each in matches
        if text(each, "StudyInstanceUID") == study_uid and not modalities(each) <= RESULT_MODALITIES
    ]


def modalities(match: Dataset) -> set[str]:
    return set(text(match, "ModalitiesInStudy").split("\\"))


def series_sizes(peer: Peer, study_uid: str) -> dict[str, int | None]:
    """The number of instances in each series, or None where the PACS does not count them."""
    size = "NumberOfSeriesRelatedInstances"
    return {
        text(each, "SeriesInstanceUID"): None if (n := number(each, size)) is None else int(n)
        for each in peer.find(_query("SERIES", study_uid, ("SeriesInstanceUID", size)))
    }


def difference(filing: Dataset, listed: Sequence[Dataset]) -> str | None:
    """Names a field in which the PACS's patients differ from ours, or None if one matches.

    Names are not compared, because a PACS may respell or change the name of the same person. Raises
    SendError if the answer has no patient ID.
    """
    ours, found = Identity.of(filing), []
    for theirs in map(Identity.of, listed):
        pairs = {
            "issuer of the ID": (ours.issuer, theirs.issuer),
            "birth date": (ours.birth_date, theirs.birth_date),
            "sex": (ours.sex, theirs.sex),
        }
        field = next((k for k, (a, b) in pairs.items() if a and b and a != b), None)
        if theirs.patient_id == ours.patient_id and field is None:
            return None
        found.append("ID" if theirs.patient_id not in ("", ours.patient_id) else field)
    if not all(found):
        raise SendError("its answer to a query has no patient ID: set it up to return one")
    return found[0] if found else None


def matching_id(patient_id: str) -> str:
    """A query cannot escape these characters, so each becomes a one-character wildcard."""
    return re.sub(r"[*\\,]", "?", patient_id)


def patient_query(patient_id: str, wanted: Sequence[str]) -> Dataset:
    """For all of a patient's studies. Check each answer's ID, as others may match too."""
    query = _query("STUDY", "", wanted)
    if not patient_id.isascii():
        query.SpecificCharacterSet = "ISO_IR 192"
    query.PatientID = matching_id(patient_id)
    return query


def _query(level: str, study_uid: str, wanted: Sequence[str]) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel, query.StudyInstanceUID = level, study_uid
    for keyword in wanted:
        setattr(query, keyword, None)
    return query
