"""Takes results back: decides which, and puts a notice for each in the outbox."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.dicom import reading
from node.dicom.rejections import evidence_in
from node.report.result_set import result_file
from node.report.withdrawal import rejection_note, withdrawn_page
from node.storage import audit, deliveries, outbox
from node.storage.keys import SiteKey
from node.storage.orders import named_study
from node.storage.outbox import IN_ARCHIVE, IS_RESULT, Release, headers_of
from node.storage.schema import Outcome, ResultSet, SetState, Study
from node.storage.store import Store
from node.storage.waiting import set_wait

BY_HAND = "They were withdrawn at this site's request."
BY_MODEL = "The model that made them was withdrawn."
MISFILED = "They were made while the study was under another patient ID."
IMAGES_REJECTED = "The archive has rejected images that they were made from."

_LIVE = select(ResultSet).where(
    IS_RESULT,
    ResultSet.state != SetState.WITHDRAWN,
    (ResultSet.state == SetState.PENDING) | IN_ARCHIVE,
)


@dataclass(frozen=True)
class Withdrawn:
    study_uid: str
    destination: str
    series: dict[str, list[str]]
    """The UIDs of each series' instances."""


@dataclass(frozen=True)
class Order:
    cause: str
    by: str
    reason: str
    """The person's own words. They go to the audit log, and nowhere else."""


def sets_of_studies(
    store: Store, study_uids: Sequence[str], survival_only: bool = False
) -> dict[str, list[int]]:
    with store.ledger.reading() as session:
        live = _LIVE.where(ResultSet.cancer_digest.is_not(None)) if survival_only else _LIVE
        return {
            uid: [s.id for s in session.scalars(live.filter_by(study_uid=uid))]
            for uid in (named_study(session, each).uid for each in study_uids)
        }


def sets_of_model(store: Store, version: str) -> dict[str, list[int]]:
    """Each result names the models that it rests on."""
    found = defaultdict(list)
    with store.ledger.reading() as session:
        for result_set in session.scalars(_LIVE).all():
            report = outbox.report_of(session, store.key, result_set)
            models = reading.items(report, "ContributingEquipmentSequence")
            if any(reading.text(each, "SoftwareVersions") == version for each in models):
                found[result_set.study_uid].append(result_set.id)
    return found


def listing(store: Store, set_ids: Sequence[int]) -> list[Withdrawn]:
    """What an archive has of them."""
    listed = []
    with store.ledger.reading() as session:
        sent = select(ResultSet).where(ResultSet.id.in_(set_ids), IN_ARCHIVE)
        for result_set in session.scalars(sent).all():
            series = _by_series(headers_of(session, store.key, result_set))
            listed.append(Withdrawn(result_set.study_uid, result_set.destination, series))
    return listed


def withdraw(store: Store, study_uid: str, set_ids: Sequence[int], order: Order) -> None:
    """The study then sends nothing until it is reassessed: its PACS may well route it again."""
    with store.ledger.writing() as session:
        study = session.get_one(Study, study_uid)
        for result_set in session.scalars(_LIVE.where(ResultSet.id.in_(set_ids))).all():
            _withdraw_set(session, store, study, result_set, order)
        outbox.cancel_pending(session, study_uid, keep=())
        set_wait(study, None)
        study.arrivals += 1  # so that an analysis which is running now comes to nothing
        study.needs_work = study.is_requested = False
        study.outcome, study.analysed_input, study.settled_at = Outcome.WITHDRAWN, None, time.time()
        study.reason = "nothing more is sent until `hyoid reassess` asks for it"
        told = {"by": order.by, "reason": order.reason}
        audit.record(session, store.key, "withdrawal asked", study=study_uid, **told)


def withdraw_unsound(
    session: Session, store: Store, study: Study, faulty_uids: Collection[str], is_moved: bool
) -> None:
    """What an analysis shows to be wrong. Survival is not read from the images."""
    for result_set in outbox.standing_sets(session, study.uid):
        cause = None
        if is_moved and result_set.patient_digest != study.patient_digest:
            cause = MISFILED
        elif faulty_uids and not result_set.cancer_digest:
            sources = evidence_in(outbox.report_of(session, store.key, result_set))
            cause = IMAGES_REJECTED if any(uid in faulty_uids for uid in sources) else None
        if cause:
            _withdraw_set(session, store, study, result_set, Order(cause, "the node", cause))


def _withdraw_set(
    session: Session, store: Store, study: Study, result_set: ResultSet, order: Order
) -> None:
    if not any(each.offered_at for each in outbox.instances_of(session, result_set.id)):
        result_set.state = SetState.CANCELLED
        return
    results = headers_of(session, store.key, result_set)
    notices = rejection_note(results[0], results), withdrawn_page(results[0], results, order.cause)
    release = Release(result_set.destination, "", None, list(map(result_file, notices)))
    notice = outbox.commit_set(session, store.key, study, release)
    notice.withdraws, notice.patient_digest = result_set.id, result_set.patient_digest
    result_set.state = SetState.WITHDRAWN
    told = {"by": order.by, "reason": order.reason, "series": _by_series(results)}
    deliveries.note(session, store, result_set, "withdrawn", **told)


def _by_series(results: Sequence[Dataset]) -> dict[str, list[str]]:
    series = defaultdict(list)
    for each in results:
        series[str(each.SeriesInstanceUID)].append(str(each.SOPInstanceUID))
    return dict(series)
