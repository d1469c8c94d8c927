"""The node's ports: C-ECHO, C-STORE and commitment reports, from configured peers alone."""

import gc
import logging
import ssl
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

from models.errors import HyoidError
from node.config.settings import Config
from node.dicom import commitment, contexts, tls, transport
from node.dicom.admission import Caller, Refusal, Rights, rights_of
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
MOST_REMEMBERED = 1000


class Listener:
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
        self._allowance = transport.MemoryBudget(config.limits.instance_megabytes << 20)
        self._agreements = transport.Agreements()
        self._commits = GroupCommit(store.database)
        self._servers: list[transport.AssociationServer] = []
        self._entity = transport.new_entity(config.node.ae_title)
        self._entity.maximum_associations = 2**16  # it would count strangers, so `_admit` counts
        self._entity.acse_timeout = transport.GREETING_SECONDS
        self._entity.network_timeout = config.limits.idle_seconds
        self._entity.add_supported_context(contexts.VERIFICATION)

    def start(self) -> None:
        secure = partial(tls.server_context, self._config.tls) if self._config.tls else None
        if secure:
            secure()  # a bad file is to stop the start, and not each sender
        for port, has_tls in self._config.ports.items():
            self._servers.append(server := self._server(port, secure if has_tls else None))
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()

    def stop(self, patience_seconds: float = 0) -> None:
        """Shuts the ports, lets senders finish for so long, and then cuts them off."""
        while self._servers:
            self._servers.pop().shutdown()
        with self._changed:
            self._changed.wait_for(lambda: not self._open, patience_seconds)
        self._entity.shutdown()

    def _server(
        self, port: int, secure: Callable[[], ssl.SSLContext] | None
    ) -> transport.AssociationServer:
        host, key = self._config.node.host, "tls.port" if secure else "node.port"
        try:
            server = self._entity.make_server(
                (host, port),
                server_class=transport.AssociationServer,
                tls=secure,
                on_tls_fault=self._note_tls_fault,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, transport.prepare_socket),
                    (evt.EVT_REQUESTED, self._admit, [secure is not None]),
                    (evt.EVT_SOP_COMMON, contexts.as_storage),
                    (evt.EVT_PDU_RECV, self._allowance.watch),
                    (evt.EVT_DIMSE_RECV, transport.shorten_uid),
                    (evt.EVT_C_STORE, self._receive),
                    (evt.EVT_N_EVENT_REPORT, self._take_report),
                    (evt.EVT_RELEASED, self._close),
                    (evt.EVT_ABORTED, self._close),
                ],
            )
        except OSError as error:
            raise HyoidError(
                f"Cannot listen on {host}:{port}: {error.strerror}. "
                f"Change node.host or {key}, or stop what is using the port."
            ) from error
        assert isinstance(server, transport.AssociationServer)
        return server

    def _admit(self, event: Event, has_tls: bool) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert request is not None
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        caller = Caller(calling, association.requestor.address, called, has_tls)
        rights = rights_of(caller, self._config)
        for ended in [each for each in list(self._open) if not each.is_alive()]:
            self._forget(ended)  # pynetdicom tells of no end where its own thread failed
        with self._changed:
            if isinstance(rights, Rights) and len(self._open) < self._config.limits.associations:
                reception = Reception(self._store, self._commits, self._config.limits, caller)
                self._open[association] = rights, reception
                # Storage is offered only here, so that an error above leaves nothing open.
                offered = partial(contexts.contexts_for, event, rights)
                self._agreements.offer(association, rights, offered)
                association.acceptor.ae_title = called
                if rights.may_store:
                    transport.Shortcut(association, self._allowance, reception.take).open()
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
            if self._allowance.was_dropped(event.assoc):
                return reception.refuse_as_too_large()
            return reception.take(event.encoded_dataset())
        finally:
            self._allowance.release(event.assoc)

    def _take_report(self, event: Event) -> tuple[int, None]:
        rights, _ = self._open[event.assoc]
        settle = partial(commitments.settle, self._store, rights.may_commit_for)
        return commitment.take_report(event, settle)

    def _close(self, event: Event) -> None:
        self._forget(event.assoc)

    def _forget(self, association: Association) -> None:
        self._allowance.release(association)
        try:
            if ended := self._open.get(association):
                ended[1].close()
        finally:
            with self._changed:
                self._open.pop(association, None)
                self._changed.notify_all()
        self._on_end()

    def _note_tls_fault(self, address: str, error: Exception) -> None:
        told = f"a connection from {address}: {tls.in_words(error)}"
        self._note_refusal(Caller("", address, "", True), Refusal.TLS, told)

    def _note_refusal(self, caller: Caller, refusal: Refusal, told: str) -> None:
        now, cause = time.monotonic(), refusal.name.lower()
        with self._changed:
            recent = {k: at for k, at in self._refused_at.items() if now - at < REPEAT_SECONDS}
            is_news = told not in recent and len(recent) < MOST_REMEMBERED
            self._refused_at = (recent | {told: now}) if is_news else recent
        log.warning("refused %s", told)
        try:
            with self._store.database.writing() as session:
                count(session, Counted.ASSOCIATIONS_REFUSED, cause)
                if is_news:
                    audit.record(session, self._store.key, "refused", cause=cause, **asdict(caller))
        except SQLAlchemyError:
            log.error("the ledger cannot be written to")


def listen(config: Config, pipe: Connection, bell: Connection | None = None) -> None:
    """Until it is told how many seconds senders have in which to finish."""
    store = Store.open(config.node, sync_each_commit=False)
    catch_up(store)

    def ring() -> None:
        if bell and not config.node.quiet_seconds:  # or no study is ready as its sender leaves
            with suppress(OSError):
                bell.send_bytes(b"")

    listener = Listener(config, store, ring)
    gc.freeze()  # or Python walks through all that was imported, while senders wait
    listener.start()
    pipe.send(None)
    listener.stop(pipe.recv())
