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
    plan: RoutingPlan, assessment: StudyResult, releases: Sequence[OutgoingResultSet]
) -> list[Drawn]:
    if assessment.held or assessment.skipped:
        return []
    answers = assessment.answers
    for release in (each for each in releases if not each.cancer_digest):
        sent = _models_in(release, plan, assessment)
        answers = tuple(a for a in answers if a.finding and a.model and a.model.sha256 not in sent)
    if not answers:
        return []
    try:
        pages = pages_of(replace(assessment, answers=answers, survival_results=()))
        return [Drawn(page.series, as_png(page.image)) for page in pages]
    except Exception as error:  # noqa: BLE001 - a shadow model must not stop an approved one
        study = assessment.study_uid
        log.error("study %s has no pictures for the console: %s", study, without_message(error))
        return []


def _models_in(release: OutgoingResultSet, plan: RoutingPlan, assessment: StudyResult) -> list[str]:
    if release.approved_models is not None:
        return release.approved_models.split()
    return [model.sha256 for model in plan.view_for(release.destination, assessment).models]
