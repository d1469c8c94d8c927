"""Makes an association's two threads wait for work, where pynetdicom polls every millisecond.

With polling, receiving on 16 associations takes about 20 % more CPU. `shortcut` also builds on it.
"""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from pynetdicom.association import Association
from pynetdicom.dul import DULServiceProvider
from pynetdicom.pdu_primitives import A_ASSOCIATE, P_DATA
from pynetdicom.transport import AssociationSocket

from node.dicom.transport.negotiation import LONGEST_REQUEST_BYTES, decoded_request
from node.dicom.transport.wire import A_ASSOCIATE_RQ, Wire, data_pdu

TICK_SECONDS = 0.25
"""How often an idle association checks its timers."""
WRITE_BYTES = 2**18
ASKED, TRANSFERRING, CLOSING, CLOSED = "Sta3", "Sta6", "Sta13", "Sta1"
"""States of the upper layer, as PS3.8 names them."""


class Provider(DULServiceProvider):
    """The thread that reads and writes the socket."""

    socket: AssociationSocket
    wire: Wire
    shortcut: Callable[[], bool] | None = None
    """If set, it is called first for each PDU, and returns whether it handled that PDU."""
    _acceptance: tuple[A_ASSOCIATE, bytes] | None = None
    _waker: "_Waker"
    _checkpoint: "_Checkpoint"

    @classmethod
    def take_over(cls, association: Association) -> None:
        """Changes the class of the existing thread, which for a requestor is already running."""
        provider = cast(Provider, association.dul)
        assert provider.socket.socket is not None
        provider.wire = Wire(provider.socket.socket, association.network_timeout)
        provider._waker = _Waker()
        provider._checkpoint = association._reactor_checkpoint = _Checkpoint(association)
        provider.socket.recv = provider.wire.take  # type: ignore[method-assign]
        provider._run_loop_delay = 0
        provider.__class__ = cls

    @property
    def is_transferring(self) -> bool:
        return self.state_machine.current_state == TRANSFERRING

    def send_pdu(self, primitive: Any) -> None:
        super().send_pdu(primitive)
        self._waker.wake()

    def accept_with(self, answer: A_ASSOCIATE, encoded: bytes) -> None:
        """Accepts the association with an answer that is already encoded."""
        self._acceptance = answer, encoded
        self.send_pdu(answer)

    def kill_dul(self) -> None:
        super().kill_dul()
        self._waker.close()
        self._checkpoint.notify_if_work()

    def stop_dul(self) -> bool:
        if self.state_machine.current_state == CLOSED:
            self.kill_dul()
        self.join(0.01)
        return not self.is_alive()

    def _process_recv_primitive(self) -> bool:
        """Sends data in a few large writes, however small the PDUs that the peer asks for."""
        waiting, pdus = self.to_provider_queue, bytearray()
        is_asked = self.state_machine.current_state == ASKED and self.event_queue.empty()
        if is_asked and self._acceptance and list(waiting.queue)[:1] == [self._acceptance[0]]:
            waiting.get()
            pdus += self._acceptance[1]
            self.state_machine.transition(TRANSFERRING)
        while self.is_transferring and self.event_queue.empty() and len(pdus) < WRITE_BYTES:
            if waiting.empty() or not isinstance(primitive := waiting.queue[0], P_DATA):
                break
            waiting.get()
            for context_id, value in primitive.presentation_data_value_list:
                pdus += data_pdu(context_id, value)
        if not pdus:
            return super()._process_recv_primitive()
        self.socket.send(bytes(pdus))
        return True

    def _decode_pdu(self, bytestream: bytearray) -> tuple[Any, str]:
        if bytestream[0] == A_ASSOCIATE_RQ and len(bytestream) <= LONGEST_REQUEST_BYTES:
            return decoded_request(bytes(bytestream)), "Evt6"
        return super()._decode_pdu(bytestream)

    def _is_transport_event(self) -> bool:
        self._checkpoint.notify_if_work()
        if self.state_machine.current_state == CLOSING:
            return super()._is_transport_event()
        while self._wait_for_bytes():
            if not (self.shortcut and self.is_transferring and self.shortcut()):
                self._read_pdu_data()
                return True
            self._idle_timer.restart()
        return False

    def _wait_for_bytes(self) -> bool:
        """True when bytes can be read. False when there is other work, and at each tick."""
        if self._kill_thread or self.event_queue.queue or self.to_provider_queue.queue:
            return False
        connection = self.socket.socket if self.socket._is_connected else None
        if connection is not None and connection.fileno() < 0:
            self.event_queue.put("Evt17")
            return False
        if connection is not None and self.wire.has_buffered_bytes():
            return True
        return self._waker.wait_for(connection)


class _Waker:
    """Lets another thread end a wait for a socket."""

    def __init__(self) -> None:
        self._near, self._far = socket.socketpair()
        self._near.setblocking(False)
        self._is_woken = False
        # A closed descriptor can be reused at once, so these locks keep each open while in use.
        self._sending, self._listening = threading.Lock(), threading.Lock()

    def wake(self) -> None:
        with self._sending, suppress(OSError):
            if not self._is_woken:
                self._is_woken = True
                self._far.send(b"!")

    def wait_for(self, connection: socket.socket | None) -> bool:
        """Waits for the connection, a wake-up or a tick. True if the connection can be read."""
        with self._listening:
            if (own := self._near.fileno()) < 0:
                return False
            watched = select.poll()
            watched.register(own, select.POLLIN)
            if connection is not None and (other := connection.fileno()) >= 0:
                watched.register(other, select.POLLIN)
            ready = dict(watched.poll(TICK_SECONDS * 1000))
            if own not in ready:
                return bool(ready)
            with self._sending:
                self._near.recv(1)
                self._is_woken = False
            return False

    def close(self) -> None:
        with self._sending:
            self._far.close()
        with self._listening:
            self._near.close()


class _Checkpoint(threading.Event):
    """Replaces the event that the association's thread passes in each loop, to wait for work."""

    def __init__(self, association: Association) -> None:
        super().__init__()
        self._association = association
        self._changed = threading.Condition()
        self.set()

    def set(self) -> None:
        super().set()
        self.notify_if_work()

    def clear(self) -> None:
        with self._changed:
            super().clear()

    def notify_if_work(self) -> None:
        with self._changed:
            if self._has_work():
                self._changed.notify_all()

    def wait(self, timeout: float | None = None) -> bool:
        with self._changed:
            while not (self._changed.wait_for(self._has_work, TICK_SECONDS) or self.is_set()):
                # The thread that serves an N-EVENT-REPORT clears it, and a release waits for it.
                self._association._is_paused = True
            # Without the lock, a request could go out now and this thread would take its answer.
            self._association._is_paused = False
        return True

    def _has_work(self) -> bool:
        association, provider = self._association, self._association.dul
        has_news = association.dimse.msg_queue.queue or provider.to_user_queue.queue
        return self.is_set() and bool(has_news or provider._kill_thread)
