"""What the node holds of a study, and whether more is on its way."""

from functools import partial

from pydicom import Dataset
from sqlalchemy import Exists, select
from sqlalchemy.orm import InstrumentedAttribute, Session

from node.imaging.reading import DicomFile
from node.storage import clock
from node.storage.database.schema import AssociationLease, Instance, ResultSet, Segment, Study
from node.storage.spool import Location
from node.storage.store import Store


def is_arriving(session: Session, study_uid: str | InstrumentedAttribute[str]) -> Exists:
    """An SQL condition: an association that has sent images of the study is still open."""
    leases = select(AssociationLease).where(AssociationLease.until > clock.now(session))
    return leases.where(AssociationLease.study_uid == study_uid).exists()


def current_header(store: Store, study_uid: str, may_be_corrected: bool = False) -> Dataset | None:
    """The header of the newest instance that belongs to the study's current patient.

    With `may_be_corrected`, a correction that is not analysed yet is used if there is none.
    """
    of_the_study = select(Instance).filter_by(study_uid=study_uid).join(Segment)
    newest_first = of_the_study.order_by(Instance.received_at.desc()).limit(1)
    filed_under = select(ResultSet.patient_digest).filter_by(study_uid=study_uid)
    with store.database.reading() as session:
        study = session.get_one(Study, study_uid)
        newest = session.scalar(newest_first.where(Segment.patient_digest == study.patient_digest))
        if newest is None and may_be_corrected:
            newest = session.scalar(newest_first.where(Segment.patient_digest.not_in(filed_under)))
    return file_at(store, location_of(newest)).short_header() if newest else None


def file_at(store: Store, location: Location) -> DicomFile:
    return DicomFile(partial(store.spool.read, location), store.spool.part_reader(location))


def location_of(instance: Instance) -> Location:
    return Location(instance.segment, instance.start_byte, instance.end_byte)
