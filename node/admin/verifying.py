"""Reads all stored data, to find damage before it matters."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from sqlalchemy import select

from models.bundle import Bundle
from models.errors import HyoidError
from node.admin.key_rotation import ENCRYPTED_COLUMNS
from node.config.settings import NodeSection
from node.registry.installed import Registry
from node.storage import audit
from node.storage.database.failures import DamagedDatabaseError, NoDatabaseError, damaged
from node.storage.database.schema import AuditEntry, InstalledModel, Instance, Segment, Setting
from node.storage.store import DATABASE_LOST, MODELS_FOLDER, Lock, Store, Use


def faults_in(store: Store) -> Iterator[str]:
    """Yields a message for each damaged item. The node may be running."""
    with store.alone(Lock.SPOOL):
        yield from _faults_in(store)


def faults_in_copy(folder: Path, keys_dir: Path, shown_as: Path) -> list[str]:
    """Checks a copy of a data folder without changing it. Messages call it `shown_as`."""
    try:
        store = Store.open(NodeSection(data_dir=folder, keys_dir=keys_dir), use=Use.READING)
    except DamagedDatabaseError as error:
        faults = [error.fault]
    else:
        with closing(store.database):
            faults = list(_faults_in(store))
    return [each.replace(str(folder), str(shown_as)) for each in faults]


def _faults_in(store: Store) -> Iterator[str]:
    """An error from a busy or unreachable database is raised, since that is not damage."""
    for test in (_structure, _rows, _spool, _models, _audit_log):
        try:
            with store.database.explaining():
                yield from test(store)
        except DamagedDatabaseError as error:
            yield error.fault
        except NoDatabaseError:
            raise
        except HyoidError as error:
            yield str(error)
        except (TypeError, ValueError, AttributeError):  # SQLite does not enforce a column's type
            yield damaged(store.database.name, "a value is of the wrong kind").fault


def _structure(store: Store) -> Iterator[str]:
    if damage := store.database.damage():
        yield damaged(store.database.name, damage).fault


def _rows(store: Store) -> Iterator[str]:
    with store.database.reading() as session:
        if session.get(Setting, DATABASE_LOST):
            yield "the database was lost, and the audit log with it: restore a backup"
        for column in ENCRYPTED_COLUMNS:
            if column.encrypted is AuditEntry.sealed_event:  # `_audit_log` checks these
                continue
            for name, encrypted in session.execute(column.rows.execution_options(yield_per=50)):
                try:
                    store.key.decrypt(encrypted, column.context_of(name))
                except HyoidError as error:
                    yield str(error)


def _spool(store: Store) -> Iterator[str]:
    with store.database.reading() as session:
        segments = session.scalars(select(Segment).filter_by(is_expired=False)).all()
    present = store.spool.segment_sizes()
    for segment in segments:
        try:
            state = _state_of(store, segment) if segment.name in present else "gone"
        except OSError as error:
            state = f"unreadable ({error.strerror})"
        if state:
            yield (
                f"spool segment {segment.name} is {state}: run `hyoid forget {segment.study_uid}`, "
                "and send that study again"
            )


def _state_of(store: Store, segment: Segment) -> str | None:
    """None if the segment is undamaged, and holds each instance where the database says."""
    held = select(Instance.start_byte, Instance.end_byte, Instance.digest).where(
        Instance.study_uid == segment.study_uid,
        Instance.segment == segment.name,
        Instance.start_byte < segment.indexed_bytes,  # more may have arrived since
    )
    with store.database.reading() as session:
        unseen = set(map(tuple, session.execute(held)))
    sound_until = 0
    for entry, location in store.spool.records(segment.name):
        if entry is None:
            break
        unseen.discard((location.start, location.end, entry.digest))
        sound_until = location.end
    if sound_until < segment.indexed_bytes:
        return "damaged"
    return "not as the database describes it" if unseen else None


def _models(store: Store) -> Iterator[str]:
    registry = Registry(store)
    with store.database.reading() as session:
        installed = set(session.scalars(select(InstalledModel.sha256)))
    # A retired model is checked again before any use, and its bundle may be lost for good.
    for model in registry.running():
        folder = store.folder / MODELS_FOLDER / model.sha256
        try:
            if model.sha256 not in installed:
                registry.bundle(model)
            # This covers the stored copy of a shipped model, which is used after an upgrade.
            elif Bundle.read(folder).sha256 != model.sha256:
                yield f"{folder} was changed after it was installed: install {model.name} again"
        except HyoidError as error:
            yield str(error)


def _audit_log(store: Store) -> Iterator[str]:
    try:
        deque(audit.entries(store), maxlen=0)
    except audit.TamperedError as error:
        yield str(error)
