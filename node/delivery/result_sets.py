"""The result sets that each destination is due, given those that it already has."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date

from sqlalchemy.exc import SQLAlchemyError

from models.errors import HyoidError
from node.analysis.result import StudyResult
from node.base.logs import without_message
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery.permissions import WithheldError, is_too_old, released_to, without_backlog
from node.delivery.routing import RoutingPlan
from node.delivery.superseded import with_overruled
from node.delivery.upgrades import is_only_reworded
from node.registry.model_info import ModelInfo
from node.report import result_set
from node.report.header import filing_attributes
from node.report.message import findings_message, survival_message
from node.report.renderers import Wanted
from node.report.result_set import result_file
from node.report.wording import Predecessor
from node.storage import clock
from node.storage.database.schema import ResultSet, SetState
from node.storage.queues import outbox
from node.storage.queues.jobs import Job
from node.storage.queues.outbox import OutgoingResultSet
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)


def result_sets_for(
    config: Config,
    store: Store,
    job: Job,
    plan: RoutingPlan,
    result: StudyResult,
    lapsed: Collection[int],
) -> tuple[list[OutgoingResultSet], list[Reason]]:
    """The sets that the destinations should have, and the reasons for whatever is withheld.

    `lapsed` has the IDs of the sets that are about to be withdrawn.
    """
    if result.held or result.skipped:
        return [], []
    came_on = _came_on(store, job)
    came_at = min(job.sent_at[each.sop_instance_uid] for each in result.examined.sources)
    sets: list[OutgoingResultSet] = []
    withheld: list[Reason] = []
    for destination in config.destinations:
        if (name := destination.name) not in plan.handlers_for:
            continue
        with store.database.reading() as session:
            current = outbox.current_set(session, job.study_uid, name)
            standing = outbox.last_in_pacs(session, job.study_uid, name)
            has = outbox.models_released(session, job.study_uid, name)
        try:
            view = released_to(destination, plan.view_for(name, result))
            if not (destination.research or job.is_requested):
                allowed = len(view.answers + view.survival_results)
                view = without_backlog(view, came_at, has)
                if len(view.answers + view.survival_results) < allowed:
                    withheld.append(Reason(Code.BEFORE_APPROVAL, destination=name))
            if view.answers and not (view.has_answer or destination.research):
                view = replace(view, answers=())
                withheld.append(Reason(Code.NO_ANSWER, destination=name))
            is_old = not job.is_requested and is_too_old(destination, view, came_on)
            if is_old and view.answers and not current and not view.prognoses:
                raise WithheldError(Code.TOO_OLD)
            due = _sets_due(config, store, job, destination, view)
            # A set that the destination has, or is about to get, stays however old the study is.
            sets += (each for each in due if not (is_old and each.files))
            if is_old and any(each.files for each in due):
                raise WithheldError(Code.TOO_OLD)
            withheld += _why_no_estimate(store, job, name, view, lapsed)
        except WithheldError as error:
            withheld.append(Reason(error.code, destination=name, **error.parameters))
        is_renewed = any(each.destination == name and not each.cancer_digest for each in sets)
        if _stands(standing, job, lapsed) and not is_renewed:
            withheld.append(Reason(Code.RESULTS_IN_DOUBT, destination=name))
    return sets, withheld


def _stands(sent: ResultSet | None, job: Job, lapsed: Collection[int]) -> bool:
    """A set that has lapsed, or is under another patient, is about to be withdrawn."""
    if sent is None or sent.state == SetState.WITHDRAWN:
        return False
    return sent.id not in lapsed and sent.patient_digest == job.patient_digest


def _came_on(store: Store, job: Job) -> date:
    if job.wait is None:
        return date.today()
    with store.database.reading() as session:
        return date.fromtimestamp(clock.on_the_wall(session, job.wait.first_waited_at))


def _sets_due(
    config: Config, store: Store, job: Job, destination: Destination, view: StudyResult
) -> list[OutgoingResultSet]:
    due = []
    try:
        if view.answers:
            findings = replace(view, survival_results=())
            due.append(_findings(config, store, job, destination, findings))
        if view.prognoses:
            due.append(_prognosis(store, job, destination, view))
    except Exception as error:
        # A shadow finding that cannot be drawn must not stop the delivery of an approved one.
        has_approved = destination.research and view.approved_only().has_answer
        if isinstance(error, SQLAlchemyError) or not has_approved:
            raise
        log.error("study %s: %s", job.study_uid, without_message(error))
        raise WithheldError(Code.NOT_DRAWN, error=type(error).__name__) from error
    if destination.research:
        return due
    return [with_overruled(store, job, view, each) if each.files else each for each in due]


def _why_no_estimate(
    store: Store, job: Job, destination: str, view: StudyResult, lapsed: Collection[int]
) -> Iterator[Reason]:
    if view.prognoses or not view.survival_results:
        return
    causes = ", ".join(f"{each.model.name} ({each.not_assessed})" for each in view.survival_results)
    yield Reason(Code.NO_ESTIMATE, destination=destination, detail=causes)
    with store.database.reading() as session:
        earlier = outbox.last_in_pacs(session, job.study_uid, destination, prognosis=True)
    if _stands(earlier, job, lapsed):
        yield Reason(Code.ESTIMATE_IN_DOUBT, destination=destination)


def _findings(
    config: Config, store: Store, job: Job, destination: Destination, view: StudyResult
) -> OutgoingResultSet:
    outgoing = _empty(store, destination, result_set.content_of(view), view.models)
    with store.database.reading() as session:
        current = outbox.current_set(session, job.study_uid, destination.name)
        earlier = outbox.last_in_pacs(session, job.study_uid, destination.name)
        if current and current.content_digest == outgoing.digest:
            return outgoing
        was_research = current and current.approved_models is None
        if (
            current
            and (was_research, current.protocol) == (destination.research, destination.protocol)
            and is_only_reworded(session, store.key, current, view)
        ):
            return replace(outgoing, digest=current.content_digest)
    if not destination.is_pacs:
        return replace(outgoing, files=[result_file(findings_message(view, config.report))])
    replaces = _predecessor(store, earlier, job)
    wanted = Wanted(
        rough_anatomy=bool(destination.segmentation),
        segmentations=destination.gets_segmentations,
        structure_sets=destination.rtstruct,
    )
    return replace(outgoing, files=result_set.render_dicom(view, replaces, wanted))


def _prognosis(
    store: Store, job: Job, destination: Destination, view: StudyResult
) -> OutgoingResultSet:
    """An estimate is sent once for each cancer, from any study. Only a request sends a second."""
    cancer = outbox.cancer_of(
        view.chart.patient_key, view.prognoses[0][1].site, destination.research
    )
    cancer_digest = outbox.cancer_digest(store.key, cancer)
    content = cancer + result_set.prognosis_content(view)
    outgoing = _empty(store, destination, content, [model for model, _ in view.prognoses])
    # Half of the digest is of the estimate and half of the patient's details, so that a
    # corrected name replaces a report that is pending, but not one that was delivered.
    estimate, filing = outgoing.digest[:32], filing_attributes(view.header).to_json().encode()
    digest = estimate + store.key.digest(filing, "filing")[:32]
    outgoing = replace(outgoing, digest=digest, cancer_digest=cancer_digest)
    with store.database.reading() as session:
        sent = outbox.prognosis_for(session, cancer_digest, destination.name)
        misplaced = outbox.last_in_pacs(session, job.study_uid, destination.name, prognosis=True)
    if sent:
        is_waiting, is_here = sent.state == SetState.PENDING, sent.study_uid == job.study_uid
        is_there = sent.state != SetState.WITHDRAWN
        is_news = job.is_requested and not (is_there and sent.content_digest.startswith(estimate))
        if not is_there and not is_news and sent.patient_digest == job.patient_digest:
            remark = Reason(Code.ESTIMATE_WITHDRAWN, destination=destination.name)
            return replace(outgoing, remark=remark)
        if not is_here and (is_waiting or not is_news):
            remark = Reason(
                Code.ESTIMATE_ELSEWHERE, destination=destination.name, study=sent.study_uid
            )
            return replace(outgoing, remark=remark)
        is_filed_well = sent.patient_digest == job.patient_digest
        is_unchanged = sent.content_digest == outgoing.digest
        if (is_waiting and is_unchanged) or (not is_waiting and is_filed_well and not is_news):
            return outgoing
    if not destination.is_pacs:
        return replace(outgoing, files=[result_file(survival_message(view))])
    replaced = sent if sent and sent.state != SetState.PENDING else misplaced
    files = result_set.render_prognosis(view, _predecessor(store, replaced, job))
    return replace(outgoing, files=files)


def _empty(
    store: Store, destination: Destination, content: bytes, models: Sequence[ModelInfo]
) -> OutgoingResultSet:
    approved = None if destination.research else " ".join(model.sha256 for model in models)
    protocol = "" if destination.is_pacs else destination.protocol
    digest = store.key.digest(content + f"{approved}{protocol}".encode(), "result set")
    return OutgoingResultSet(destination.name, digest, approved, [], protocol=destination.protocol)


def _predecessor(store: Store, earlier: ResultSet | None, job: Job) -> Predecessor | None:
    if earlier is None or earlier.is_message:
        return None
    uids = earlier.study_uid, earlier.report_series_uid, earlier.report_instance_uid
    replaced = Predecessor(*uids, earlier.created_at, earlier.patient_digest != job.patient_digest)
    # The PACS may have stored it in an older SR class. A damaged copy must not stop the new one.
    with suppress(HyoidError), store.database.reading() as session:
        report = outbox.report_of(session, store.key, earlier)
        return replace(replaced, sop_class_uid=report.SOPClassUID)
    return replaced
