"""Keeps a number that is no probability out of a report. What rests on it is not assessed."""

import math
from dataclasses import astuple, replace

from handlers.contract.prognosis import Prognosis
from node.assessment import Answer, Assessment

NO_VALID_NUMBER = "the model gave no valid probability"


def with_valid_findings(assessment: Assessment) -> Assessment:
    return replace(assessment, answers=tuple(map(_checked, assessment.answers)))


def is_valid_prognosis(prognosis: Prognosis) -> bool:
    chances = (number for chance in prognosis.survival.values() for number in astuple(chance))
    return all(map(math.isfinite, (*chances, *prognosis.probabilities.values())))


def _checked(answer: Answer) -> Answer:
    if answer.finding is None or all(map(math.isfinite, answer.finding.probabilities.values())):
        return answer
    return replace(answer, finding=None, not_assessed=NO_VALID_NUMBER)
