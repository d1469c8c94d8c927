"""The table with which `hyoid fetch` ends. It names no patient, and has no survival estimate."""

from collections.abc import Mapping, Sequence

from node.console.listing import EXPORT_BATCH, StudyRow, rows_of
from node.console.templating import headline
from node.fetching.selection import PastStudy
from node.storage.queues import fetches
from node.storage.store import Store

NOT_FETCHED = "not fetched"
NO_FINDING = "No installed model has a finding for it."
ROUTED = "It was not fetched, as the PACS had already sent it."


def planned_rows(store: Store, studies: Sequence[PastStudy]) -> list[dict[str, str]]:
    held = set(fetches.held_among(store, [each.uid for each in studies]))
    return [
        _listed(each) | {"plan": "already here" if each.uid in held else "to fetch"}
        for each in studies
    ]


def result_rows(
    store: Store, studies: Sequence[PastStudy], not_fetched: Mapping[str, str]
) -> list[dict[str, str]]:
    uids, rows = [each.uid for each in studies], dict[str, dict[str, str]]()
    for first in range(0, len(uids), EXPORT_BATCH):
        batch = rows_of(store, uids[first : first + EXPORT_BATCH], with_results=True)
        rows |= {each.status.study_uid: _assessed(each) for each in batch}
    for uid in fetches.routed_among(store, uids):
        rows[uid]["remark"] = f"{ROUTED} {rows[uid]['remark']}".strip()
    for uid, cause in not_fetched.items():
        nothing = dict.fromkeys(("site", "stage", "findings"), "")
        rows[uid] = {"state": NOT_FETCHED, **nothing, "remark": f"{cause[:1].upper()}{cause[1:]}."}
    return [_listed(each) | rows[each.uid] for each in studies]


def _listed(study: PastStudy) -> dict[str, str]:
    day = str(study.day or "")
    return {
        "study_date": day,
        "accession": study.accession,
        "study_uid": study.uid,
        "description": study.description,
    }


def _assessed(row: StudyRow) -> dict[str, str]:
    results, status = row.results, row.status
    findings = (each.told for each in results.standing) if results else ()
    told = "; ".join(
        f"{each.question} ({each.model}): {headline(each)}"
        + (", which differs from the chart" if each.disagrees else "")
        for each in findings
    )
    is_assessed = bool(results and results.entry.state == "assessed" and not results.is_withdrawn)
    lacking = (f"{e.model}: {e.reason}" for e in (results.not_assessed if results else ()))
    remark = "; ".join(lacking) or ("" if told else NO_FINDING)
    has_failed = status.state == "failed"
    return {
        "state": "assessed" if is_assessed and not has_failed else status.state,
        "site": results.site if results else "",
        "stage": results.stage if results else "",
        "findings": told,
        "remark": remark if is_assessed and not has_failed else status.reason,
    }
