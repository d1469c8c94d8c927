"""A study's findings as a TID 1500 structured report."""

from collections.abc import Iterator, Sequence

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from models.locator.anatomy import STRUCTURES, Anatomy
from node.analysis.result import Answer, StudyResult
from node.registry.model_info import ModelInfo
from node.report import wording
from node.report.codes import MILLILITRE, SITE_CODES, STRUCTURE_CODES, private
from node.report.evidence import further_evidence
from node.report.header import FIRST_SERIES_NUMBER
from node.report.renderers import renderer_for
from node.report.sr_document import CONTAINS, Group, caveats, document, group, text

REPORT_SERIES_NUMBER = FIRST_SERIES_NUMBER + 99


def structured_report(assessment: StudyResult, replaces: wording.Predecessor | None) -> Dataset:
    scan, answers = assessment.examined.scan, assessment.answers
    # After a laryngectomy the locator may still find a larynx, and no picture would show that.
    has_anatomy = not wording.is_approved_brief_alone(assessment)
    groups = [
        *(each for answer in answers if answer.model for each in _groups(answer, assessment)),
        *(_anatomy_groups(assessment.locator, scan.anatomy) if scan and has_anatomy else ()),
    ]
    about = {**_without_models(answers), **wording.provenance(assessment)}
    about["Status"] = wording.stamp_of(assessment)
    return document(
        assessment,
        assessment.models,
        groups,
        about,
        "report",
        REPORT_SERIES_NUMBER,
        replaces,
        further_evidence(assessment),
        wording.is_ai(assessment),
    )


def _without_models(answers: Sequence[Answer]) -> dict[str, str]:
    """The questions that have no model share one line."""
    if not (lacking := [each for each in answers if each.model is None]):
        return {}
    questions = "; ".join(each.question.wording for each in lacking)
    return {"Other questions": f"not assessed: {lacking[0].not_assessed} ({questions})"}


def _groups(answer: Answer, assessment: StudyResult) -> list[Group]:
    assessment = assessment.seen_by(answer.model)
    question, finding, exam = answer.question, answer.finding, assessment.examined
    name = private(question.wording, question.code)
    site = SITE_CODES[finding.site] if finding and finding.site else None
    made = group(question.wording, answer.model, site)
    items = made[0].ContentSequence
    if finding is None or answer.model is None:
        items.append(text(private("Status"), wording.STAMPS[assessment.state]))
        items.append(text(name, f"not assessed: {answer.not_assessed}"))
        return [made]
    renderer = renderer_for(finding.value.kind)
    items.append(text(private("Status"), renderer.stamp(finding.value, assessment.state)))
    items.extend(renderer.sr_items(finding.value, name, exam))
    items.extend(caveats(finding, renderer.remarks(finding, exam)))
    return [made, *renderer.sr_groups(finding, answer.model, assessment)]


def _anatomy_groups(locator: ModelInfo, anatomy: Anatomy) -> Iterator[Group]:
    for name in STRUCTURES:
        made = group(name.capitalize(), locator, STRUCTURE_CODES[name])
        items = made[0].ContentSequence
        items.append(text(private("Anatomy"), anatomy.missing.get(name, "located")))
        if structure := anatomy.whole.get(name):
            volume = round(structure.volume_ml)
            items.append(hd.sr.NumContentItem(codes.SCT.Volume, volume, MILLILITRE, None, CONTAINS))
        yield made
