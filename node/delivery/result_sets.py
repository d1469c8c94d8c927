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
from node.config.dicom import Destination
from node.config.settings import Config
from node.delivery.permissions import (
    BEFORE_APPROVAL,
    NO_ANSWER,
    TOO_OLD,
    WithheldError,
    is_too_old,
    released_to,
    without_backlog,
)
from node.delivery.routing import RoutingPlan
from node.delivery.superseded import with_overruled
from node.delivery.upgrades import is_only_reworded
from node.registry.model_info import ModelInfo
from node.report import result_set
from node.report.header import filing_attributes
from node.report.wording import Predecessor
from node.storage import clock
from node.storage.database.schema import ResultSet, SetState
from node.storage.queues import outbox
from node.storage.queues.jobs import Job
from node.storage.queues.outbox import OutgoingResultSet
from node.storage.store import Store

log = logging.getLogger(__name__)


def releases_for(
    config: Config,
    store: Store,
    job: Job,
    plan: RoutingPlan,
    assessment: StudyResult,
    lapsed: Collection[int],
) -> tuple[list[OutgoingResultSet], list[str]]:
    """With why any destination goes without. `lapsed` has the sets about to be withdrawn."""
    if assessment.held or assessment.skipped:
        return [], []
    came_on = _came_on(store, job)
    came_at = min(job.sent_at[each.sop_instance_uid] for each in assessment.examined.sources)
    releases: list[OutgoingResultSet] = []
    withheld: list[str] = []
    for destination in config.destinations:
        if destination.name not in plan.handlers_for:
            continue
        name = destination.name
        with store.database.reading() as session:
            current = outbox.current_set(session, job.study_uid, name)
            standing = outbox.last_in_pacs(session, job.study_uid, name)
            has = outbox.models_released(session, job.study_uid, name)
        try:
            view = released_to(destination, plan.view_for(name, assessment))
            if not (destination.research or job.is_requested):
                whole, view = view, without_backlog(view, came_at, has)
                if len(view.answers + view.survival_results) < len(
                    whole.answers + whole.survival_results
                ):
                    withheld.append(f"not all was sent to {name}: {BEFORE_APPROVAL}")
            if view.answers and not (view.findings or destination.research):
                view = replace(view, answers=())
                withheld.append(
                    f"{'no findings were' if view.prognoses else 'not'} sent to {name}: {NO_ANSWER}"
                )
            is_old = not job.is_requested and is_too_old(destination, view, came_on)
            if is_old and view.answers and not current and not view.prognoses:
                raise WithheldError(TOO_OLD)
            due = _sets_due(store, job, destination, view)
            # What it has, or is about to get, does not grow too old.
            releases += (each for each in due if not (is_old and each.files))
            if is_old and any(each.files for each in due):
                raise WithheldError(TOO_OLD)
            withheld += _why_no_estimate(store, job, destination, view, lapsed)
        except WithheldError as reason:
            withheld.append(f"not sent to {name}: {reason}")
        is_renewed = any(each.destination == name and not each.cancer_digest for each in releases)
        if _stands(standing, job, lapsed) and not is_renewed:
            withheld.append(
                f"the results that {name} has MAY NO LONGER HOLD (see `hyoid withdraw`)"
            )
    return releases, withheld


def _stands(sent: ResultSet | None, job: Job, lapsed: Collection[int]) -> bool:
    """One that has lapsed, or is under another patient, is about to be withdrawn."""
    if sent is None or sent.state == SetState.WITHDRAWN:
        return False
    return sent.id not in lapsed and sent.patient_digest == job.patient_digest


def _came_on(store: Store, job: Job) -> date:
    if job.wait is None:
        return date.today()
    with store.database.reading() as session:
        return date.fromtimestamp(clock.on_the_wall(session, job.wait.first_waited_at))


def _sets_due(
    store: Store, job: Job, destination: Destination, view: StudyResult
) -> list[OutgoingResultSet]:
    due = []
    try:
        if view.answers:
            due.append(_findings(store, job, destination, replace(view, survival_results=())))
        if view.prognoses:
            due.append(_prognosis(store, job, destination, view))
    except Exception as error:
        # A shadow's finding that cannot be drawn must not cost an approved one its delivery.
        has_approved = destination.research and bool(view.approved_only().findings)
        if isinstance(error, SQLAlchemyError) or not has_approved:
            raise
        log.error("study %s: %s", job.study_uid, without_message(error))
        raise WithheldError(f"its results could not be drawn ({type(error).__name__})") from error
    if destination.research:
        return due
    return [with_overruled(store, job, view, each) if each.files else each for each in due]


def _why_no_estimate(
    store: Store, job: Job, destination: Destination, view: StudyResult, lapsed: Collection[int]
) -> Iterator[str]:
    if view.prognoses or not view.survival_results:
        return
    causes = ", ".join(f"{each.model.name} ({each.not_assessed})" for each in view.survival_results)
    yield f"no survival estimate for {destination.name}: {causes}"
    with store.database.reading() as session:
        earlier = outbox.last_in_pacs(session, job.study_uid, destination.name, prognosis=True)
    if _stands(earlier, job, lapsed):
        yield "its earlier estimate MAY NO LONGER HOLD (`hyoid withdraw --survival` takes it back)"


def _findings(
    store: Store, job: Job, destination: Destination, view: StudyResult
) -> OutgoingResultSet:
    release = _empty(store, destination, result_set.content_of(view), view.models)
    with store.database.reading() as session:
        current = outbox.current_set(session, job.study_uid, destination.name)
        earlier = outbox.last_in_pacs(session, job.study_uid, destination.name)
        if current and current.content_digest == release.digest:
            return release
        was_research = current and current.approved_models is None
        if (
            current
            and was_research == destination.research
            and is_only_reworded(session, store.key, current, view)
        ):
            return replace(release, digest=current.content_digest)
    replaces = _predecessor(store, earlier, job)
    return replace(release, files=result_set.render_dicom(view, replaces, destination.segmentation))


def _prognosis(
    store: Store, job: Job, destination: Destination, view: StudyResult
) -> OutgoingResultSet:
    """Once for each cancer, whichever study brings it. Only a request makes a second."""
    cancer = outbox.cancer_of(
        view.chart.patient_key, view.prognoses[0][1].site, destination.research
    )
    cancer_digest = outbox.cancer_digest(store.key, cancer)
    content = cancer + result_set.prognosis_content(view)
    release = _empty(store, destination, content, [model for model, _ in view.prognoses])
    # Half tells the estimate, and half its filing, so that a corrected name reaches one that waits.
    estimate, filing = release.digest[:32], filing_attributes(view.header).to_json().encode()
    release = replace(
        release,
        digest=estimate + store.key.digest(filing, "filing")[:32],
        cancer_digest=cancer_digest,
    )
    with store.database.reading() as session:
        sent = outbox.prognosis_for(session, cancer_digest, destination.name)
        misplaced = outbox.last_in_pacs(session, job.study_uid, destination.name, prognosis=True)
    if sent:
        is_waiting, is_here = sent.state == SetState.PENDING, sent.study_uid == job.study_uid
        is_there = sent.state != SetState.WITHDRAWN
        is_news = job.is_requested and not (is_there and sent.content_digest.startswith(estimate))
        if not is_there and not is_news and sent.patient_digest == job.patient_digest:
            return replace(
                release, remark=f"the survival estimate for {destination.name} was withdrawn"
            )
        if not is_here and (is_waiting or not is_news):
            remark = f"the survival estimate for {destination.name} is in study {sent.study_uid}"
            return replace(release, remark=remark)
        is_filed_well = sent.patient_digest == job.patient_digest
        is_unchanged = sent.content_digest == release.digest
        if (is_waiting and is_unchanged) or (not is_waiting and is_filed_well and not is_news):
            return release
    replaced = sent if sent and sent.state != SetState.PENDING else misplaced
    files = result_set.render_prognosis(view, _predecessor(store, replaced, job))
    return replace(release, files=files)


def _empty(
    store: Store, destination: Destination, content: bytes, models: Sequence[ModelInfo]
) -> OutgoingResultSet:
    approved = None if destination.research else " ".join(model.sha256 for model in models)
    digest = store.key.digest(content + str(approved).encode(), "result set")
    return OutgoingResultSet(destination.name, digest, approved, [])


def _predecessor(store: Store, earlier: ResultSet | None, job: Job) -> Predecessor | None:
    if earlier is None:
        return None
    uids = earlier.study_uid, earlier.report_series_uid, earlier.report_instance_uid
    told = Predecessor(*uids, earlier.created_at, earlier.patient_digest != job.patient_digest)
    # The archive may have taken it in an older class. A damaged copy must not stop its successor.
    with suppress(HyoidError), store.database.reading() as session:
        return replace(
            told, sop_class_uid=outbox.report_of(session, store.key, earlier).SOPClassUID
        )
    return told
