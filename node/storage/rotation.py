"""Encrypts all that is stored under a new key. Stopped at any point, everything still opens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import InstrumentedAttribute

from node.config import NodeSection
from node.storage import audit, identities, opinions, outbox, previews
from node.storage.keys import SealError, SiteKey
from node.storage.overview import (
    approval_context,
    evidence_context,
    prediction_context,
    results_context,
)
from node.storage.recovery import catch_up
from node.storage.schema import (
    AuditEntry,
    Prediction,
    Preview,
    ResultInstance,
    Segment,
    StoredApproval,
    StoredEvaluation,
    StoredOpinion,
    Study,
    StudyIdentity,
)
from node.storage.store import Lock, Store

BATCH = 200


@dataclass(frozen=True)
class SealedColumn:
    sealed: InstrumentedAttribute[Any]
    row: InstrumentedAttribute[Any]
    named_by: InstrumentedAttribute[Any]
    context_of: Callable[[Any], str]


SEALED_COLUMNS = (
    SealedColumn(Study.sealed_results, Study.uid, Study.uid, results_context),
    SealedColumn(
        Prediction.sealed_findings, Prediction.id, Prediction.study_uid, prediction_context
    ),
    SealedColumn(
        ResultInstance.sealed_file,
        ResultInstance.sop_instance_uid,
        ResultInstance.sop_instance_uid,
        outbox.context_of,
    ),
    SealedColumn(
        StoredEvaluation.sealed_evidence,
        StoredEvaluation.id,
        StoredEvaluation.model_sha256,
        evidence_context,
    ),
    SealedColumn(
        StoredApproval.sealed_approval,
        StoredApproval.id,
        StoredApproval.model_sha256,
        approval_context,
    ),
    SealedColumn(
        StudyIdentity.sealed_identity,
        StudyIdentity.study_uid,
        StudyIdentity.study_uid,
        identities.context_of,
    ),
    SealedColumn(Preview.sealed_png, Preview.name, Preview.name, previews.context_of),
    SealedColumn(
        StoredOpinion.sealed_note, StoredOpinion.id, StoredOpinion.study_uid, opinions.context_of
    ),
    SealedColumn(AuditEntry.sealed_event, AuditEntry.number, AuditEntry.number, audit.context_of),
)


def rotate(node: NodeSection) -> list[str]:
    """Gives what is damaged, and so was left as it was."""
    old = Store.open(node)
    with old.alone(Lock.SERVE), old.alone(Lock.SPOOL):
        catch_up(old)
        SiteKey.read(node.keys_dir).rotated(node.keys_dir)  # read under the lock
        old.ledger.engine.dispose()
        store = Store.open(node)
        damaged = [fault for column in SEALED_COLUMNS for fault in _reseal_column(store, column)]
        damaged += _reseal_spool(store)
        told = {"key_id": store.key.id.hex(), "by": audit.account(), "damaged": len(damaged)}
        audit.record_alone(store, "key rotated", **told)
        store.ledger.drop_what_was_overwritten()
    return damaged


def _reseal_column(store: Store, column: SealedColumn) -> list[str]:
    with store.ledger.reading() as session:
        rows = session.scalars(select(column.row).where(column.sealed.is_not(None))).all()
    damaged = []
    for first in range(0, len(rows), BATCH):
        with store.ledger.writing() as session:
            for row in rows[first : first + BATCH]:
                found = select(column.named_by, column.sealed).where(column.row == row)
                name, sealed = session.execute(found).one()
                try:
                    anew = {column.sealed: store.key.resealed(sealed, column.context_of(name))}
                except SealError as error:
                    damaged.append(str(error))
                else:
                    session.execute(update(column.row.class_).where(column.row == row).values(anew))
    return damaged


def _reseal_spool(store: Store) -> list[str]:
    with store.ledger.reading() as session:
        segments = session.scalars(select(Segment).filter_by(is_expired=False)).all()
        ends = {each.name: each.indexed_bytes for each in segments}
    damaged = []
    for name, end in ends.items():
        try:
            store.spool.reseal(name, end)
        except SealError as error:
            damaged.append(str(error))
        except FileNotFoundError:
            damaged.append(f"spool segment {name} is gone")
    return damaged
