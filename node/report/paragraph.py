"""The paragraph that a radiologist can paste into a report.

Each sentence that states a result names Hyoid in a fixed way. That tells a reader whose statement
it is, and lets `fhir.own_results` leave it out when the signed report comes back in the chart.
"""

import re
from collections.abc import Sequence

from node.config.report import ReportSection
from node.registry.approvals import OVERRIDDEN
from node.registry.model_info import ModelState
from node.report import brief_wording, wording
from node.report.renderers import renderer_for
from node.report.study_entry import BriefEntry, FindingEntry, NotAssessedEntry

LIMIT = "Hyoid does not detect or exclude cancer."
UNTESTED = "A model was approved without a sufficient test at this hospital"


def paragraph_of(
    settings: ReportSection,
    findings: Sequence[FindingEntry],
    brief: BriefEntry | None,
    not_assessed: Sequence[NotAssessedEntry],
) -> str:
    """Survival is never in it, because a patient may read the report."""
    told = _both(findings, brief)
    models = dict.fromkeys(f"{each.model} {each.version}" for each in told)
    statements = (renderer_for(each.kind).statement(each) for each in findings)
    lacking = "; ".join(f"{each.model} ({each.reason})" for each in not_assessed if each.model)
    chart = brief_wording.in_a_line(brief.content) if brief else ""
    if brief and any(each.is_unchecked for each in brief.content.facts):
        chart += " (partly read from text, and not confirmed)"
    status = stamp_of(findings, brief, not_assessed).rstrip(".")
    if any(OVERRIDDEN in each.performance for each in findings):
        status += f". {UNTESTED}"
    return settings.filled(
        {
            "status": f"{status}. {LIMIT}",
            "chart": sentence("summary of the chart", chart),
            "findings": " ".join(sentence(*each) for each in statements),
            "disagreement": sentence("comparison with the chart", disagreement_in(findings)),
            "not_assessed": sentence("results that are missing", lacking),
            "models": f"Models: {', '.join(models)}." if models else "",
        }
    )


def stamp_of(
    findings: Sequence[FindingEntry],
    brief: BriefEntry | None,
    not_assessed: Sequence[NotAssessedEntry],
) -> str:
    """How far these results may be trusted: as far as the least trusted of them."""
    states = {each.model_state for each in _both(findings, brief)}
    states |= {getattr(each, "model_state", "") for each in not_assessed if each.model}
    if ModelState.DEMO in states:
        return wording.STAMPS[ModelState.DEMO]
    if states != {ModelState.APPROVED}:
        return wording.STAMPS[ModelState.SHADOW]
    if not findings:
        return wording.BRIEF_STAMPS[ModelState.APPROVED]
    is_ai = not all(getattr(each, "source", None) for each in findings)
    return wording.stamp_text(ModelState.APPROVED, is_ai)


def disagreement_in(findings: Sequence[FindingEntry]) -> str:
    """How the findings differ from the documented stage. Empty if none does."""
    differing = (each for each in findings if each.disagrees)
    return "; ".join(renderer_for(each.kind).comparison(each).rstrip(".") for each in differing)


def sentence(subject: str, statement: str) -> str:
    """One sentence, with no full stop inside it, so that its end can be found again."""
    if not statement:
        return ""
    subject = " ".join(re.sub("[:.]", " ", subject).split())
    one_sentence = re.sub(r"\.\s+", "; ", " ".join(statement.split()).rstrip("."))
    return f"Hyoid's {subject}: {one_sentence}."


def _both(
    findings: Sequence[FindingEntry], brief: BriefEntry | None
) -> list[FindingEntry | BriefEntry]:
    return [*findings, brief] if brief else [*findings]
