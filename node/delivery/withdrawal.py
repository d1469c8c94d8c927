"""Takes a set of results back, by putting a notice in the outbox."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from handlers.catalogue import TASKS
from handlers.geometry.images import Modality
from models.errors import HyoidError
from node.config.dicom import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import PacsQueries, not_rechecked, peer_for
from node.dicom import queries
from node.dicom.peer import RefusedError
from node.imaging import reading
from node.imaging.parsing import parse
from node.imaging.rejections import evidence_in
from node.registry.installed import SHIPPED_LOCATOR, Registry
from node.registry.model_info import ModelInfo
from node.report.header import filing_attributes
from node.report.result_set import result_file
from node.report.withdrawal import rejection_note, withdrawn_page
from node.report.wording import moment
from node.storage import audit, clock, previews
from node.storage.database.schema import LIVE, Outcome, ResultSet, SetState, Study
from node.storage.holdings import current_header
from node.storage.queues import deliveries, outbox
from node.storage.queues.outbox import IN_PACS, IS_RESULT, OutgoingResultSet, headers_of
from node.storage.queues.waiting import set_wait
from node.storage.store import Store
from node.storage.study_commands import named_study

log = logging.getLogger(__name__)

BY_HAND = "They were withdrawn at this site's request."
BY_MODEL = "The model that made them was withdrawn."
MISFILED = "They were made while the study was under another patient ID."
IMAGES_REJECTED = "The archive has rejected images that they were made from."
LAPSED = "The study was assessed again, and the model no longer gives an answer."
OVERRULED = "They were replaced by results that give another answer."
DISPROVED = "The chart now shows that they did not apply when they were made."


@dataclass(frozen=True)
class WithdrawalRequest:
    cause: str
    by: str
    reason: str
    """The person's own words. They go to the audit log, and nowhere else."""


def withdraw_unsound(
    session: Session,
    store: Store,
    study: Study,
    faulty_uids: Collection[str],
    lapsed: Collection[int] = (),
) -> None:
    """What an analysis shows to be wrong. Survival is not read from the images."""
    for result_set in outbox.standing_sets(session, study.uid):
        cause = None
        if result_set.patient_digest != study.patient_digest:
            cause = MISFILED
        elif faulty_uids and not result_set.cancer_digest:
            sources = evidence_in(outbox.report_of(session, store.key, result_set))
            cause = IMAGES_REJECTED if any(uid in faulty_uids for uid in sources) else None
        if cause is None and result_set.id in lapsed:
            cause = LAPSED
        if cause:
            withdraw_set(
                session, store, study, result_set, WithdrawalRequest(cause, "the node", cause)
            )


def withdraw_overruled(store: Store, successor: ResultSet) -> None:
    """Once it is stored, so that the PACS is never without an answer."""
    if set_ids := json.loads(successor.overrules):
        with store.database.writing() as session:
            if session.get_one(ResultSet, successor.id).state in LIVE:
                withdraw_unasked(session, store, set_ids, OVERRULED)


def withdraw_unasked(session: Session, store: Store, set_ids: Collection[int], cause: str) -> None:
    """Of any study. A damaged copy of one must not stop the rest, or what has shown it wrong."""
    for result_set in (session.get_one(ResultSet, each) for each in sorted(set_ids)):
        if result_set.state == SetState.WITHDRAWN:
            continue
        study = session.get_one(Study, result_set.study_uid)
        try:
            withdraw_set(
                session, store, study, result_set, WithdrawalRequest(cause, "the node", cause)
            )
        except HyoidError as error:
            where = result_set.destination
            log.error("study %s: delete its wrong results at %s, as %s", study.uid, where, error)


def withdraw_set(
    session: Session, store: Store, study: Study, result_set: ResultSet, order: WithdrawalRequest
) -> None:
    """One that never left needs no notice."""
    if not (results := headers_of(session, store.key, result_set)):
        result_set.state = SetState.WITHDRAWN
        return
    notices = rejection_note(results[0], results), withdrawn_page(results[0], results, order.cause)
    release = OutgoingResultSet(result_set.destination, "", None, list(map(result_file, notices)))
    notice = outbox.commit_set(session, store.key, study, release)
    notice.withdraws, notice.patient_digest = result_set.id, result_set.patient_digest
    result_set.state = SetState.WITHDRAWN
    told = {"by": order.by, "reason": order.reason, "series": by_series(results)}
    deliveries.note(session, store, result_set, "withdrawn", **told)


def by_series(results: Sequence[Dataset]) -> dict[str, list[str]]:
    series = defaultdict(list)
    for each in results:
        series[str(each.SeriesInstanceUID)].append(str(each.SOPInstanceUID))
    return dict(series)


SENT_OR_TO_BE = (
    select(ResultSet)
    .where(IS_RESULT, (ResultSet.state == SetState.PENDING) | IN_PACS)
    .order_by(ResultSet.id)
)
LOCATED_TASKS = [name for name, task in TASKS.items() if task.modality == Modality.CT]
"""Those whose findings rest on a locator."""


@dataclass(frozen=True)
class Withdrawn:
    study_uid: str
    destination: str
    series: dict[str, list[str]]
    """The UIDs of each series' instances."""
    made_at: str
    was_withdrawn: bool
    is_misfiled: bool


def of_studies(
    store: Store, study_uids: Sequence[str], survival_only: bool, reason: str, is_dry: bool
) -> list[Withdrawn]:
    """All of them, or none."""
    order, listed = WithdrawalRequest(BY_HAND, audit.account(), reason), []
    chosen = SENT_OR_TO_BE
    if survival_only:
        chosen = chosen.where(ResultSet.cancer_digest.is_not(None))
    with store.database.writing() as session:
        for study in [named_study(session, uid) for uid in dict.fromkeys(study_uids)]:
            sets = session.scalars(chosen.filter_by(study_uid=study.uid)).all()
            listed += _listing(session, store, sets)
            if not is_dry:
                _withdraw(session, store, study, sets, order, stops_the_study=not survival_only)
    return listed


def of_model(store: Store, given: str, reason: str, is_dry: bool) -> list[Withdrawn]:
    """A study at a time, so that the node goes on receiving. Run again, it does the rest."""
    registry, order = Registry(store), WithdrawalRequest(BY_MODEL, audit.account(), reason)
    version, can_run_again = _retired(registry, given, is_dry)
    if not is_dry:
        with store.database.writing() as session:  # an analysis that is running now starts afresh
            session.execute(
                update(Study).where(Study.needs_work).values(arrivals=Study.arrivals + 1)
            )
    with store.database.reading() as session:
        found = [
            (s.study_uid, s.id)
            for s in session.scalars(SENT_OR_TO_BE).all()
            if _rests_on(session, store, s, version)
        ]
    if not found and version != SHIPPED_LOCATOR.version:
        registry.find(version)  # a mistyped version must not pass for one that made no results
    listed = []
    for study_uid, set_id in found:
        with store.database.writing() as session:
            sets, study = [session.get_one(ResultSet, set_id)], session.get_one(Study, study_uid)
            listed += _listing(session, store, sets)
            if not is_dry:
                _withdraw(session, store, study, sets, order, stops_the_study=can_run_again)
    return listed


def approvals_resting_on(store: Store, given: str) -> list[ModelInfo]:
    """The models that are shadow once that version is withdrawn, as it is their locator."""
    registry = Registry(store)
    _, model = _with_version(registry, given)
    return registry.approved_with(model, LOCATED_TASKS) if model else []


def _with_version(registry: Registry, version: str) -> tuple[str, ModelInfo | None]:
    """Its 12 characters, and the model if the node knows it: not one that it once shipped."""
    # A name may by now belong to the model that put the bad one right.
    if not re.fullmatch(r"[0-9a-f]{12,64}", version := version.strip().lower()):
        raise HyoidError("Give the model's version: 12 characters, as `hyoid models list` shows.")
    known = (*registry.models(), SHIPPED_LOCATOR)
    return version[:12], next((each for each in known if each.sha256.startswith(version)), None)


def _retired(registry: Registry, given: str, is_dry: bool) -> tuple[str, bool]:
    """Its 12 characters, and whether it goes on running: the shipped locator cannot be retired."""
    version, model = _with_version(registry, given)
    if model is None:
        return version, False
    can_run_again = model.sha256 == SHIPPED_LOCATOR.sha256 and model in registry.running()
    if not is_dry:
        registry.end_approvals_with(model, LOCATED_TASKS)
        if model.sha256 != SHIPPED_LOCATOR.sha256:
            registry.retire(model.sha256, is_withdrawn=True)
    return version, can_run_again


def _rests_on(session: Session, store: Store, result_set: ResultSet, version: str) -> bool:
    models = reading.items(
        outbox.report_of(session, store.key, result_set), "ContributingEquipmentSequence"
    )
    return any(reading.text(each, "SoftwareVersions") == version for each in models)


def _listing(session: Session, store: Store, sets: Sequence[ResultSet]) -> list[Withdrawn]:
    return [
        Withdrawn(
            each.study_uid,
            each.destination,
            series,
            moment(datetime.fromtimestamp(each.created_at)),
            each.state == SetState.WITHDRAWN,
            each.patient_digest != session.get_one(Study, each.study_uid).patient_digest,
        )
        for each in sets
        if (series := by_series(outbox.headers_of(session, store.key, each)))
    ]


def _withdraw(
    session: Session,
    store: Store,
    study: Study,
    sets: Sequence[ResultSet],
    order: WithdrawalRequest,
    stops_the_study: bool,
) -> None:
    """A study that is stopped sends nothing more unasked: its PACS may well route it again."""
    fresh = [each for each in sets if each.state != SetState.WITHDRAWN]
    for result_set in fresh:
        withdraw_set(session, store, study, result_set, order)
    live = SENT_OR_TO_BE.filter_by(study_uid=study.uid).where(ResultSet.state != SetState.WITHDRAWN)
    if not stops_the_study and (not fresh or session.scalar(select(live.exists()))):
        return
    outbox.cancel_pending(session, study.uid, keep=())
    previews.drop(session, study.uid)
    set_wait(study, None)
    study.arrivals += 1  # so that an analysis which is running now comes to nothing
    study.needs_work = study.is_requested = False
    study.outcome, study.analysed_input = Outcome.WITHDRAWN, None
    study.settled_at = clock.now(session)
    study.reason = "nothing more is sent until `hyoid reassess` asks for it"
    audit.record(
        session, store.key, "stopped sending", study=study.uid, by=order.by, reason=order.reason
    )


GONE = "it no longer has the study; if that was moved under new UIDs, DELETE the results there"


def deliver_notice(config: Config, store: Store, destination: Destination, due: ResultSet) -> None:
    archives, peer = PacsQueries(config, store), peer_for(config, destination)
    with store.database.reading() as session:
        withdrawn = headers_of(session, store.key, session.get_one(ResultSet, due.withdraws))
    if not withdrawn:  # its one offer was refused, after it had been withdrawn
        deliveries.withhold(store, due.id, "the archive has nothing to withdraw")
        return
    series = {each.SeriesInstanceUID for each in withdrawn}

    def is_shown() -> bool | None:
        sizes = archives.series_sizes(destination, due.study_uid)
        return None if sizes is None else any(sizes.get(uid, 0) != 0 for uid in series)

    corrected = _corrected_header(store, due.study_uid)
    found = archives.recheck(destination, due.study_uid, corrected or withdrawn[0])
    deliveries.note_unchecked(
        store, due, found.skipped and not_rechecked(destination.name, found.skipped)
    )
    # Where the study has moved, the old identity would make the old patient's study again.
    patient = found.listed[0] if found.difference else corrected
    was_shown = is_shown()
    if not found.listed and was_shown is False and archives.keeps_studies(destination):
        log.warning("study %s: no notice for %s: %s", due.study_uid, destination.name, GONE)
        deliveries.withhold(store, due.id, GONE)
        return
    for uid, content, offered_at in deliveries.offered_files(store, due.id):
        notice = parse(content)
        is_note = notice.Modality == "KO"
        if patient:
            _refile(notice, patient)
        try:
            with archives.sending_to(destination), peer.storing() as send:
                send(notice)
        except RefusedError:
            deliveries.mark_refused(store, uid, offered_at)
            if is_note:
                continue
            raise
        if not is_note or (was_shown and is_shown() is False):
            log.info("study %s: withdrawal sent to %s", due.study_uid, destination.name)
            deliveries.mark_delivered(store, due.id, with_last=uid)
            return
        deliveries.mark_stored(store, uid)


def _corrected_header(store: Store, study_uid: str) -> Dataset | None:
    with suppress(HyoidError):  # a damaged spool must not hold up a withdrawal
        return current_header(store, study_uid, may_be_corrected=True)
    return None


def _refile(notice: Dataset, patient: Dataset) -> None:
    filing = filing_attributes(patient)
    for keyword in (*queries.PATIENT, "IssuerOfPatientIDQualifiersSequence"):
        notice.pop(keyword, None)
        if keyword in filing:
            notice.add(filing[keyword])
    if "AccessionNumber" in patient:
        notice.AccessionNumber = filing.AccessionNumber
