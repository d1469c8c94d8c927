"""Reads all that is stored, to find damage before it matters."""

from collections import deque
from collections.abc import Iterator

from sqlalchemy import select
from sqlalchemy.exc import DatabaseError

from models.errors import HyoidError
from node.registry import Registry
from node.storage import audit
from node.storage.rotation import SEALED_COLUMNS
from node.storage.schema import AuditEntry, Segment, Setting
from node.storage.store import LEDGER_LOST, Lock, Store


def faults_in(store: Store) -> Iterator[str]:
    with store.alone(Lock.SPOOL):
        for test in (_ledger, _spool, _models, _audit_log):
            try:
                yield from test(store)
            except HyoidError as error:
                yield str(error)
            except DatabaseError as error:
                yield f"the ledger is damaged: {error.orig}"


def _ledger(store: Store) -> Iterator[str]:
    if damage := store.ledger.damage():
        yield f"the ledger is damaged: {damage}"
    with store.ledger.reading() as session:
        if session.get(Setting, LEDGER_LOST):
            yield "the ledger was lost, and the audit log with it: restore a backup"
        for column in SEALED_COLUMNS:
            if column.row is AuditEntry.number:
                continue
            rows = select(column.named_by, column.sealed).where(column.sealed.is_not(None))
            for name, sealed in session.execute(rows.execution_options(yield_per=50)):
                try:
                    store.key.unseal(sealed, column.context_of(name))
                except HyoidError as error:
                    yield str(error)


def _spool(store: Store) -> Iterator[str]:
    with store.ledger.reading() as session:
        segments = session.scalars(select(Segment).filter_by(is_expired=False)).all()
    present = store.spool.segment_sizes()
    for segment in segments:
        sound_until = 0
        for entry, location in store.spool.records(segment.name) if segment.name in present else ():
            if entry is None:
                break
            sound_until = location.end
        if sound_until < segment.indexed_bytes:
            state = "damaged" if segment.name in present else "gone"
            yield (
                f"spool segment {segment.name} is {state}: run `hyoid forget {segment.study_uid}`, "
                "and send that study again"
            )


def _models(store: Store) -> Iterator[str]:
    registry = Registry(store)
    for model in registry.models():
        try:
            registry.bundle(model)
        except HyoidError as error:
            yield str(error)


def _audit_log(store: Store) -> Iterator[str]:
    try:
        deque(audit.entries(store), maxlen=0)
    except audit.TamperedError as error:
        yield str(error)
