"""The interface to a destination, over DIMSE or DICOMweb, with its errors and time limits."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from pydicom import Dataset

from models.errors import HyoidError

CONNECT_SECONDS = 10
REPLY_SECONDS = 60
"""The limit for a whole request, from its first byte to the last byte of its answer."""
TRANSFER_SECONDS, SILENT_SECONDS = 3600, 600
"""The limits for fetching a series, and for each answer on the way. A study may come from tape."""
SLOWEST_BYTES_A_SECOND = 100_000
MOST_MATCHES = 10_000
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
CLASS_NOT_SUPPORTED = 0x0122
DUPLICATE = 0x0111
"""The peer already has this instance, from an attempt whose answer was lost."""

Send = Callable[[Dataset], None]
"""Stores one instance, and returns only when the destination has confirmed that."""


class SendError(HyoidError):
    """A request to a peer failed. The message calls the peer "it", so show its name first."""


class UnreachableError(SendError):
    """The peer cannot be reached, so any other request would fail too."""


class TimedOutError(UnreachableError):
    """The peer did not answer in time. An immediate retry would probably wait as long again."""


class NotAllowedError(SendError):
    """The peer is running, but does not offer this service to the node."""


class NoQueriesError(NotAllowedError):
    """The peer said that it has no query service for the node. A failed query never means this."""


class RefusedError(SendError):
    """The peer said that it did not store the instance."""


class ClassRefusedError(RefusedError):
    """The peer does not accept the instance's SOP class."""


class TransferError(SendError):
    """The peer is running, but did not send everything that was asked for."""


class OversizedStudyError(SendError):
    """The peer's answer is over a size limit."""


class Peer(Protocol):
    """A PACS or other destination that the node stores results in and queries."""

    def check(self) -> str:
        """Tests the connection without storing anything, and describes what the peer accepts."""

    def storing(self) -> AbstractContextManager[Send]: ...

    def find(self, query: Dataset) -> list[Dataset]:
        """Queries at study, series or image level. It gives all the matches, or raises an error."""


def seconds_to_store(size: int) -> float:
    """The time limit for storing this many bytes, which allows for a slow link."""
    return REPLY_SECONDS + size // SLOWEST_BYTES_A_SECOND


def means_stored(status: int) -> bool:
    """Whether a C-STORE status is success, a duplicate, or a warning of PS3.7 Annex C."""
    return status in (SUCCESS, DUPLICATE, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB
