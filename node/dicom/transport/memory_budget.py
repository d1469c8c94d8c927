"""Limits the memory that instances take while they arrive."""

import threading

from pynetdicom.association import Association
from pynetdicom.events import Event

IN_FLIGHT_BYTES = 2**31
"""The limit for all the instances that are arriving at one time."""


class MemoryBudget:
    """Discards the data of an instance that is too large, while that data is still arriving."""

    def __init__(self, instance_bytes: int) -> None:
        self._instance_bytes = instance_bytes
        self._arrived: dict[Association, int] = {}
        self._dropped: set[Association] = set()
        self._lock = threading.Lock()

    def watch(self, event: Event) -> None:
        """Handles EVT_PDU_RECV."""
        association, message = event.assoc, event.assoc.dimse.message
        if message is None or (data := message.data_set) is None:
            return
        if not self.allows(association, data.tell() + message.encoded_command_set.tell()):
            data.seek(0)
            data.truncate()

    def allows(self, association: Association, size: int) -> bool:
        """Whether an instance may grow to `size`. After one refusal it refuses until `release`."""
        with self._lock:
            self._arrived[association] = size
            if size > self._instance_bytes or sum(self._arrived.values()) > IN_FLIGHT_BYTES:
                self._dropped.add(association)
            if association in self._dropped:
                self._arrived[association] = 0
            return association not in self._dropped

    def was_dropped(self, association: Association) -> bool:
        return association in self._dropped

    def release(self, association: Association) -> None:
        with self._lock:
            self._arrived.pop(association, None)
            self._dropped.discard(association)
