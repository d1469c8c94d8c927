"""The evaluations that were run with a node's settings, as its database keeps them."""

from collections.abc import Iterator

from sqlalchemy import select

from handlers.contract.evidence import LEAST_OF_A_CLASS, Evidence
from node.storage import audit
from node.storage.database.schema import StoredEvaluation
from node.storage.overview import evidence_context
from node.storage.store import Store


def latest_calibration(store: Store, sha256: str) -> Evidence | None:
    """A survival model's latest held-out test, with enough deaths to show anything."""
    checked = (each for each in evidence_for(store, sha256) if each.calibration_fault is not None)
    return next((each for each in checked if not each.why_no_test(LEAST_OF_A_CLASS, "")), None)


def latest_test(store: Store, sha256: str) -> Evidence | None:
    """The latest held-out test that is large enough to show anything, with any locator."""
    return next(filter(is_a_test, _newest_first(store, sha256)), None)


def is_a_test(evidence: Evidence) -> bool:
    why_not = evidence.why_no_test(LEAST_OF_A_CLASS, evidence.locator or "")
    return not why_not or bool(evidence.shortfall and not evidence.flaw)


def keep(store: Store, name: str, sha256: str, evidence: Evidence) -> None:
    encrypted = store.key.encrypt(evidence.model_dump_json().encode(), evidence_context(sha256))
    told = {"model": name, "sha256": sha256, "evidence": evidence.describe(), "by": evidence.by}
    with store.database.writing() as session:
        session.add(StoredEvaluation(model_sha256=sha256, sealed_evidence=encrypted))
        audit.record(session, store.key, "model evaluated", **told)


def evidence_for(store: Store, sha256: str) -> list[Evidence]:
    """Newest first."""
    return list(_newest_first(store, sha256))


def _newest_first(store: Store, sha256: str) -> Iterator[Evidence]:
    rows = select(StoredEvaluation.sealed_evidence).filter_by(model_sha256=sha256)
    with store.database.reading() as session:
        kept = session.scalars(rows.order_by(StoredEvaluation.id.desc())).all()
    for encrypted in kept:
        yield Evidence.model_validate_json(store.key.decrypt(encrypted, evidence_context(sha256)))
