"""Serves a usual C-STORE in the thread that reads it, and leaves all else to pynetdicom.

Without it, receiving a CT takes about 1.9 times the CPU.
"""

import io
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

from pydicom.uid import UID
from pynetdicom.association import Association
from pynetdicom.pdu_primitives import P_DATA
from pynetdicom.service_class import StorageServiceClass

from node.base.logs import without_message
from node.dicom.transport.commands import LONGEST_BYTES, StoreRequest
from node.dicom.transport.memory_budget import MemoryBudget
from node.dicom.transport.provider import Provider
from node.dicom.transport.wire import (
    LONGEST_PDU_BYTES,
    P_DATA_TF,
    PDU_HEADER,
    VALUE_HEADER,
    data_pdu,
)

log = logging.getLogger(__name__)

DATA, LAST_DATA, WHOLE_COMMAND = 0, 2, 3
"""Values of the message control header, which is the first byte of each value in a PDU."""
HANDLER_FAILED = 0xC211
"""The status that pynetdicom gives when a handler raises an error."""


@dataclass(frozen=True)
class _Arriving:
    context_id: int
    command: bytes
    request: StoreRequest
    file: io.BytesIO
    data_start: int


class StoreShortcut:
    """Reads one association's C-STORE requests directly from its socket.

    At the first PDU that is unexpected or over the memory budget, it hands the message so far to
    pynetdicom. So pynetdicom still makes every refusal and abort.
    """

    def __init__(
        self,
        association: Association,
        budget: MemoryBudget,
        take: Callable[[bytes], int],
    ) -> None:
        """`take` stores each DICOM file of a storage class, and gives its status."""
        self._association = association
        self._budget, self._take = budget, take
        self._provider = cast(Provider, association.dul)
        self._arriving: _Arriving | None = None

    def open(self) -> None:
        """Call this after `prepare_socket`, once the peer has asked for the association."""
        longest = self._association.requestor.maximum_length  # 0 for no limit
        if longest is not None and not 0 < longest < LONGEST_BYTES:  # so an answer is one PDU
            self._provider.shortcut = self._took_next_pdu

    def _took_next_pdu(self) -> bool:
        unread = self._provider.wire.unread
        try:
            end = self._end_of_data_pdu()
        except OSError:
            self._arriving = None
            self._provider.event_queue.put("Evt17")  # the connection is closed
            return True
        with memoryview(unread) as pdu:
            kind = self._gather(pdu, end) if end else None
        if kind is None:
            self._hand_over()
            return False
        del unread[:end]
        if kind == LAST_DATA and not self._association.is_aborted:
            self._serve()
        return True

    def _end_of_data_pdu(self) -> int:
        """Buffers the next PDU and gives its length. 0 if it is not data, too long or cut short."""
        wire = self._provider.wire
        if not wire.fill(PDU_HEADER.size):
            return 0
        kind, length = PDU_HEADER.unpack_from(wire.unread)
        end: int = PDU_HEADER.size + length
        return end if kind == P_DATA_TF and length <= LONGEST_PDU_BYTES and wire.fill(end) else 0

    def _gather(self, pdu: memoryview, end: int) -> int | None:
        """Takes the PDU's values and gives the last one's kind. None if it took nothing."""
        arriving, values = self._arriving, _values_in(pdu, end)
        if arriving is None and values and values[0][1][0] == WHOLE_COMMAND:
            context_id, command = values.pop(0)
            arriving = self._begun(context_id, bytes(command))
            if arriving and not values:
                self._arriving = arriving
                return WHOLE_COMMAND
        if arriving is None or len(values) != 1:
            return None
        _, value = values[0]
        size = len(arriving.command) + arriving.file.tell() - arriving.data_start
        if value[0] not in (DATA, LAST_DATA) or not self._budget.allows(self._association, size):
            return None
        self._arriving = arriving
        arriving.file.write(value[1:])
        return value[0]

    def _begun(self, context_id: int, command: bytes) -> _Arriving | None:
        association, request = self._association, StoreRequest.read(command[1:])
        is_busy = association.dimse.message is not None or association.dimse.msg_queue.queue
        context = association._accepted_cx.get(context_id)
        if is_busy or request is None or context is None:
            return None
        sop_class = request.sop_class.decode()
        service = association.acceptor._common_ext.get(cast(UID, sop_class))
        is_storage = service and service.service_class_uid == StorageServiceClass.uid
        if sop_class != context.abstract_syntax or not is_storage:
            return None
        file = io.BytesIO()
        data_start = file.write(request.file_start(context.transfer_syntax[0]))
        return _Arriving(context_id, command, request, file, data_start)

    def _hand_over(self) -> None:
        arriving, self._arriving = self._arriving, None
        if arriving:
            dimse, command = self._association.dimse, P_DATA()
            command.presentation_data_value_list.append((arriving.context_id, arriving.command))
            dimse.receive_primitive(command)
            assert dimse.message is not None
            dimse.message.data_set = _without_start(arriving.file, arriving.data_start)

    def _serve(self) -> None:
        arriving, self._arriving = self._arriving, None
        assert arriving is not None
        self._provider._idle_timer.restart()
        self._provider._idle_timer.stop()  # a slow disk must not count as an idle sender
        try:
            status = self._take(arriving.file.getvalue())
        except Exception as error:  # noqa: BLE001 - only this instance must fail
            log.error("an instance was not stored: %s", without_message(error))
            status = HANDLER_FAILED
        finally:
            self._budget.release(self._association)
        answer = bytes([WHOLE_COMMAND]) + arriving.request.answer(status)
        self._provider.socket.send(data_pdu(arriving.context_id, answer))


def _without_start(file: io.BytesIO, count: int) -> io.BytesIO:
    """Removes the first `count` bytes in place, as there may be no memory for a copy."""
    with file.getbuffer() as content:
        content[: len(content) - count] = content[count:]
    file.truncate(file.seek(-count, io.SEEK_END))
    return file


def _values_in(pdu: memoryview, end: int) -> list[tuple[int, memoryview]]:
    """The PDU's one or two values, each with its context ID. Empty if it has any other form."""
    values: list[tuple[int, memoryview]] = []  # some senders put data in the command's PDU
    at = PDU_HEADER.size
    while at + VALUE_HEADER.size < end and len(values) < 2:
        length, context_id = VALUE_HEADER.unpack_from(pdu, at)
        if length < 2:
            return []
        start, at = at + VALUE_HEADER.size, at + VALUE_HEADER.size + length - 1
        values.append((context_id, pdu[start:at]))
    return values if at == end else []
