"""Whose each study is, read from the spool and encrypted in the database, for the console's list.

Nothing here decides where a result is filed. It is read separately from the analysis, so that a
study has a name while it arrives, and when its analysis fails.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Self

from pydicom import Dataset
from sqlalchemy import Select, func, select, update
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.imaging import reading
from node.imaging.identity import date_in, scanned_at
from node.storage.database.schema import Instance, Segment, Study, StudyIdentity
from node.storage.holdings import file_at, location_of
from node.storage.keys import DecryptionError, SiteKey
from node.storage.overview import NEWEST_FIRST
from node.storage.store import Store

BATCH, NEWEST = 50, 200
LONGEST_VALUE = 200


@dataclass(frozen=True, repr=False)
class PatientLabel:
    """The details by which a person recognises a study."""

    name: str
    patient_id: str
    birth_date: str
    sex: str
    accession: str
    study_date: str
    description: str
    patient_digest: str

    @classmethod
    def of(cls, header: Dataset, patient_digest: str) -> Self:
        def text(keyword: str) -> str:
            return reading.text(header, keyword)[:LONGEST_VALUE]

        scanned = scanned_at(header)
        return cls(
            name=_readable(text("PatientName")),
            patient_id=text("PatientID"),
            birth_date=str(date_in(header, "PatientBirthDate") or ""),
            sex=text("PatientSex"),
            accession=text("AccessionNumber"),
            study_date=str(scanned.date()) if scanned else "",
            description=text("StudyDescription"),
            patient_digest=patient_digest,
        )


def labels_of(store: Store, study_uids: Collection[str]) -> dict[str, PatientLabel]:
    """The labels of those studies whose images are held and can be read."""
    with store.database.reading() as session:
        unread = session.scalars(_unread().where(Study.uid.in_(study_uids))).all()
    _read(store, unread)
    chosen = _encrypted().where(StudyIdentity.study_uid.in_(study_uids))
    with store.database.reading() as session:
        rows = session.execute(chosen).all()
    return {
        uid: label for uid, encrypted in rows if (label := _decrypted(store.key, uid, encrypted))
    }


def with_accession(store: Store, accession: str, reads_all: bool = True) -> list[str]:
    """The studies with this accession number, even those that have expired.

    Without `reads_all`, only the newest of the studies that are not yet indexed are looked at.
    """
    carrying = select(StudyIdentity.study_uid).filter_by(
        accession_digest=_digest(store.key, accession)
    )
    while reads_all and read_some(store):
        pass
    read_newest(store)
    with store.database.reading() as session:
        return sorted(session.scalars(carrying))


def changed_since(store: Store, edition: int) -> Iterator[tuple[int, str, PatientLabel | None]]:
    """Each later edition, with its study's UID. The label is None if it has been deleted."""
    changed = _encrypted().add_columns(StudyIdentity.edition).where(StudyIdentity.edition > edition)
    with store.database.reading() as session:
        rows = session.execute(changed).all()
    for uid, encrypted, own_edition in rows:
        yield own_edition, uid, _decrypted(store.key, uid, encrypted) if encrypted else None


def with_patient_ids(store: Store, patient_ids: Collection[str]) -> list[str]:
    """The studies that carry one of these IDs. That alone does not show whose they are."""
    digests = [_digest(store.key, each) for each in patient_ids]
    carrying = select(StudyIdentity.study_uid).where(StudyIdentity.id_digest.in_(digests))
    with store.database.reading() as session:
        return list(session.scalars(carrying))


def read_some(store: Store) -> bool:
    """Reads the labels of a batch of studies. Returns whether more may be left."""
    with store.database.reading() as session:
        uids = session.scalars(_unread().limit(BATCH)).all()
    _read(store, uids)
    return len(uids) == BATCH


def read_newest(store: Store) -> bool:
    """Like `read_some`, but it looks only at the latest arrivals, and so takes no time."""
    with store.database.reading() as session:
        newest = session.scalars(select(Study.uid).order_by(*NEWEST_FIRST).limit(NEWEST)).all()
        unread = set(session.scalars(_unread().where(Study.uid.in_(newest))))
    _read(store, [uid for uid in newest if uid in unread][:BATCH])
    return len(unread) > BATCH


def write_label(row: StudyIdentity, key: SiteKey, label: PatientLabel) -> None:
    """Encrypts the label into the row, with keyed digests by which it can be searched."""
    row.sealed_identity = key.encrypt(json.dumps(asdict(label)).encode(), context_of(row.study_uid))
    row.id_digest = _digest(key, label.patient_id) if label.patient_id else None
    row.accession_digest = _digest(key, label.accession) if label.accession else None


def expire(session: Session, study_uid: str) -> None:
    """The accession number's digest stays, so that old results can be withdrawn by it."""
    own = update(StudyIdentity).filter_by(study_uid=study_uid)
    session.execute(
        own.values(sealed_identity=None, id_digest=None, edition=_next_edition(session))
    )


def drop(session: Session, study_uid: str) -> None:
    expire(session, study_uid)
    own = update(StudyIdentity).filter_by(study_uid=study_uid)
    session.execute(own.values(accession_digest=None, patient_digest=None))


def context_of(study_uid: str) -> str:
    return f"identity of {study_uid}"


def _next_edition(session: Session) -> int:
    return (session.scalar(select(func.max(StudyIdentity.edition))) or 0) + 1


def _unread() -> Select[str]:
    is_read = select(StudyIdentity.study_uid).where(
        StudyIdentity.study_uid == Study.uid,
        StudyIdentity.arrivals == Study.arrivals,
        StudyIdentity.patient_digest.is_not_distinct_from(Study.patient_digest),
    )
    kept = select(Study.uid).where(Study.expired_at.is_(None))
    return kept.where(~is_read.exists(), _instances_of(Study.uid).exists())


def _read(store: Store, study_uids: Collection[str]) -> None:
    if not study_uids:
        return
    studies = select(Study).where(Study.uid.in_(study_uids), _instances_of(Study.uid).exists())
    with store.database.reading() as session:
        rows = [_row_for(session, store, study) for study in session.scalars(studies).all()]
    with store.database.writing() as session:
        edition = _next_edition(session)
        for row in rows:  # a study may have expired, or been forgotten, meanwhile
            if session.scalar(select(_instances_of(row.study_uid).exists())):
                row.edition = edition
                session.merge(row)


def _row_for(session: Session, store: Store, study: Study) -> StudyIdentity:
    """A stray image of somebody else does not rename a study."""
    is_of_its_patient = Segment.patient_digest == (study.patient_digest or "")
    instances = _instances_of(study.uid).join(Segment).add_columns(Segment.patient_digest)
    best = instances.order_by(is_of_its_patient.desc(), Instance.received_at.desc()).limit(1)
    instance, patient_digest = session.execute(best).one()
    row = StudyIdentity(
        study_uid=study.uid, arrivals=study.arrivals, patient_digest=study.patient_digest
    )
    row.sealed_identity = row.id_digest = row.accession_digest = None
    with suppress(HyoidError, OSError):
        header = file_at(store, location_of(instance)).short_header()
        write_label(row, store.key, PatientLabel.of(header, patient_digest))
    return row


def _instances_of(study_uid: object) -> Select[Instance]:
    return select(Instance).where(Instance.study_uid == study_uid)


def _encrypted() -> Select[str, bytes | None]:
    return select(StudyIdentity.study_uid, StudyIdentity.sealed_identity)


def _decrypted(key: SiteKey, study_uid: str, encrypted: bytes | None) -> PatientLabel | None:
    try:
        return PatientLabel(**json.loads(key.decrypt(encrypted or b"", context_of(study_uid))))
    except DecryptionError:
        return None


def _digest(key: SiteKey, identifier: str) -> str:
    return key.digest(identifier.strip().casefold().encode(errors="replace"), "search")


def _readable(person_name: str) -> str:
    """FAMILY^GIVEN^MIDDLE as "FAMILY, GIVEN MIDDLE", in each script that it is given in."""
    spellings = []
    for group in person_name.split("="):
        family, _, rest = group.partition("^")
        given = " ".join(rest.replace("^", " ").split())
        spellings.append(", ".join(filter(None, (family.strip(), given))))
    return "=".join(spellings).rstrip("=")
