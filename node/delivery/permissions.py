"""What each destination may see."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta

from handlers.contract.criteria import NO_INDICATION
from handlers.geometry.images import Endoscopy
from node.analysis.result import Answer, StudyResult
from node.config.dicom import Destination
from node.imaging.reading import text
from node.registry.model_info import ModelInfo
from node.report.renderers import renderer_for
from node.storage.overview import NONE_APPROVED

RECENT_DAYS = 7
TOO_OLD = f"the study is over {RECENT_DAYS} days old (`hyoid reassess` sends it)"
NO_ANSWER = "no approved model gave an answer"
BEFORE_APPROVAL = "the study came before its model was approved (`hyoid reassess` sends it)"


class WithheldError(Exception):
    """Its message is the reason."""


def released_to(destination: Destination, assessment: StudyResult) -> StudyResult:
    has_approved_survival = bool(assessment.approved_only().survival_results)
    if not destination.prognosis:
        assessment = replace(assessment, survival_results=())
    if destination.research:
        return assessment
    approved = assessment.approved_only()
    if not approved.answers and not approved.survival_results:
        raise WithheldError(NONE_APPROVED + " but for survival" * has_approved_survival)
    if isinstance(images := assessment.examined.images, Endoscopy):
        if not images.is_nasal:
            raise WithheldError(
                "neither the images nor the AE title say that the endoscopy is nasal"
            )
    elif not assessment.indications:
        raise WithheldError(NO_INDICATION)
    if assessment.scanned_at is None:
        raise WithheldError("the study has no date")
    scanned_on = assessment.scanned_at.date()
    if scanned_on - assessment.assessed_at.date() > timedelta(1):  # a day's grace, for time zones
        raise WithheldError("the study's date is in the future")
    if not text(assessment.header, "PatientID"):
        raise WithheldError("the images carry no patient ID")
    return replace(approved, answers=tuple(map(_for_clinical_use, approved.answers)))


def _for_clinical_use(answer: Answer) -> Answer:
    if (finding := answer.finding) is None:
        return answer
    return replace(answer, finding=renderer_for(finding.value.kind).for_clinical_use(finding))


def without_backlog(view: StudyResult, came_at: float, has: Collection[str]) -> StudyResult:
    """Less the models that were approved after the study came, but for those that it `has`."""

    def is_due(model: ModelInfo | None) -> bool:
        return bool(model and (model.is_for(came_at) or model.sha256 in has))

    answers = tuple(each for each in view.answers if is_due(each.model))
    survival_results = tuple(each for each in view.survival_results if is_due(each.model))
    if not answers and not survival_results:
        raise WithheldError(BEFORE_APPROVAL)
    return replace(view, answers=answers, survival_results=survival_results)


def is_too_old(destination: Destination, assessment: StudyResult, came_on: date) -> bool:
    if destination.research or assessment.scanned_at is None:
        return False
    return came_on - assessment.scanned_at.date() > timedelta(RECENT_DAYS)
