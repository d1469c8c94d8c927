"""The assessment as a TID 1500 structured report."""

from collections.abc import Iterator

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from handlers.contract.finding import Finding
from models.locator.anatomy import STRUCTURES, Anatomy
from node.analysis.result import Answer, Exam, StudyResult
from node.registry.model_info import ModelInfo
from node.report import wording
from node.report.codes import MILLILITRE, SITE_CODES, STRUCTURE_CODES, private
from node.report.header import FIRST_SERIES_NUMBER, new_uid
from node.report.heatmap import place_of
from node.report.shown import heatmap_views, key_views, remarks_on
from node.report.sr_document import CONTAINS, Group, document, group, percentage, text

REPORT_SERIES_NUMBER = FIRST_SERIES_NUMBER + 99


def structured_report(assessment: StudyResult, replaces: wording.Predecessor | None) -> Dataset:
    scan = assessment.examined.scan
    groups = [
        *(_answer_group(answer, assessment) for answer in assessment.answers),
        *(_anatomy_groups(assessment.locator, scan.anatomy) if scan else ()),
    ]
    models, about = assessment.models, wording.provenance(assessment)
    return document(assessment, models, groups, about, "report", REPORT_SERIES_NUMBER, replaces)


def _answer_group(answer: Answer, assessment: StudyResult) -> Group:
    question, finding = answer.question, answer.finding
    name = private(question.wording, question.code)
    made = group(
        question.wording,
        answer.model,
        SITE_CODES[finding.site] if finding and finding.site else None,
    )
    items = made[0].ContentSequence
    items.append(text(private("Status"), wording.STAMPS[assessment.state]))
    if finding is None:
        items.append(text(name, wording.answer_line(answer)))
    else:
        items.extend(_finding_items(finding, name, assessment.examined))
    return made


def _finding_items(finding: Finding, name: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
    def probability(concept: Code, label: str) -> hd.sr.NumContentItem:
        return percentage(concept, finding.probabilities[label])

    is_firm = not finding.is_indeterminate
    answer = hd.sr.CodeContentItem(
        name, private(finding.label if is_firm else "indeterminate"), CONTAINS
    )
    answer.add_new("ObservationUID", "UI", new_uid())
    yield answer
    if is_firm:
        yield probability(codes.DCM.Probability, finding.label)
    else:
        yield text(private("Answer"), finding.answer)
        for label in finding.possible:
            yield hd.sr.CodeContentItem(private("Not ruled out"), private(label), CONTAINS)
    for label in finding.probabilities:
        if label != finding.label or not is_firm:
            yield probability(private(f"Probability of {label}"), label)
    for remark in remarks_on(exam, finding):
        yield text(private("Remark"), remark)
    if documented := wording.documented_line(finding):
        yield text(private("Documented"), documented)
    yield text(private("Based on"), finding.inputs)
    for assumption in finding.assumptions:
        yield text(private("Assumption"), assumption)
    yield text(private("Performance"), finding.performance)
    if (attention := finding.attention) and heatmap_views(exam, finding):
        strongest = place_of(exam, attention.places[key_views(attention)[0]])
        pointer = f"Strongest: {strongest}. See the AI heatmap series. {wording.ATTENTION}."
        yield text(codes.DCM.GradientWeightedClassActivation, pointer)


def _anatomy_groups(locator: ModelInfo, anatomy: Anatomy) -> Iterator[Group]:
    for name in STRUCTURES:
        made = group(name.capitalize(), locator, STRUCTURE_CODES[name])
        items = made[0].ContentSequence
        items.append(text(private("Anatomy"), anatomy.missing.get(name, "located")))
        if structure := anatomy.whole.get(name):
            volume = round(structure.volume_ml)
            items.append(hd.sr.NumContentItem(codes.SCT.Volume, volume, MILLILITRE, None, CONTAINS))
        yield made
