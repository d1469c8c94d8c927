"""Encrypts all stored data with a new key. If it is interrupted, everything can still be read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, inspect, select, update
from sqlalchemy.orm import InstrumentedAttribute

from node.config.settings import NodeSection
from node.storage import audit, confirmations, feedback, identities, overview, previews
from node.storage.database import schema
from node.storage.keys import DecryptionError, SiteKey
from node.storage.queues import outbox
from node.storage.spool_index import catch_up
from node.storage.store import Lock, Store

BATCH = 200


@dataclass(frozen=True)
class EncryptedColumn:
    """A column of encrypted values. `context_of` makes each context from the column `name`."""

    encrypted: InstrumentedAttribute[Any]
    name: str
    context_of: Callable[[Any], str]

    @property
    def rows(self) -> Select[Any, bytes]:
        """Selects the name and the value of each row that has a value."""
        name = getattr(self.encrypted.class_, self.name)
        return select(name, self.encrypted).where(self.encrypted.is_not(None))


ENCRYPTED_COLUMNS = (
    EncryptedColumn(schema.Study.sealed_results, "uid", overview.results_context),
    EncryptedColumn(
        schema.StoredPrediction.sealed_findings, "study_uid", overview.prediction_context
    ),
    EncryptedColumn(schema.ResultInstance.sealed_file, "sop_instance_uid", outbox.context_of),
    EncryptedColumn(
        schema.StoredEvaluation.sealed_evidence, "model_sha256", overview.evidence_context
    ),
    EncryptedColumn(
        schema.StoredApproval.sealed_approval, "model_sha256", overview.approval_context
    ),
    EncryptedColumn(schema.StudyIdentity.sealed_identity, "study_uid", identities.context_of),
    EncryptedColumn(schema.Preview.sealed_png, "name", previews.context_of),
    EncryptedColumn(schema.StoredFeedback.sealed_note, "study_uid", feedback.context_of),
    EncryptedColumn(schema.StoredFeedback.sealed_finding, "study_uid", feedback.finding_context),
    EncryptedColumn(
        schema.StoredConfirmation.sealed_value, "patient_digest", confirmations.context_of
    ),
    EncryptedColumn(schema.AuditEntry.sealed_event, "number", audit.context_of),
)


def rotate(node: NodeSection) -> list[str]:
    """Returns a message for each damaged item, which stays under the old key."""
    old = Store.open(node)
    with old.alone(Lock.SERVE), old.alone(Lock.SPOOL):
        catch_up(old)
        SiteKey.read(node.keys_dir).rotated(node.keys_dir)  # read under the lock
        old.database.engine.dispose()
        store = Store.open(node)
        damaged = []
        for column in ENCRYPTED_COLUMNS:
            damaged += _reencrypt_column(store, column)
        damaged += _reencrypt_spool(store)
        details = {"key_id": store.key.id.hex(), "by": audit.account(), "damaged": len(damaged)}
        audit.record_alone(store, "key rotated", **details)
        store.database.drop_what_was_overwritten()
    return damaged


def _reencrypt_column(store: Store, column: EncryptedColumn) -> list[str]:
    table = column.encrypted.class_
    (row_id,) = inspect(table).primary_key
    with store.database.reading() as session:
        ids = session.scalars(column.rows.with_only_columns(row_id)).all()
    damaged = []
    for first in range(0, len(ids), BATCH):
        with store.database.writing() as session:
            for each in ids[first : first + BATCH]:
                name, old = session.execute(column.rows.where(row_id == each)).one()
                try:
                    new = {column.encrypted: store.key.reencrypted(old, column.context_of(name))}
                except DecryptionError as error:
                    damaged.append(str(error))
                else:
                    session.execute(update(table).where(row_id == each).values(new))
    return damaged


def _reencrypt_spool(store: Store) -> list[str]:
    with store.database.reading() as session:
        segments = session.scalars(select(schema.Segment).filter_by(is_expired=False)).all()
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
