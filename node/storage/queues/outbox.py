"""The outbox: result sets for each destination. A set saved here is resent byte for byte."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from models.threads import in_threads
from node.storage.database.schema import LIVE, ResultInstance, ResultSet, SetState, Study
from node.storage.keys import SiteKey
from node.storage.reasons import Reason

if TYPE_CHECKING:
    from pydicom import Dataset

IN_PACS = (
    select(ResultInstance.position)
    .where(ResultInstance.result_set_id == ResultSet.id, ResultInstance.offered_at.is_not(None))
    .correlate_except(ResultInstance)
    .exists()
)
"""The PACS has some of the set, or may have: a file was sent and was not refused."""
IS_RESULT = ResultSet.withdraws.is_(None)
IS_ESTIMATE = ResultSet.cancer_digest.is_not(None)
IS_SENT_OR_PENDING = (ResultSet.state == SetState.PENDING) | IN_PACS
IS_IN_FORCE = ResultSet.state != SetState.WITHDRAWN


@dataclass(frozen=True)
class ResultFile:
    """One DICOM file of results, ready to be saved in the outbox."""

    series_uid: str
    sop_instance_uid: str
    content: bytes


@dataclass(frozen=True)
class OutgoingResultSet:
    """What a destination should have after an analysis, before it is saved in the outbox."""

    destination: str
    digest: str
    approved_models: str | None
    files: list[ResultFile]
    """The report first. Empty when the destination has, or is about to get, this very content."""
    cancer_digest: str | None = None
    remark: Reason | None = None
    answers: str = "[]"
    overrules: str = "[]"
    """See `ResultSet.answers` and `ResultSet.overrules`."""
    protocol: str = "dicom"


def cancer_of(patient_key: str, site: str, is_research: bool) -> bytes:
    """Identifies a patient's cancer. A survival estimate is sent once for each."""
    return f"{patient_key} {site} {is_research}".encode()


def cancer_digest(key: SiteKey, cancer: bytes) -> str:
    return key.digest(cancer, "cancer")


def results_in(study_uid: str) -> Select[ResultSet]:
    """A query for the study's result sets, oldest first, without the withdrawal notices."""
    return select(ResultSet).filter_by(study_uid=study_uid).where(IS_RESULT).order_by(ResultSet.id)


def current_set(session: Session, study_uid: str, destination: str) -> ResultSet | None:
    """The latest set of findings, unless it was cancelled or withdrawn."""
    latest = session.scalar(_latest_for(study_uid, destination))
    return latest if latest and latest.state in LIVE else None


def last_in_pacs(
    session: Session, study_uid: str, destination: str, prognosis: bool = False
) -> ResultSet | None:
    """The latest set of which the destination has stored anything."""
    return session.scalar(_latest_for(study_uid, destination, prognosis).where(IN_PACS))


def standing_sets(session: Session, study_uid: str) -> Sequence[ResultSet]:
    """The study's result sets that a PACS has, and that are not withdrawn."""
    return session.scalars(results_in(study_uid).where(IN_PACS, IS_IN_FORCE)).all()


def standing_estimates(session: Session, cancer_digests: Collection[str]) -> Sequence[ResultSet]:
    """The survival reports for these cancers, from any study, that are not withdrawn."""
    sets = select(ResultSet).where(ResultSet.cancer_digest.in_(cancer_digests))
    return session.scalars(sets.where(IS_SENT_OR_PENDING, IS_IN_FORCE)).all()


def models_released(session: Session, study_uid: str, destination: str) -> set[str]:
    """The hashes of the approved models whose results the destination has, or is about to get."""
    sets = results_in(study_uid).filter_by(destination=destination).where(ResultSet.state.in_(LIVE))
    return {sha256 for each in session.scalars(sets) for sha256 in each.model_hashes}


def prognosis_for(session: Session, cancer_digest: str, destination: str) -> ResultSet | None:
    """The latest survival report for a cancer that the destination has had or is about to get.

    A report in a study that has since moved to another patient does not count.
    """
    sets = select(ResultSet).filter_by(cancer_digest=cancer_digest, destination=destination)
    sets = sets.join(Study).where(Study.patient_digest == ResultSet.patient_digest)
    live = sets.where((ResultSet.state != SetState.CANCELLED) | IN_PACS)
    return session.scalar(live.order_by(ResultSet.id.desc()).limit(1))


def last_set_id(session: Session) -> int:
    return session.scalar(select(func.max(ResultSet.id))) or 0


def has_prognosis_since(
    session: Session, set_id: int, outgoing: Sequence[OutgoingResultSet]
) -> bool:
    """Whether a set later than `set_id` has a survival report for any of the same cancers."""
    cancers = [each.cancer_digest for each in outgoing if each.cancer_digest]
    later = select(ResultSet).where(ResultSet.id > set_id, ResultSet.cancer_digest.in_(cancers))
    return bool(cancers and session.scalar(select(later.exists())))


def mark_outdated(session: Session, study_uid: str, current: Sequence[OutgoingResultSet]) -> None:
    """Marks the study's earlier sets whose content is not among the current ones."""
    contents = {(each.destination, each.digest) for each in current}
    for each in session.scalars(results_in(study_uid)):
        each.is_outdated = (each.destination, each.content_digest) not in contents


def commit_set(
    session: Session, key: SiteKey, study: Study, outgoing: OutgoingResultSet
) -> ResultSet:
    """Encrypts a set's files and saves them in the outbox, as pending."""
    files = outgoing.files
    result_set = ResultSet(
        study_uid=study.uid,
        patient_digest=study.patient_digest,
        destination=outgoing.destination,
        content_digest=outgoing.digest,
        approved_models=outgoing.approved_models,
        cancer_digest=outgoing.cancer_digest,
        answers=outgoing.answers,
        overrules=outgoing.overrules,
        protocol=outgoing.protocol,
        report_series_uid=files[0].series_uid,
        report_instance_uid=files[0].sop_instance_uid,
        created_at=time.time(),
    )
    session.add(result_set)
    session.flush()

    def instance_at(position: int) -> ResultInstance:
        file = files[position]
        instance = ResultInstance(
            sop_instance_uid=file.sop_instance_uid, result_set_id=result_set.id, position=position
        )
        keep_content(instance, key, file.content)
        return instance

    session.add_all(in_threads(instance_at, range(len(files))))
    return result_set


def instances_of(session: Session, set_id: int) -> Sequence[ResultInstance]:
    in_set = select(ResultInstance).filter_by(result_set_id=set_id)
    return session.scalars(in_set.order_by(ResultInstance.position)).all()


def content_of(instance: ResultInstance, key: SiteKey) -> bytes:
    """Decrypts and decompresses a file."""
    from imagecodecs import zlibng_decode  # `hyoid status` does without NumPy

    packed = key.decrypt(instance.sealed_file, context_of(instance.sop_instance_uid))
    return bytes(zlibng_decode(packed))


def headers_of(session: Session, key: SiteKey, result_set: ResultSet) -> "list[Dataset]":
    """The headers of the set's files that were sent."""
    sent = (each for each in instances_of(session, result_set.id) if each.offered_at)
    return [_header_of(each, key) for each in sent]


def report_of(session: Session, key: SiteKey, result_set: ResultSet) -> "Dataset":
    """The header of the set's report. After expiry, it has only what a withdrawal needs."""
    return _header_of(session.get_one(ResultInstance, result_set.report_instance_uid), key)


def _header_of(instance: ResultInstance, key: SiteKey) -> "Dataset":
    from node.imaging.parsing import parse  # `hyoid status` does without pydicom

    return parse(content_of(instance, key), stop_before_pixels=True)


def keep_content(instance: ResultInstance, key: SiteKey, content: bytes) -> None:
    """Compresses and encrypts a file into its row."""
    from imagecodecs import deflate_encode  # zlib's format, in a third of its time

    packed = bytes(deflate_encode(content, level=1))
    instance.sealed_file = key.encrypt(packed, context_of(instance.sop_instance_uid))


def context_of(sop_instance_uid: str) -> str:
    return f"result {sop_instance_uid}"


def _latest_for(study_uid: str, destination: str, prognosis: bool = False) -> Select[ResultSet]:
    sets = results_in(study_uid).filter_by(destination=destination)
    sets = sets.where(IS_ESTIMATE if prognosis else ~IS_ESTIMATE)
    return sets.order_by(None).order_by(ResultSet.id.desc()).limit(1)
