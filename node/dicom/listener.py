"""The C-ECHO and C-STORE service. Closed to all but the configured senders."""

import ipaddress
import logging
import socket
import threading

from pydicom.uid import AllTransferSyntaxes, ExplicitVRLittleEndian
from pynetdicom import AE, AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from sqlalchemy.exc import SQLAlchemyError

from models.errors import HyoidError
from node.config import Config
from node.dicom import reading
from node.dicom.sender import send_without_delay
from node.dicom.settings import Source
from node.limits import MAX_FILE_BYTES
from node.storage.inbox import IDLE_SECONDS, Intake
from node.storage.store import Store

log = logging.getLogger(__name__)

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
CALLING_AE_NOT_RECOGNISED = 3
CALLED_AE_NOT_RECOGNISED = 7
MAX_ASSOCIATIONS = 64
STORAGE_CLASSES = {context.abstract_syntax for context in AllStoragePresentationContexts}

# Where a sender offers a choice, it must never be asked to compress with loss.
TRANSFER_SYNTAXES = sorted(
    AllTransferSyntaxes,
    key=lambda syntax: (
        syntax.is_compressed,
        "Lossless" not in syntax.name or "Near" in syntax.name,
        syntax != ExplicitVRLittleEndian,
    ),
)


class Listener:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._intakes: dict[Association, Intake] = {}
        self._lock = threading.Lock()
        self._entity = AE(config.node.ae_title)
        self._entity.maximum_associations = MAX_ASSOCIATIONS
        self._entity.maximum_pdu_size = 2**20
        self._entity.network_timeout = IDLE_SECONDS
        self._entity.add_supported_context(Verification)

    def start(self) -> None:
        node = self._config.node
        try:
            server = self._entity.start_server(
                (node.host, node.port),
                block=False,
                evt_handlers=[
                    (evt.EVT_CONN_OPEN, send_without_delay),
                    (evt.EVT_REQUESTED, self._admit),
                    (evt.EVT_C_STORE, self._receive),
                    (evt.EVT_RELEASED, self._close),
                    (evt.EVT_ABORTED, self._close),
                ],
            )
        except OSError as error:
            raise HyoidError(
                f"Cannot listen on {node.host}:{node.port}: {error.strerror}. "
                "Change node.host or node.port, or stop what is using the port."
            ) from error
        if server and server.socket:  # the default queue of five would drop a burst of senders
            server.socket.listen(MAX_ASSOCIATIONS)

    def stop(self) -> None:
        self._entity.shutdown()

    def _admit(self, event: Event) -> None:
        association = event.assoc
        request = association.requestor.primitive
        assert request is not None
        calling, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
        address = association.requestor.address
        if not any(admits(source, calling, address) for source in self._config.sources):
            log.warning("refused %r at %s: it is not in [[sources]]", calling, address)
            _reject(association, CALLING_AE_NOT_RECOGNISED)
        elif called not in self._config.called_ae_titles:
            log.warning("refused %r at %s: it called %r, not this node", calling, address, called)
            _reject(association, CALLED_AE_NOT_RECOGNISED)
        else:
            # Storage is offered only here, so that an error above leaves nothing open.
            proposed = {c.abstract_syntax for c in request.presentation_context_definition_list}
            association.acceptor.supported_contexts = [
                build_context(Verification),
                *(
                    build_context(str(each), [*TRANSFER_SYNTAXES])
                    for each in proposed & STORAGE_CLASSES
                ),
            ]
            association.acceptor.ae_title = called

    def _receive(self, event: Event) -> int:
        content = event.encoded_dataset()
        sender = event.assoc.requestor.ae_title
        if len(content) > MAX_FILE_BYTES:
            log.warning("refused an instance from %r: it is over 2 GiB", sender)
            return OUT_OF_RESOURCES
        try:
            header = reading.parse(content, stop_before_pixels=True)
            study_uid = reading.uid(header, "StudyInstanceUID")
            sop_instance_uid = reading.uid(header, "SOPInstanceUID")
            reading.uid(header, "SeriesInstanceUID")
        except reading.UnreadableError as error:
            log.warning("refused an instance from %r: %s", sender, error)
            return CANNOT_UNDERSTAND
        if reading.is_own_result(header):
            return SUCCESS
        patient = reading.text(header, "PatientID")
        try:
            self._intake(event.assoc).add(study_uid, sop_instance_uid, patient, content)
        except (OSError, SQLAlchemyError) as error:
            log.error("could not store an instance of study %s: %s", study_uid, error)
            return OUT_OF_RESOURCES
        return SUCCESS

    def _intake(self, association: Association) -> Intake:
        with self._lock:
            if association not in self._intakes:
                titles = association.requestor.ae_title.strip(), association.acceptor.ae_title
                self._intakes[association] = Intake(self._store, *titles)
            return self._intakes[association]

    def _close(self, event: Event) -> None:
        with self._lock:
            intake = self._intakes.pop(event.assoc, None)
        if intake:
            intake.close()


def admits(source: Source, ae_title: str, address: str) -> bool:
    peer = ipaddress.ip_address(address)
    peer = getattr(peer, "ipv4_mapped", None) or peer
    return ae_title == source.ae_title and any(
        peer in ipaddress.ip_network(network) for host in source.host for network in _networks(host)
    )


def _networks(host: str) -> list[str]:
    if "/" in host:
        return [host]
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None)]
    except socket.gaierror:
        log.warning("the source host %s cannot be resolved", host)
        return []


def _reject(association: Association, reason: int) -> None:
    association.acse.send_reject(0x01, 0x01, reason)  # permanently, by the service user
    association.kill()
