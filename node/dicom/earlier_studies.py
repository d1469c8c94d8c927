"""Asks a PACS for a patient's earlier CT, MR and PET studies of the neck."""

import re
from datetime import date

from pydicom import Dataset

from handlers.clinical import terms
from handlers.contract.brief import EarlierImaging, EarlierStudy, LookUp
from node.dicom.peer import Peer
from node.dicom.queries import PATIENT, modalities, patient_query
from node.imaging.identity import Identity, time_in
from node.imaging.reading import text

WANTED = (*PATIENT, "StudyDate", "StudyTime", "ModalitiesInStudy", "StudyDescription")
MODALITIES = {"PT": "PET", "MR": "MR", "CT": "CT"}
"""A study that has several is named after the first."""

_NECK = terms.pattern(
    r"\b(?:hn|ent|hals|cou|collo|cuello)\b|head ?(?:and|&|\+|/)? ?neck|\bh ?[&+/] ?n\b",
    r"whole ?body|\bwb\b|(?:skull ?base|vertex|eyes?) to\b",
)
_ELSEWHERE = terms.pattern(r"\bchest\b|\babd\b|\bcolon|extremit|\b[clt][- ]?spine")


def earlier_imaging(peer: Peer, header: Dataset) -> EarlierImaging:
    """`header` is of the study in hand. Raises SendError if the PACS does not answer in full."""
    ours, study_uid = Identity.of(header), text(header, "StudyInstanceUID")
    if not (ours.patient_id and ours.studied_on):
        return EarlierImaging()
    query = patient_query(ours.patient_id, WANTED)
    listed = {
        text(each, "StudyInstanceUID") or str(number): each
        for number, each in enumerate(peer.find(query))
        if _may_be_the_patients(Identity.of(each), ours)
    }
    # A PACS that hides studies from the node also answers with an empty list.
    if not listed:
        return EarlierImaging(look_up=LookUp.PATIENT_NOT_LISTED)
    studies, unclear = [], 0
    for each in (each for uid, each in listed.items() if uid != study_uid):
        theirs, held = Identity.of(each), modalities(each)
        modality = next((name for code, name in MODALITIES.items() if code in held), None)
        is_of_the_neck = _is_of_the_neck(text(each, "StudyDescription"), modality)
        if (modality is None and held != {""}) or is_of_the_neck is False:
            continue
        if theirs.studied_on and _is_later(each, theirs.studied_on, header, ours.studied_on):
            continue
        if modality and is_of_the_neck and theirs.studied_on and _is_confirmed(theirs, ours):
            studies.append(EarlierStudy(modality=modality, date=theirs.studied_on))
        else:
            unclear += 1
    studies.sort(key=lambda each: (each.date, each.modality), reverse=True)
    return EarlierImaging(look_up=LookUp.ANSWERED, studies=tuple(studies), unclear=unclear)


def _may_be_the_patients(theirs: Identity, ours: Identity) -> bool:
    has_another_issuer = theirs.issuer and ours.issuer and theirs.issuer != ours.issuer
    return theirs.patient_id == ours.patient_id and not has_another_issuer


def _is_confirmed(theirs: Identity, ours: Identity) -> bool:
    """An ID alone is not enough: a PACS may hold the same ID from several hospitals."""
    for a, b in ((theirs.birth_date, ours.birth_date), (theirs.sex, ours.sex)):
        if a and b and a != b:
            return False
    fields = ("issuer", "birth_date", "name")
    return any(getattr(ours, e) and getattr(ours, e) == getattr(theirs, e) for e in fields)


def _is_later(study: Dataset, day: date, ours: Dataset, our_day: date) -> bool:
    time, our_time = time_in(study, "StudyTime"), time_in(ours, "StudyTime")
    return day > our_day or bool(day == our_day and time and our_time and time > our_time)


def _is_of_the_neck(description: str, modality: str | None) -> bool | None:
    """None if the description does not say. A PET study usually includes the neck."""
    words = re.sub(r"[_^.]", " ", description)
    if terms.HEAD_AND_NECK.search(words) or _NECK.search(words):
        return True
    if terms.ELSEWHERE.search(words) or _ELSEWHERE.search(words):
        return None if modality == "PET" else False
    return True if modality == "PET" else None
