"""Receives the images of a C-MOVE, on its own AE title and port so that none is analysed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pynetdicom import evt
from pynetdicom.events import Event

from models.errors import HyoidError
from node.config.destinations import Destination
from node.config.settings import Config
from node.dicom import contexts, retrieval, tls
from node.dicom.admission import Refusal, is_at
from node.dicom.sender import DimsePeer
from node.dicom.transport.entity import new_entity
from node.dicom.transport.server import start_server

log = logging.getLogger(__name__)


class MoveReceiver:
    """A temporary storage SCP that accepts only the series being fetched from one PACS."""

    def __init__(self, config: Config, pacs: Destination, title: str, port: int) -> None:
        if title in config.called_ae_titles:
            raise HyoidError(
                f"{title} is the node's own AE title, so every fetched study would be analysed. "
                "Choose another with --move-ae-title."
            )
        self._config, self._pacs, self._title, self._port = config, pacs, title, port
        self._download: retrieval.StudyDownload | None = None

    @contextmanager
    def listening(self) -> Iterator[retrieval.Retrieve]:
        """Opens the port, and gives the function that fetches a series through it."""
        entity = new_entity(self._title)
        entity.network_timeout = retrieval.SILENT_SECONDS
        entity.add_supported_context(contexts.VERIFICATION)
        for sop_class in retrieval.CLASSES:
            entity.add_supported_context(sop_class, [*contexts.TRANSFER_SYNTAXES])
        server = start_server(
            entity,
            (self._config.node.host, self._port),
            tls_settings=self._config.tls if self._pacs.tls else None,
            on_tls_fault=lambda address, error: log.warning(
                "refused a connection from %s: %s", address, tls.in_words(error)
            ),
            handlers=[(evt.EVT_REQUESTED, self._admit), (evt.EVT_C_STORE, self._receive)],
            advice="Choose another with --move-port.",
        )
        try:
            yield self._retrieve
        finally:
            server.shutdown()
            entity.shutdown()

    def _retrieve(self, download: retrieval.StudyDownload) -> None:
        address = f"{self._config.node.host}:{self._port}{' (TLS)' if self._pacs.tls else ''}"
        self._download = download
        try:
            peer = DimsePeer(self._config, self._pacs)
            retrieval.by_move(peer, self._title, address, download)
        finally:
            self._download = None

    def _admit(self, event: Event) -> None:
        """A PACS may also send with the AE title and address of one of its [[sources]]."""
        association, pacs = event.assoc, self._pacs
        request, address = association.requestor.primitive, association.requestor.address
        assert request is not None
        calling = request.calling_ae_title.strip()
        hosts = [pacs.host] if calling == pacs.ae_title else []
        for source in self._config.sources:
            if source.ae_title == calling and self._config.pacs_of(calling) is pacs:
                hosts += source.host
        if not is_at(hosts, address):
            refusal, cause = Refusal.UNKNOWN_SENDER, f"it is not {pacs.name}"
        elif request.called_ae_title.strip() != self._title:
            refusal, cause = Refusal.UNKNOWN_TITLE, f"it did not call {self._title}"
        else:
            return
        log.warning("refused %r at %s: %s", calling, address, cause)
        association.acse.send_reject(*refusal.value[1])
        association.kill()

    def _receive(self, event: Event) -> int:
        download = self._download
        return download.take(event.encoded_dataset()) if download else retrieval.NOT_AUTHORISED
