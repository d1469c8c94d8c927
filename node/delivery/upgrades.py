"""Keeps an upgrade from sending a second result for a study.

A result is known to be unchanged by a digest of its words, and each release may word it
differently. So a result that another release made is compared by what it means.
"""

from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.analysis.result import StudyResult
from node.report.evidence import is_report_of
from node.report.results_json import study_entry
from node.report.study_entry import FindingEntry, StudyEntry
from node.storage.database.schema import ResultSet, Study
from node.storage.keys import SiteKey
from node.storage.queues import outbox

SAME_PROBABILITY = 0.01
"""Another version of a library may change the last digits."""
CHART_FACTS = ("status", "documented", "timing", "spread")


def is_only_reworded(session: Session, key: SiteKey, sent: ResultSet, view: StudyResult) -> bool:
    """Whether another release made `sent`, and `view` tells its destination nothing new."""
    study = session.get_one(Study, sent.study_uid)
    if study.sealed_results is None:  # it has expired, so a corrected site would go unnoticed
        return False
    with suppress(HyoidError):  # a damaged copy must not stop its successor
        report = outbox.report_of(session, key, sent)
        if sent.is_outdated or report.get("SoftwareVersions") == version("hyoid"):
            return False
        models = {each.SoftwareVersions for each in report.ContributingEquipmentSequence}
        if not is_report_of(report, view) or models != {each.version for each in view.models}:
            return False
        then, now = StudyEntry.stored_for(study, key), study_entry(view)
        if view.brief and not _has_same_brief(then, now):
            return False
        return _has_same_facts(then, now) and _are_same(then.findings, now.findings, models)
    return False


def _has_same_brief(then: StudyEntry, now: StudyEntry) -> bool:
    old, new = then.brief_details, now.brief_details
    if old is None or new is None or old.model_state != new.model_state:
        return False
    return old.content.gist == new.content.gist


def _has_same_facts(then: StudyEntry, now: StudyEntry) -> bool:
    old, new = then.record.model_dump(), now.record.model_dump()
    if {each["site"] for each in then.indications} != {each["site"] for each in now.indications}:
        return False
    return all(old[fact] == new[fact] for fact in CHART_FACTS if fact in old)


def _are_same(then: Sequence[FindingEntry], now: Sequence[FindingEntry], models: set[str]) -> bool:
    """`then` also has the findings of models whose results this destination does not get."""
    # A model may give several findings, such as one for each RTSTRUCT. They keep their order.
    old = sorted((each for each in then if each.version in models), key=lambda e: e.version)
    now = sorted(now, key=lambda each: each.version)
    if [each.version for each in old] != [each.version for each in now]:
        return False
    for was, new in zip(old, now, strict=True):
        if (was.label, was.model_state) != (new.label, new.model_state):
            return False
        if was.possible and was.possible != new.possible:
            return False
        # Without probabilities, a label is too coarse to show that a value is the same.
        if not new.probabilities and was.answer != new.answer:
            return False
        changes = (abs(p - was.probabilities[name]) for name, p in new.probabilities.items())
        if max(changes, default=0) > SAME_PROBABILITY:
            return False
    return True
