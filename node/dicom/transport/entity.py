"""Sets up an application entity and each of its associations."""

import time
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from types import SimpleNamespace

from pydicom.uid import UID
from pynetdicom import AE, _handlers, evt, timer
from pynetdicom.events import Event
from pynetdicom.presentation import PresentationContext

from node.dicom.transport.provider import Provider

IMPLEMENTATION_UID = UID("2.25.159278300338173255158098175027026234599")
PDU_BYTES = 2**20

_LOGGERS = {
    evt.EVT_DIMSE_RECV: _handlers.standard_dimse_recv_handler,
    evt.EVT_DIMSE_SENT: _handlers.standard_dimse_sent_handler,
    evt.EVT_PDU_RECV: _handlers.standard_pdu_recv_handler,
    evt.EVT_PDU_SENT: _handlers.standard_pdu_sent_handler,
}
"""These format every message, even though pynetdicom's log is turned off."""

# pynetdicom's timers read the wall clock, so setting that clock would end every open association.
timer.time = SimpleNamespace(time=time.monotonic)  # type: ignore[assignment]


def new_entity(ae_title: str) -> AE:
    entity = AE(ae_title)
    entity.implementation_class_uid = IMPLEMENTATION_UID
    entity.implementation_version_name = _version_name()
    entity.maximum_pdu_size = PDU_BYTES
    return entity


def prepare_socket(event: Event) -> None:
    """Handles EVT_CONN_OPEN: puts Hyoid's provider in place of pynetdicom's."""
    for kind, logger in _LOGGERS.items():
        event.assoc.unbind(kind, logger)
    Provider.take_over(event.assoc)


def shorten_uid(event: Event) -> None:
    """Handles EVT_DIMSE_RECV, so that an overlong UID fails its instance, not the association."""
    command = event.message.command_set
    if len(uid := str(command.get("AffectedSOPInstanceUID", ""))) > 64:
        command.AffectedSOPInstanceUID = uid[:64]


def context_with(sop_class: UID, syntaxes: Sequence[UID]) -> PresentationContext:
    """Like `build_context`, but does not validate the standard's syntaxes again for each class."""
    context = PresentationContext()
    context.abstract_syntax = sop_class
    context.transfer_syntax.extend(syntaxes)
    return context


@cache
def _version_name() -> str:
    return f"HYOID_{version('hyoid')}"[:16]
