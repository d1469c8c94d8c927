"""Results and withdrawals for each destination. What is committed here is resent byte for byte."""

import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from models.threads import in_threads
from node.storage.database.schema import LIVE, ResultInstance, ResultSet, SetState, Study
from node.storage.keys import SiteKey

if TYPE_CHECKING:
    from pydicom import Dataset

IN_PACS = (
    select(ResultInstance.position)
    .where(ResultInstance.result_set_id == ResultSet.id, ResultInstance.offered_at.is_not(None))
    .correlate_except(ResultInstance)
    .exists()
)
"""Or it may be: some of it was sent, and not refused."""
IS_RESULT = ResultSet.withdraws.is_(None)


@dataclass(frozen=True)
class ResultFile:
    series_uid: str
    sop_instance_uid: str
    content: bytes


@dataclass(frozen=True)
class OutgoingResultSet:
    destination: str
    digest: str
    approved_models: str | None
    files: list[ResultFile]
    """The report first. Empty when the destination has, or is about to get, this very content."""
    cancer_digest: str | None = None
    remark: str = ""
    answers: str = "[]"
    overrules: str = "[]"
    """Both as a `ResultSet` keeps them."""


def cancer_of(patient_key: str, site: str, is_research: bool) -> bytes:
    """What a survival estimate is given once for."""
    return f"{patient_key} {site} {is_research}".encode()


def cancer_digest(key: SiteKey, cancer: bytes) -> str:
    return key.digest(cancer, "cancer")


def current_set(session: Session, study_uid: str, destination: str) -> ResultSet | None:
    """The latest set, unless it was cancelled or withdrawn."""
    latest = session.scalar(_sets_for(study_uid, destination))
    return latest if latest and latest.state in LIVE else None


def last_in_pacs(
    session: Session, study_uid: str, destination: str, prognosis: bool = False
) -> ResultSet | None:
    """The latest set of which the destination has stored anything."""
    return session.scalar(_sets_for(study_uid, destination, prognosis).where(IN_PACS))


def standing_sets(session: Session, study_uid: str) -> Sequence[ResultSet]:
    """The results that an archive has, and has not been told to withdraw."""
    sets = select(ResultSet).filter_by(study_uid=study_uid).where(IS_RESULT, IN_PACS)
    standing = sets.where(ResultSet.state != SetState.WITHDRAWN)
    return session.scalars(standing.order_by(ResultSet.id)).all()


def standing_estimates(session: Session, cancer_digests: Collection[str]) -> Sequence[ResultSet]:
    """From any study, those that a destination has or is about to get, and that are in force."""
    sets = select(ResultSet).where(ResultSet.cancer_digest.in_(cancer_digests))
    sets = sets.where((ResultSet.state == SetState.PENDING) | IN_PACS)
    return session.scalars(sets.where(ResultSet.state != SetState.WITHDRAWN)).all()


def models_released(session: Session, study_uid: str, destination: str) -> set[str]:
    """The hashes of the approved models whose results it has, or is about to get."""
    hashes = select(ResultSet.approved_models).filter_by(
        study_uid=study_uid, destination=destination
    )
    live = hashes.where(ResultSet.state.in_(LIVE))
    return {sha256 for each in session.scalars(live) for sha256 in (each or "").split()}


def prognosis_for(session: Session, cancer_digest: str, destination: str) -> ResultSet | None:
    """The latest, from any study, that the destination has had or is about to get.

    One in a study that has since moved to another patient does not count.
    """
    sets = select(ResultSet).filter_by(cancer_digest=cancer_digest, destination=destination)
    sets = sets.join(Study).where(Study.patient_digest == ResultSet.patient_digest)
    live = sets.where((ResultSet.state != SetState.CANCELLED) | IN_PACS)
    return session.scalar(live.order_by(ResultSet.id.desc()).limit(1))


def last_set_id(session: Session) -> int:
    return session.scalar(select(func.max(ResultSet.id))) or 0


def has_prognosis_since(
    session: Session, set_id: int, releases: Sequence[OutgoingResultSet]
) -> bool:
    """Whether a later set than this is for any of their cancers."""
    cancers = [each.cancer_digest for each in releases if each.cancer_digest]
    later = select(ResultSet).where(ResultSet.id > set_id, ResultSet.cancer_digest.in_(cancers))
    return bool(cancers and session.scalar(select(later.exists())))


def cancel_pending(session: Session, study_uid: str, keep: Sequence[OutgoingResultSet]) -> None:
    pending = select(ResultSet).filter_by(study_uid=study_uid, state=SetState.PENDING)
    kept = {(each.destination, each.digest) for each in keep}
    for result_set in session.scalars(pending.where(IS_RESULT)):
        if (result_set.destination, result_set.content_digest) not in kept:
            result_set.state = SetState.CANCELLED


def mark_outdated(session: Session, study_uid: str, current: Sequence[OutgoingResultSet]) -> None:
    told = {(each.destination, each.digest) for each in current}
    for each in session.scalars(select(ResultSet).filter_by(study_uid=study_uid).where(IS_RESULT)):
        each.is_outdated = (each.destination, each.content_digest) not in told


def commit_set(
    session: Session, key: SiteKey, study: Study, release: OutgoingResultSet
) -> ResultSet:
    files = release.files
    result_set = ResultSet(
        study_uid=study.uid,
        patient_digest=study.patient_digest,
        destination=release.destination,
        content_digest=release.digest,
        approved_models=release.approved_models,
        cancer_digest=release.cancer_digest,
        answers=release.answers,
        overrules=release.overrules,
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
    return zlib.decompress(key.decrypt(instance.sealed_file, context_of(instance.sop_instance_uid)))


def headers_of(session: Session, key: SiteKey, result_set: ResultSet) -> "list[Dataset]":
    """Of those that were sent."""
    sent = (each for each in instances_of(session, result_set.id) if each.offered_at)
    return [_header_of(each, key) for each in sent]


def report_of(session: Session, key: SiteKey, result_set: ResultSet) -> "Dataset":
    """Once it has expired, only how it was filed and what it was made from."""
    return _header_of(session.get_one(ResultInstance, result_set.report_instance_uid), key)


def _header_of(instance: ResultInstance, key: SiteKey) -> "Dataset":
    from node.imaging.parsing import parse  # `hyoid status` does without pydicom

    return parse(content_of(instance, key), stop_before_pixels=True)


def keep_content(instance: ResultInstance, key: SiteKey, content: bytes) -> None:
    packed = zlib.compress(content, 1)
    instance.sealed_file = key.encrypt(packed, context_of(instance.sop_instance_uid))


def context_of(sop_instance_uid: str) -> str:
    return f"result {sop_instance_uid}"


def _sets_for(study_uid: str, destination: str, prognosis: bool = False) -> Select[ResultSet]:
    sets = select(ResultSet).filter_by(study_uid=study_uid, destination=destination)
    sets = sets.where(IS_RESULT, ResultSet.cancer_digest.is_not(None) == prognosis)
    return sets.order_by(ResultSet.id.desc()).limit(1)
