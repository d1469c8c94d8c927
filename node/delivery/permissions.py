"""What each destination may see."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date, timedelta

from handlers.geometry.images import Endoscopy
from node.analysis.result import Answer, StudyResult
from node.config.destinations import Destination, DestinationProtocol
from node.imaging.reading import text
from node.registry.model_info import ModelInfo
from node.report.renderers import renderer_for
from node.storage.reasons import Code

RECENT_DAYS = 7


class WithheldError(Exception):
    """A destination may not get the results. The caller adds the destination to the reason."""

    def __init__(self, code: Code, **parameters: object) -> None:
        self.code, self.parameters = code, parameters


def released_to(destination: Destination, result: StudyResult) -> StudyResult:
    """The part of the result that the destination may see. Raises WithheldError if none."""
    has_approved_survival = bool(result.approved_only().survival_results)
    if not destination.prognosis:
        result = replace(result, survival_results=())
    if destination.research:
        _require_an_address(destination, result)
        return result
    approved = result.approved_only()
    if not approved.answers and not approved.survival_results:
        raise WithheldError(
            Code.ONLY_SURVIVAL_APPROVED if has_approved_survival else Code.NO_APPROVED_MODEL
        )
    if isinstance(images := result.examined.images, Endoscopy):
        if not images.is_nasal:
            raise WithheldError(Code.NOT_STATED_NASAL)
    elif not result.indications:
        raise WithheldError(Code.NO_INDICATION)
    if result.scanned_at is None:
        raise WithheldError(Code.NO_STUDY_DATE)
    if result.scanned_at.date() - result.assessed_at.date() > timedelta(1):  # for time zones
        raise WithheldError(Code.FUTURE_STUDY_DATE)
    if not text(result.header, "PatientID"):
        raise WithheldError(Code.NO_PATIENT_ID)
    _require_an_address(destination, result)
    return replace(approved, answers=tuple(map(_for_clinical_use, approved.answers)))


def _require_an_address(destination: Destination, result: StudyResult) -> None:
    """A message has no study to be filed in, but only a patient and, in HL7, an order."""
    if not destination.is_pacs and not text(result.header, "PatientID"):
        raise WithheldError(Code.NO_PATIENT_ID)
    is_by_order = destination.protocol == DestinationProtocol.HL7
    if is_by_order and not text(result.header, "AccessionNumber"):
        raise WithheldError(Code.NO_ACCESSION)


def _for_clinical_use(answer: Answer) -> Answer:
    if (finding := answer.finding) is None:
        return answer
    return replace(answer, finding=renderer_for(finding.value.kind).for_clinical_use(finding))


def without_backlog(view: StudyResult, came_at: float, has: Collection[str]) -> StudyResult:
    """Leaves out models approved after the study arrived, unless the destination `has` them."""

    def is_due(model: ModelInfo | None) -> bool:
        return bool(model and (model.is_for(came_at) or model.sha256 in has))

    answers = tuple(each for each in view.answers if is_due(each.model))
    survival_results = tuple(each for each in view.survival_results if is_due(each.model))
    if not answers and not survival_results:
        raise WithheldError(Code.BEFORE_APPROVAL)
    return replace(view.with_answers(answers), survival_results=survival_results)


def is_too_old(destination: Destination, result: StudyResult, came_on: date) -> bool:
    """Whether the scan was too old, when it arrived, to be sent to a clinical destination."""
    if destination.research or result.scanned_at is None:
        return False
    return came_on - result.scanned_at.date() > timedelta(RECENT_DAYS)
