"""Survival, in a structured report of its own. It is on no picture and in no other report."""

from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset

from handlers.contract.prognosis import QUESTION, Prognosis
from node.analysis.result import StudyResult
from node.registry.model_info import ModelInfo
from node.report import chart_wording, wording
from node.report.codes import SITE_CODES, private
from node.report.header import FIRST_SERIES_NUMBER
from node.report.sr_document import Group, document, group, percentage, text

SURVIVAL_SERIES_NUMBER = FIRST_SERIES_NUMBER + 100
POINTS = "Main factors, in points of 5-year survival"
OF_GROUPS = "An estimate for a group of similar patients, not a forecast for this one."


def survival_report(assessment: StudyResult, replaces: wording.Predecessor | None) -> Dataset:
    models = [model for model, _ in assessment.prognoses]
    about = {
        "Based on": "The chart alone, as it was when assessed. The images were not used.",
        "Chart": "; ".join(["patient matched", *chart_wording.reading_lines(assessment.chart)]),
        "Models": "; ".join(map(wording.model_line, models)),
    }
    groups = [_group(*each) for each in assessment.prognoses]
    return document(
        assessment, models, groups, about, "survival estimate", SURVIVAL_SERIES_NUMBER, replaces
    )


def _group(model: ModelInfo, prognosis: Prognosis) -> Group:
    made = group(QUESTION.wording, model, SITE_CODES[prognosis.site])
    made[0].ContentSequence.append(text(private("Status"), wording.STAMPS[model.state]))
    made[0].ContentSequence.extend(_items(prognosis))
    return made


def _items(prognosis: Prognosis) -> Iterator[hd.sr.ContentItem]:
    yield text(private(QUESTION.wording, QUESTION.code), prognosis.answer)
    factors = "Main factors" if prognosis.risk_group else POINTS
    lines = {
        "Performance": [prognosis.performance],
        "Remark": [OF_GROUPS],
        factors: ["; ".join(prognosis.drivers) or "none stands out"],
        "Counted from": [prognosis.clock_start],
        "Assumption": prognosis.assumptions,
        "Inputs": ["; ".join(prognosis.inputs)],
        "Missing inputs": ["; ".join(prognosis.missing) or "none"],
        "Conversion": prognosis.conversions,
    }
    for heading, sentences in lines.items():
        yield from (text(private(heading), sentence) for sentence in sentences)
    for years, chance in prognosis.survival.items():
        heading = f"Predicted {years}-year survival"
        yield percentage(private(heading), chance.value)
        yield percentage(private(f"{heading}, lower 95% limit"), chance.low)
        yield percentage(private(f"{heading}, upper 95% limit"), chance.high)
    for label, probability in prognosis.probabilities.items():
        yield percentage(private(f"Probability of living {label}"), probability)
