"""Withdraws results, at a person's request or because Hyoid has found them to be wrong.

A withdrawal marks the result set, and puts a notice for its destination in the outbox.
"""

import json
import logging
import re
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import PacsQueries, RecheckError, peer_for
from node.dicom import queries
from node.dicom.peer import RefusedError
from node.imaging import reading
from node.imaging.parsing import parse
from node.imaging.rejections import evidence_in
from node.registry.installed import Registry
from node.registry.locators import is_shipped_locator, shipped_locators
from node.registry.model_info import ModelInfo
from node.report.header import filing_attributes
from node.report.message import withdrawal_message
from node.report.result_set import result_file
from node.report.withdrawal import rejection_note, withdrawn_page
from node.report.wording import moment
from node.storage import audit, lifecycle, previews
from node.storage.database.schema import LIVE, ResultSet, SetState, Study
from node.storage.holdings import current_header
from node.storage.queues import deliveries, outbox
from node.storage.queues.outbox import (
    IS_ESTIMATE,
    IS_IN_FORCE,
    IS_RESULT,
    IS_SENT_OR_PENDING,
    OutgoingResultSet,
)
from node.storage.reasons import Code
from node.storage.store import Store
from node.storage.study_commands import named_study

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WithdrawalRequest:
    """Why results are withdrawn, and who asked."""

    cause: Code
    by: str = "the node"
    comment: str | None = None
    """The person's own words. They go to the audit log, and nowhere else."""

    @property
    def for_audit(self) -> dict[str, str]:
        reason = self.cause.sentence if self.comment is None else self.comment
        return {"by": self.by, "reason": reason}


@dataclass(frozen=True)
class Withdrawn:
    """The results that a person must delete in a PACS, as `hyoid withdraw` lists them."""

    study_uid: str
    destination: str
    series: dict[str, list[str]]
    """The UIDs of each series' instances. Empty for an HL7 or FHIR message."""
    titles: dict[str, str]
    """Each series as a viewer lists it."""
    what: str
    made_at: str
    was_withdrawn: bool
    is_misfiled: bool
    is_deleted: bool


def _withdraw_set(
    session: Session, store: Store, result_set: ResultSet, request: WithdrawalRequest
) -> None:
    """Every withdrawal comes through here. A set that was never sent needs no notice."""
    if sent := outbox.headers_of(session, store.key, result_set):
        cause, protocol = request.cause.sentence, result_set.protocol
        if result_set.is_message:
            notices = [withdrawal_message(sent[0], cause)]
        else:
            notices = [rejection_note(sent[0], sent), withdrawn_page(sent[0], sent, cause)]
        files = list(map(result_file, notices))
        outgoing = OutgoingResultSet(result_set.destination, "", None, files, protocol=protocol)
        study = session.get_one(Study, result_set.study_uid)
        notice = outbox.commit_set(session, store.key, study, outgoing)
        notice.withdraws, notice.patient_digest = result_set.id, result_set.patient_digest
        details = {**request.for_audit, "series": _by_series(sent), "what": result_set.what}
        deliveries.note(session, store, result_set, "withdrawn", **details)
    lifecycle.withdraw_set(result_set, request.cause)


def _by_series(results: Sequence[Dataset]) -> dict[str, list[str]]:
    series = defaultdict(list)
    for each in results:
        series[str(each.SeriesInstanceUID)].append(str(each.SOPInstanceUID))
    return dict(series)


# Withdrawals that Hyoid makes by itself


def withdraw_unsound(
    session: Session,
    store: Store,
    study: Study,
    rejected_uids: Collection[str],
    lapsed: Collection[int],
) -> None:
    """After an analysis, withdraws the study's sets that are misfiled, rejected or lapsed."""

    def uses_rejected_images(result_set: ResultSet) -> bool:
        if not rejected_uids or result_set.cancer_digest:  # survival is not read from the images
            return False
        sources = evidence_in(outbox.report_of(session, store.key, result_set))
        return any(uid in rejected_uids for uid in sources)

    for each in outbox.standing_sets(session, study.uid):
        if each.patient_digest != study.patient_digest:
            _withdraw_set(session, store, each, WithdrawalRequest(Code.WITHDRAWN_MISFILED))
        elif uses_rejected_images(each):
            _withdraw_set(session, store, each, WithdrawalRequest(Code.WITHDRAWN_REJECTED))
        elif each.id in lapsed:
            _withdraw_set(session, store, each, WithdrawalRequest(Code.WITHDRAWN_LAPSED))


def withdraw_overruled(store: Store, successor: ResultSet) -> None:
    """Call it once the successor is stored, so that the PACS is never without an answer."""
    if set_ids := json.loads(successor.overrules):
        with store.database.writing() as session:
            if session.get_one(ResultSet, successor.id).state in LIVE:
                withdraw_unasked(session, store, set_ids, Code.WITHDRAWN_OVERRULED)


def withdraw_unasked(session: Session, store: Store, set_ids: Collection[int], cause: Code) -> None:
    """Withdraws sets of any study. A damaged set is logged, and stops nothing else."""
    chosen = select(ResultSet).where(ResultSet.id.in_(set_ids), IS_IN_FORCE)
    for each in session.scalars(chosen.order_by(ResultSet.id)).all():
        try:
            _withdraw_set(session, store, each, WithdrawalRequest(cause))
        except HyoidError as error:
            where = each.study_uid, each.destination
            log.error("study %s: delete its wrong results at %s, as %s", *where, error)


# Withdrawals that a person asks for


def of_studies(
    store: Store, study_uids: Sequence[str], survival_only: bool, reason: str, is_dry: bool
) -> list[Withdrawn]:
    """Withdraws the results of all these studies, or of none if one is unknown."""
    request, listed = WithdrawalRequest(Code.WITHDRAWN_ON_REQUEST, audit.account(), reason), []
    with store.database.writing() as session:
        for study in [named_study(session, uid) for uid in dict.fromkeys(study_uids)]:
            chosen = outbox.results_in(study.uid).where(IS_SENT_OR_PENDING)
            sets = session.scalars(chosen.where(IS_ESTIMATE) if survival_only else chosen).all()
            listed += _listing(session, store, study, sets)
            if not is_dry:
                _withdraw(session, store, study, sets, request, stops_the_study=not survival_only)
    return listed


def of_model(store: Store, given: str, reason: str, is_dry: bool) -> list[Withdrawn]:
    """Retires a model version, and withdraws every set that depends on it.

    Each set has its own transaction, so that the node goes on receiving. If the command is
    interrupted, running it again does the rest.
    """
    registry = Registry(store)
    request = WithdrawalRequest(Code.WITHDRAWN_WITH_MODEL, audit.account(), reason)
    version, model = _find_version(registry, given)
    # The shipped locator cannot be retired, so its studies must be stopped instead.
    is_shipped = model is not None and is_shipped_locator(model.sha256)
    keeps_running = is_shipped and version == registry.locator().version
    if not is_dry:
        if model:
            registry.withdraw_approvals_with(model)
            if not is_shipped:
                registry.retire(model.sha256, is_withdrawn=True)
        with store.database.writing() as session:
            lifecycle.invalidate_running_jobs(session)
    sets = select(ResultSet).where(IS_RESULT, IS_SENT_OR_PENDING).order_by(ResultSet.id)
    with store.database.reading() as session:
        found = [s.id for s in session.scalars(sets).all() if _uses(session, store, s, version)]
    if not found and not is_shipped:
        registry.find(version)  # a mistyped version must not pass for one that made no results
    listed = []
    for set_id in found:
        with store.database.writing() as session:
            result_set = session.get_one(ResultSet, set_id)
            study = session.get_one(Study, result_set.study_uid)
            listed += _listing(session, store, study, [result_set])
            if not is_dry:
                _withdraw(session, store, study, [result_set], request, keeps_running)
    return listed


def approvals_resting_on(store: Store, given: str) -> list[ModelInfo]:
    """The models that become shadow models if that version, their locator, is withdrawn."""
    registry = Registry(store)
    _, model = _find_version(registry, given)
    return registry.approved_with(model) if model else []


def _find_version(registry: Registry, version: str) -> tuple[str, ModelInfo | None]:
    """The version's 12 characters, and its model if the node knows it."""
    # A name is refused, because it may by now belong to the model that replaced the bad one.
    if not re.fullmatch(r"[0-9a-f]{12,64}", version := version.strip().lower()):
        raise HyoidError("Give the model's version: 12 characters, as `hyoid models list` shows.")
    known = (*registry.models(), *shipped_locators())
    return version[:12], next((each for each in known if each.sha256.startswith(version)), None)


def _uses(session: Session, store: Store, result_set: ResultSet, version: str) -> bool:
    report = outbox.report_of(session, store.key, result_set)
    models = reading.items(report, "ContributingEquipmentSequence")
    return any(reading.text(each, "SoftwareVersions") == version for each in models)


def _listing(
    session: Session, store: Store, study: Study, sets: Sequence[ResultSet]
) -> list[Withdrawn]:
    return [
        Withdrawn(
            study.uid,
            each.destination,
            {} if each.is_message else _by_series(sent),
            {} if each.is_message else {str(e.SeriesInstanceUID): _title(e) for e in sent},
            each.what,
            moment(datetime.fromtimestamp(each.created_at)),
            was_withdrawn=each.state == SetState.WITHDRAWN,
            is_misfiled=each.patient_digest != study.patient_digest,
            is_deleted=each.deleted_at is not None,
        )
        for each in sets
        if (sent := outbox.headers_of(session, store.key, each))
    ]


def _title(header: Dataset) -> str:
    """After expiry, the description is gone."""
    name = reading.text(header, "SeriesDescription") or reading.text(header, "Modality")
    return f"number {reading.text(header, 'SeriesNumber')}, {name}"


def note_deletion(config: Config, store: Store, study_uid: str) -> int:
    """Records that a person has deleted the withdrawn series, unless a PACS still lists them."""
    undeleted = outbox.results_in(study_uid).where(outbox.IN_PACS, ~IS_IN_FORCE)
    with store.database.reading() as session:
        sets = session.scalars(undeleted.filter_by(deleted_at=None, protocol="dicom")).all()
        series = {e.id: _by_series(outbox.headers_of(session, store.key, e)) for e in sets}
    for pacs in config.pacs_destinations:
        if own := [
            uid for each in sets if each.destination == pacs.name for uid in series[each.id]
        ]:
            try:
                sizes = PacsQueries(config, store).listed_series(pacs, study_uid) or {}
            except RecheckError as error:
                raise HyoidError(
                    f"{pacs.name} could not be asked whether they are gone: {error.cause}. "
                    "Try again when it answers."
                ) from error
            if left := sum(sizes.get(uid, 0) != 0 for uid in own):
                raise HyoidError(
                    f"{pacs.name} still lists {left} of the withdrawn series. Delete them first."
                )
    with store.database.writing() as session:
        for each in sets:
            session.get_one(ResultSet, each.id).deleted_at = time.time()
            deliveries.note(session, store, each, "deleted", what=each.what, by=audit.account())
    return len(sets)


def _withdraw(
    session: Session,
    store: Store,
    study: Study,
    sets: Sequence[ResultSet],
    request: WithdrawalRequest,
    stops_the_study: bool,
) -> None:
    """A study that loses its last set is stopped too, because its PACS may route it again."""
    in_force = [each for each in sets if each.state != SetState.WITHDRAWN]
    for each in in_force:
        _withdraw_set(session, store, each, request)
    others = outbox.results_in(study.uid).where(IS_SENT_OR_PENDING, IS_IN_FORCE)
    if stops_the_study or (in_force and not session.scalar(select(others.exists()))):
        previews.drop(session, study.uid)
        lifecycle.withdraw(session, study)
        audit.record(session, store.key, "stopped sending", study=study.uid, **request.for_audit)


# Sending the notice


def deliver_notice(config: Config, store: Store, destination: Destination, due: ResultSet) -> None:
    """Sends the rejection note and then, unless that has hidden the results, the WITHDRAWN page."""
    pacs_queries, peer = PacsQueries(config, store), peer_for(config, destination)
    with store.database.reading() as session:
        withdrawn = outbox.headers_of(session, store.key, session.get_one(ResultSet, due.withdraws))
    if not withdrawn:  # the PACS refused the only file sent, after the set had been withdrawn
        deliveries.withhold(store, due, Code.NOTHING_TO_WITHDRAW)
        return
    series = {each.SeriesInstanceUID for each in withdrawn}

    def is_shown() -> bool | None:
        sizes = pacs_queries.series_sizes(destination, due.study_uid)
        return None if sizes is None else any(sizes.get(uid, 0) != 0 for uid in series)

    corrected = _corrected_header(store, due.study_uid)
    found = pacs_queries.recheck(destination, due.study_uid, corrected or withdrawn[0])
    deliveries.note_unchecked(store, due, (found.skipped,) if found.skipped else ())
    # If the study has moved, a notice under the old identity would recreate the old study.
    patient = found.listed[0] if found.difference else corrected
    was_shown = is_shown()
    if not found.listed and was_shown is False and pacs_queries.keeps_studies(destination):
        deliveries.withhold(store, due, Code.STUDY_GONE)
        return
    for uid, content, offered_at in deliveries.offered_files(store, due.id):
        notice = parse(content)
        is_note = notice.Modality == "KO"
        if patient:
            _refile(notice, patient)
        try:
            with pacs_queries.sending_to(destination), peer.storing() as send:
                send(notice)
        except RefusedError:
            deliveries.mark_refused(store, uid, offered_at)
            if is_note:
                continue
            raise
        if not is_note or (was_shown and is_shown() is False):
            log.info("study %s: withdrawal sent to %s", due.study_uid, destination.name)
            deliveries.mark_delivered(store, due.id, with_last=uid, has_hidden=is_note)
            return
        deliveries.mark_stored(store, uid)


def _corrected_header(store: Store, study_uid: str) -> Dataset | None:
    with suppress(HyoidError):  # a damaged spool must not hold up a withdrawal
        return current_header(store, study_uid, may_be_corrected=True)
    return None


def _refile(notice: Dataset, patient: Dataset) -> None:
    """Files the notice under the patient who has the study now."""
    filing = filing_attributes(patient)
    for keyword in (*queries.PATIENT, "IssuerOfPatientIDQualifiersSequence"):
        notice.pop(keyword, None)
        if keyword in filing:
            notice.add(filing[keyword])
    if "AccessionNumber" in patient:
        notice.AccessionNumber = filing.AccessionNumber
