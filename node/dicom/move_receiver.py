"""Where a C-MOVE sends. It has a title and port of its own, so the node never sees what comes."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pynetdicom import evt
from pynetdicom.events import Event

from models.errors import HyoidError
from node.config.dicom import Destination
from node.config.settings import Config
from node.dicom import contexts, retrieval, tls, transport
from node.dicom.admission import Refusal, is_at
from node.dicom.sender import DimsePeer

log = logging.getLogger(__name__)


class MoveReceiver:
    def __init__(self, config: Config, archive: Destination, title: str, port: int) -> None:
        if title in config.called_ae_titles:
            raise HyoidError(
                f"{title} is the node's own AE title, so it would analyse all that is fetched. "
                "Give --move-ae-title another."
            )
        self._config, self._archive, self._title, self._port = config, archive, title, port
        self._delivery: retrieval.Delivery | None = None

    @contextmanager
    def listening(self) -> Iterator[retrieval.Retrieve]:
        config, entity = self._config, transport.new_entity(self._title)
        entity.acse_timeout = transport.GREETING_SECONDS
        entity.network_timeout = retrieval.SILENT_SECONDS
        entity.add_supported_context(contexts.VERIFICATION)
        for sop_class in retrieval.CLASSES:
            entity.add_supported_context(sop_class, [*contexts.TRANSFER_SYNTAXES])
        settings = config.tls if self._archive.tls else None
        try:
            server = entity.make_server(
                (config.node.host, self._port),
                server_class=transport.AssociationServer,
                tls=partial(tls.server_context, settings) if settings else None,
                on_tls_fault=lambda at, error: log.warning(
                    "refused a connection from %s: %s", at, tls.in_words(error)
                ),
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, transport.prepare_socket),
                    (evt.EVT_REQUESTED, self._admit),
                    (evt.EVT_C_STORE, self._receive),
                ],
            )
        except OSError as error:
            raise HyoidError(
                f"Cannot listen on {config.node.host}:{self._port}: {error.strerror}. "
                "Give --move-port another."
            ) from error
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield self._retrieve
        finally:
            server.shutdown()
            entity.shutdown()

    def _retrieve(self, delivery: retrieval.Delivery) -> None:
        address = f"{self._config.node.host}:{self._port}{' (TLS)' * bool(self._archive.tls)}"
        self._delivery = delivery
        try:
            peer = DimsePeer(self._config, self._archive)
            retrieval.by_move(peer, self._title, address, delivery)
        finally:
            self._delivery = None

    def _admit(self, event: Event) -> None:
        """An archive may send under another title or address: those of its [[sources]]."""
        association, archive = event.assoc, self._archive
        request, address = association.requestor.primitive, association.requestor.address
        assert request is not None
        calling = request.calling_ae_title.strip()
        hosts = [archive.host] * (calling == archive.ae_title)
        if self._config.pacs_of(calling) is archive:
            hosts += [
                h for each in self._config.sources if each.ae_title == calling for h in each.host
            ]
        if not is_at(hosts, address):
            refusal, cause = Refusal.UNKNOWN_SENDER, f"it is not {archive.name}"
        elif request.called_ae_title.strip() != self._title:
            refusal, cause = Refusal.UNKNOWN_TITLE, f"it did not call {self._title}"
        else:
            return
        log.warning("refused %r at %s: %s", calling, address, cause)
        association.acse.send_reject(*refusal.value[1])
        association.kill()

    def _receive(self, event: Event) -> int:
        delivery = self._delivery
        return delivery.take(event.encoded_dataset()) if delivery else retrieval.NOT_AUTHORISED
