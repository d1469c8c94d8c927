"""Draws, for the console, the findings that are in no destination's set."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from node.analysis.result import StudyResult
from node.base.logs import without_message
from node.delivery.routing import RoutingPlan
from node.report.drawing import as_png
from node.report.result_set import pages_of
from node.storage.previews import Drawn
from node.storage.queues.outbox import OutgoingResultSet

log = logging.getLogger(__name__)


def previews_of(
    plan: RoutingPlan, result: StudyResult, sets: Sequence[OutgoingResultSet]
) -> list[Drawn]:
    """The summary and heatmaps of the findings that are in none of these sets."""
    if result.held or result.skipped:
        return []
    answers = result.answers
    for outgoing in (each for each in sets if not each.cancer_digest):
        sent = _models_in(outgoing, plan, result)
        answers = tuple(a for a in answers if a.finding and a.model and a.model.sha256 not in sent)
    if not answers:
        return []
    try:
        pages = pages_of(replace(result, answers=answers, survival_results=()))
        return [Drawn(page.series, as_png(page.image)) for page in pages]
    except Exception as error:  # noqa: BLE001 - a shadow model must not stop an approved one
        study = result.study_uid
        log.error("study %s has no pictures for the console: %s", study, without_message(error))
        return []


def _models_in(outgoing: OutgoingResultSet, plan: RoutingPlan, result: StudyResult) -> list[str]:
    if outgoing.approved_models is not None:
        return outgoing.approved_models.split()
    return [model.sha256 for model in plan.view_for(outgoing.destination, result).models]
