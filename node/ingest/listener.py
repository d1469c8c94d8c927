"""Serves C-ECHO, C-STORE and storage commitment reports, to configured peers only."""

import gc
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from multiprocessing.connection import Connection

from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from sqlalchemy.exc import SQLAlchemyError

from node.config.settings import Config
from node.dicom import commitment, contexts, tls
from node.dicom.admission import Caller, Refusal, Rights, rights_of
from node.dicom.transport.entity import new_entity, shorten_uid
from node.dicom.transport.memory_budget import MemoryBudget
from node.dicom.transport.negotiation import NegotiationCache
from node.dicom.transport.server import AssociationServer, WrongPortError, start_server
from node.dicom.transport.shortcut import StoreShortcut
from node.ingest.group_commit import GroupCommit
from node.ingest.reception import Reception
from node.storage import audit
from node.storage.counters import Counted, count
from node.storage.queues import commitments
from node.storage.spool_index import catch_up
from node.storage.store import Store

log = logging.getLogger(__name__)

REPEAT_SECONDS = 600
"""A peer that is refused again within this time is logged and counted, but not audited again."""
MAX_REMEMBERED_REFUSALS = 1000


class Listener:
    """Opens the node's DICOM ports, admits callers, and gives each association a `Reception`."""

    def __init__(
        self, config: Config, store: Store, on_end: Callable[[], None] = lambda: None
    ) -> None:
        """`on_end` is called after each association, when its studies may have become complete."""
        self._on_end = on_end
        self._config = config
        self._store = store
        self._open: dict[Association, tuple[Rights, Reception]] = {}
        self._refused_at: dict[str, float] = {}
        self._changed = threading.Condition()
        self._memory = MemoryBudget(config.limits.instance_megabytes << 20)
        self._negotiations = NegotiationCache()
        self._commits = GroupCommit(store.database)
        self._servers: list[AssociationServer] = []
        self._entity = new_entity(config.node.ae_title)
        self._entity.maximum_associations = 2**16  # `_admit` counts them, without strangers
        self._entity.network_timeout = config.limits.idle_seconds
        self._entity.add_supported_context(contexts.VERIFICATION)

    def start(self) -> None:
        config = self._config
        if config.tls:
            tls.server_context(config.tls)  # a bad file must stop the start, not fail each sender
        for port, has_tls in config.ports.items():
            setting = "tls.port" if has_tls else "node.port"
            server = start_server(
                self._entity,
                (config.node.host, port),
                tls_settings=config.tls if has_tls else None,
                on_tls_fault=self._note_tls_fault,
                handlers=[
                    (evt.EVT_REQUESTED, self._admit, [has_tls]),
                    (evt.EVT_SOP_COMMON, contexts.as_storage),
                    (evt.EVT_PDU_RECV, self._memory.watch),
                    (evt.EVT_DIMSE_RECV, shorten_uid),
                    (evt.EVT_C_STORE, self._receive),
                    (evt.EVT_N_EVENT_REPORT, self._take_report),
                    (evt.EVT_RELEASED, lambda event: self._forget(event.assoc)),
                    (evt.EVT_ABORTED, lambda event: self._forget(event.assoc)),
                ],
                advice=f"Change node.host or {setting}, or stop the program that uses the port.",
            )
            self._servers.append(server)

    def stop(self, patience_seconds: float = 0) -> None:
        """Closes the ports, gives senders this long to finish, and then disconnects them."""
        while self._servers:
            self._servers.pop().shutdown()
        with self._changed:
            self._changed.wait_for(lambda: not self._open, patience_seconds)
        self._entity.shutdown()

    def _admit(self, event: Event, has_tls: bool) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert request is not None
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        caller = Caller(calling, association.requestor.address, called, has_tls)
        rights = rights_of(caller, self._config)
        for ended in [each for each in list(self._open) if not each.is_alive()]:
            self._forget(ended)  # pynetdicom sends no event if its own thread failed
        with self._changed:
            if isinstance(rights, Rights) and len(self._open) < self._config.limits.associations:
                reception = Reception(self._store, self._commits, self._config.limits, caller)
                self._open[association] = rights, reception
                # Storage is offered only here, so that an error above leaves nothing open.
                offered = partial(contexts.contexts_for, event, rights)
                self._negotiations.offer(association, rights, offered)
                association.acceptor.ae_title = called
                if rights.may_store:
                    StoreShortcut(association, self._memory, reception.take).open()
                return
        refusal = rights if isinstance(rights, Refusal) else Refusal.BUSY
        cause, codes = refusal.value
        self._note_refusal(
            caller, refusal, f"{calling!r} at {caller.address}, calling {called!r}: {cause}"
        )
        association.acse.send_reject(*codes)
        association.kill()

    def _receive(self, event: Event) -> int:
        _, reception = self._open[event.assoc]
        try:
            if self._memory.was_dropped(event.assoc):
                return reception.refuse_as_too_large()
            return reception.take(event.encoded_dataset())
        finally:
            self._memory.release(event.assoc)

    def _take_report(self, event: Event) -> tuple[int, None]:
        rights, _ = self._open[event.assoc]
        settle = partial(commitments.settle, self._store, rights.may_commit_for)
        return commitment.take_report(event, settle)

    def _forget(self, association: Association) -> None:
        self._memory.release(association)
        try:
            if ended := self._open.get(association):
                ended[1].close()
        finally:
            with self._changed:
                self._open.pop(association, None)
                self._changed.notify_all()
        self._on_end()

    def _note_tls_fault(self, address: str, error: Exception) -> None:
        message = f"a connection from {address}: {tls.in_words(error)}"
        is_wrong_port = isinstance(error, WrongPortError)
        refusal = Refusal.WRONG_PORT if is_wrong_port else Refusal.TLS
        self._note_refusal(Caller("", address, "", not is_wrong_port), refusal, message)

    def _note_refusal(self, caller: Caller, refusal: Refusal, message: str) -> None:
        now, cause = time.monotonic(), refusal.name.lower()
        with self._changed:
            recent = {k: at for k, at in self._refused_at.items() if now - at < REPEAT_SECONDS}
            is_new = message not in recent and len(recent) < MAX_REMEMBERED_REFUSALS
            self._refused_at = (recent | {message: now}) if is_new else recent
        log.warning("refused %s", message)
        try:
            with self._store.database.writing() as session:
                count(
                    session,
                    Counted.ASSOCIATIONS_REFUSED,
                    "tls" if refusal == Refusal.WRONG_PORT else cause,
                )
                if is_new:
                    audit.record(session, self._store.key, "refused", cause=cause, **asdict(caller))
        except SQLAlchemyError:
            log.error("the refusal was not recorded, because the database cannot be written to")


def listen(config: Config, pipe: Connection, wake_up: Connection | None = None) -> None:
    """The listener's process. It runs until the parent sends the seconds left for senders."""
    store = Store.open(config.node, sync_each_commit=False)
    catch_up(store)

    def wake_worker() -> None:
        if wake_up and not config.node.quiet_seconds:  # with a quiet period, no study is ready yet
            with suppress(OSError):
                wake_up.send_bytes(b"")

    listener = Listener(config, store, wake_worker)
    gc.freeze()  # so that garbage collection skips the imported modules while senders wait
    listener.start()
    pipe.send(None)
    listener.stop(pipe.recv())
