"""Encrypts all that is stored under a new key. Stopped at any point, everything still opens."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import InstrumentedAttribute

from node.config.settings import NodeSection
from node.storage import audit, feedback, identities, previews
from node.storage.database.schema import (
    AuditEntry,
    Preview,
    ResultInstance,
    Segment,
    StoredApproval,
    StoredEvaluation,
    StoredFeedback,
    StoredPrediction,
    Study,
    StudyIdentity,
)
from node.storage.keys import DecryptionError, SiteKey
from node.storage.overview import (
    approval_context,
    evidence_context,
    prediction_context,
    results_context,
)
from node.storage.queues import outbox
from node.storage.spool_index import catch_up
from node.storage.store import Lock, Store

BATCH = 200


@dataclass(frozen=True)
class EncryptedColumn:
    encrypted: InstrumentedAttribute[Any]
    row: InstrumentedAttribute[Any]
    named_by: InstrumentedAttribute[Any]
    context_of: Callable[[Any], str]


ENCRYPTED_COLUMNS = (
    EncryptedColumn(Study.sealed_results, Study.uid, Study.uid, results_context),
    EncryptedColumn(
        StoredPrediction.sealed_findings,
        StoredPrediction.id,
        StoredPrediction.study_uid,
        prediction_context,
    ),
    EncryptedColumn(
        ResultInstance.sealed_file,
        ResultInstance.sop_instance_uid,
        ResultInstance.sop_instance_uid,
        outbox.context_of,
    ),
    EncryptedColumn(
        StoredEvaluation.sealed_evidence,
        StoredEvaluation.id,
        StoredEvaluation.model_sha256,
        evidence_context,
    ),
    EncryptedColumn(
        StoredApproval.sealed_approval,
        StoredApproval.id,
        StoredApproval.model_sha256,
        approval_context,
    ),
    EncryptedColumn(
        StudyIdentity.sealed_identity,
        StudyIdentity.study_uid,
        StudyIdentity.study_uid,
        identities.context_of,
    ),
    EncryptedColumn(Preview.sealed_png, Preview.name, Preview.name, previews.context_of),
    EncryptedColumn(
        StoredFeedback.sealed_note, StoredFeedback.id, StoredFeedback.study_uid, feedback.context_of
    ),
    EncryptedColumn(
        AuditEntry.sealed_event, AuditEntry.number, AuditEntry.number, audit.context_of
    ),
)


def rotate(node: NodeSection) -> list[str]:
    """Gives what is damaged, and so was left as it was."""
    old = Store.open(node)
    with old.alone(Lock.SERVE), old.alone(Lock.SPOOL):
        catch_up(old)
        SiteKey.read(node.keys_dir).rotated(node.keys_dir)  # read under the lock
        old.database.engine.dispose()
        store = Store.open(node)
        damaged = [
            fault for column in ENCRYPTED_COLUMNS for fault in _reencrypt_column(store, column)
        ]
        damaged += _reencrypt_spool(store)
        told = {"key_id": store.key.id.hex(), "by": audit.account(), "damaged": len(damaged)}
        audit.record_alone(store, "key rotated", **told)
        store.database.drop_what_was_overwritten()
    return damaged


def _reencrypt_column(store: Store, column: EncryptedColumn) -> list[str]:
    with store.database.reading() as session:
        rows = session.scalars(select(column.row).where(column.encrypted.is_not(None))).all()
    damaged = []
    for first in range(0, len(rows), BATCH):
        with store.database.writing() as session:
            for row in rows[first : first + BATCH]:
                found = select(column.named_by, column.encrypted).where(column.row == row)
                name, encrypted = session.execute(found).one()
                try:
                    anew = {
                        column.encrypted: store.key.reencrypted(encrypted, column.context_of(name))
                    }
                except DecryptionError as error:
                    damaged.append(str(error))
                else:
                    session.execute(update(column.row.class_).where(column.row == row).values(anew))
    return damaged


def _reencrypt_spool(store: Store) -> list[str]:
    with store.database.reading() as session:
        segments = session.scalars(select(Segment).filter_by(is_expired=False)).all()
        ends = {each.name: each.indexed_bytes for each in segments}
    damaged = []
    for name, end in ends.items():
        try:
            store.spool.reencrypt(name, end)
        except DecryptionError as error:
            damaged.append(str(error))
        except FileNotFoundError:
            damaged.append(f"spool segment {name} is gone")
    return damaged
