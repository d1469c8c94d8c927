"""Sends to a destination."""

import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydicom.uid import (
    Comprehensive3DSRStorage,
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    SecondaryCaptureImageStorage,
)
from pynetdicom import AE, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from models.errors import HyoidError
from node.dicom import reading
from node.dicom.settings import Destination

RESULT_CLASSES = (Comprehensive3DSRStorage, SecondaryCaptureImageStorage)
STORED = (0x0000, 0xB000, 0xB006, 0xB007)
CONNECT_SECONDS = 10
REPLY_SECONDS = 60


class SendError(HyoidError):
    pass


def check_destination(own_ae_title: str, destination: Destination) -> None:
    with _associate(own_ae_title, destination) as association:
        if Verification not in _accepted(association):
            raise SendError("it does not accept C-ECHO: allow Verification for this node there")
        if association.send_c_echo().get("Status") != 0:
            raise SendError(f"it did not answer C-ECHO: register {own_ae_title} as a node there")
        _require_result_classes(association)


@contextmanager
def storing(own_ae_title: str, destination: Destination) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that returns only when the destination has stored a file."""
    with _associate(own_ae_title, destination) as association:
        _require_result_classes(association)

        def store(dicom_file: bytes) -> None:
            try:
                status = association.send_c_store(reading.parse(dicom_file)).get("Status")
            except RuntimeError as error:
                raise SendError("it closed the connection") from error
            if status is None:
                raise SendError("it did not answer a C-STORE")
            if status not in STORED:
                raise SendError(f"it refused a result with status 0x{status:04X}: see its log")

        yield store


def send_without_delay(event: Event) -> None:
    """Nagle's algorithm would hold back the end of every message."""
    connection = event.assoc.dul.socket
    if connection and connection.socket:
        connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


@contextmanager
def _associate(own_ae_title: str, destination: Destination) -> Iterator[Association]:
    entity = AE(own_ae_title)
    entity.connection_timeout = entity.acse_timeout = CONNECT_SECONDS
    entity.dimse_timeout = entity.network_timeout = REPLY_SECONDS
    for sop_class in (Verification, *RESULT_CLASSES):
        entity.add_requested_context(sop_class, [ExplicitVRLittleEndian, ImplicitVRLittleEndian])
    try:
        association = entity.associate(
            destination.host,
            destination.port,
            ae_title=destination.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, send_without_delay)],
        )
    except OSError as error:
        raise SendError(
            f"{destination.host} cannot be reached ({error}): check its host"
        ) from error
    if association.is_rejected:
        raise SendError(
            f"it refused the association: check its ae_title, and register {own_ae_title} there"
        )
    if not association.is_established:
        raise SendError(
            f"no DICOM service answers at {destination.host}:{destination.port}: "
            "check its host and port, and the firewall"
        )
    try:
        yield association
    finally:
        association.release()


def _accepted(association: Association) -> set[str | None]:
    return {context.abstract_syntax for context in association.accepted_contexts}


def _require_result_classes(association: Association) -> None:
    if refused := [each.name for each in RESULT_CLASSES if each not in _accepted(association)]:
        raise SendError(f"it does not accept {' or '.join(refused)}: enable that there")
