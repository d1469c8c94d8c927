"""Draws, for the console, the findings that are in no destination's set."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from node.assessment import Assessment
from node.config import Config
from node.logs import without_message
from node.pipeline.release import released_to
from node.pipeline.routing import Plan
from node.report.png import as_png
from node.report.result_set import pages_of
from node.storage.outbox import Release
from node.storage.previews import Drawn

log = logging.getLogger(__name__)


def previews_of(
    config: Config, plan: Plan, assessment: Assessment, releases: Sequence[Release]
) -> list[Drawn]:
    if assessment.held or assessment.skipped:
        return []
    served = {each.destination for each in releases if not each.cancer_digest}
    sent = {
        answer.model
        for destination in config.destinations
        if destination.name in served
        for answer in released_to(destination, plan.view_for(destination.name, assessment)).answers
    }
    answers = assessment.answers
    if served:
        answers = tuple(each for each in answers if each.finding and each.model not in sent)
    if not answers:
        return []
    try:
        pages = pages_of(replace(assessment, answers=answers, outlooks=()))
    except Exception as error:  # noqa: BLE001 - a shadow model must not stop an approved one
        study = assessment.study_uid
        log.error("study %s has no pictures for the console: %s", study, without_message(error))
        return []
    return [Drawn(page.series, as_png(page.image)) for page in pages]
