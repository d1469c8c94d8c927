"""A study's findings as a TID 1500 structured report."""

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
from node.report.header import FIRST_SERIES_NUMBER
from node.report.renderers import renderer_for
from node.report.sr_document import CONTAINS, Group, document, group, text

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
        items.append(text(name, f"not assessed: {answer.not_assessed}"))
    else:
        items.extend(_finding_items(finding, name, assessment.examined))
    return made


def _finding_items(finding: Finding, name: Code, exam: Exam) -> Iterator[hd.sr.ContentItem]:
    renderer = renderer_for(finding.value.kind)
    yield from renderer.sr_items(finding.value, name, exam)
    for remark in renderer.remarks(finding, exam):
        yield text(private("Remark"), remark)
    yield text(private("Based on"), finding.inputs)
    for assumption in finding.assumptions:
        yield text(private("Assumption"), assumption)
    yield text(private("Performance"), finding.performance)


def _anatomy_groups(locator: ModelInfo, anatomy: Anatomy) -> Iterator[Group]:
    for name in STRUCTURES:
        made = group(name.capitalize(), locator, STRUCTURE_CODES[name])
        items = made[0].ContentSequence
        items.append(text(private("Anatomy"), anatomy.missing.get(name, "located")))
        if structure := anatomy.whole.get(name):
            volume = round(structure.volume_ml)
            items.append(hd.sr.NumContentItem(codes.SCT.Volume, volume, MILLILITRE, None, CONTAINS))
        yield made
