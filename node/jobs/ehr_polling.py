"""Decides what a study waits for, and watches the record until that comes."""

import logging
import time
from functools import partial

from handlers.clinical.chart import Chart, ChartStatus
from models.errors import HyoidError
from node.analysis.chart_reader import ChartReader, audited
from node.analysis.result import StudyResult
from node.base.logs import without_message
from node.config.settings import Config
from node.imaging.identity import Identity
from node.storage.database.schema import Awaited
from node.storage.holdings import current_header
from node.storage.queues import jobs, waiting
from node.storage.queues.waiting import DAY_SECONDS, Wait
from node.storage.store import Store

log = logging.getLogger(__name__)


def wait_after(
    assessment: StudyResult, config: Config, so_far: Wait | None, now: float
) -> Wait | None:
    if (fhir := config.fhir) is None or assessment.held or assessment.skipped:
        return None
    chart = assessment.chart
    first = so_far.first_waited_at if so_far else now
    age = time.time() - assessment.scanned_at.timestamp() if assessment.scanned_at else 0
    scanned = min(now - age, first)
    was_sent_without = so_far is not None and so_far.awaited == Awaited.RECORD
    is_unindicated = assessment.examined.scan is not None and not assessment.indications
    is_wanted = any(each.prognosis for each in config.destinations)
    lacks_inputs = any(each.lacks_inputs for each in assessment.survival_results)
    for awaited, applies in (
        (Awaited.END_OF_OUTAGE, chart.is_in_outage and not was_sent_without),
        (Awaited.RECORD, chart.is_unread),
        (Awaited.DIAGNOSIS, is_unindicated),
        (Awaited.STAGE, is_wanted and lacks_inputs and not _is_staged(chart)),
    ):
        since = so_far.since if so_far and so_far.awaited == awaited else now
        is_outage = awaited == Awaited.END_OF_OUTAGE
        until = since + fhir.retry_seconds if is_outage else scanned + fhir.wait_days * DAY_SECONDS
        if applies and now < until:
            return Wait(awaited, since, until, first)
    return None


def look_once(store: Store, read_chart: ChartReader) -> bool:
    """False when no study is due. It reads one header and the record, and runs no model."""
    if (study_uid := waiting.next_due(store)) is None:
        return False
    has_news = True  # on any fault too: the worker is the one to report it
    try:
        job, header = jobs.read_job(store, study_uid), current_header(store, study_uid)
        if job.wait and header:
            identity = Identity.of(header)
            awaited = job.wait.awaited
            read = partial(read_chart, diagnosis_only=awaited == Awaited.DIAGNOSIS)
            has_news = _has_come(awaited, audited(read, store, study_uid)(identity))
    except Exception as error:  # noqa: BLE001 - one study must not end the watch over the others
        cause = error if isinstance(error, HyoidError) else without_message(error)
        log.error("study %s: %s", study_uid, cause)
    waiting.after_looking(store, study_uid, has_news)
    return True


def _has_come(awaited: Awaited, chart: Chart) -> bool:
    has_come = {
        Awaited.END_OF_OUTAGE: not chart.is_in_outage,
        Awaited.RECORD: not chart.is_unread,
        Awaited.DIAGNOSIS: bool(chart.cancers),
        Awaited.STAGE: _is_staged(chart),
    }
    return has_come[awaited] or chart.status == ChartStatus.MISMATCH


def _is_staged(chart: Chart) -> bool:
    """Fully enough that a survival model is worth asking again."""
    return any(
        all(part in stages and not stages[part].value.endswith("X") for part in ("t", "n"))
        for stages in map(chart.coded_stages, (False, True))
    )
