"""What the node needs of a destination, whichever way it is reached."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from pydicom import Dataset

from models.errors import HyoidError

CONNECT_SECONDS = 10
REPLY_SECONDS = 60
"""For a whole request, from its first byte to the last of its answer."""
TRANSFER_SECONDS, SILENT_SECONDS = 3600, 600
"""For fetching a whole series, and for each answer in that. An old study may come from tape."""
SLOWEST_BYTES_A_SECOND = 100_000
MOST_MATCHES = 10_000
CLASS_NOT_SUPPORTED = 0x0122
DUPLICATE = 0x0111
"""It has this very instance, from an attempt whose answer was lost."""

Send = Callable[[Dataset], None]
"""Returns only when the destination has stored it."""


class SendError(HyoidError):
    pass


class UnreachableError(SendError):
    """Nothing else would get through either."""


class TimedOutError(UnreachableError):
    """Asking again at once would cost as much time again."""


class NotAllowedError(SendError):
    """It is up, and does not offer this to the node."""


class NoQueriesError(NotAllowedError):
    """It is up, and has said that it has no query service for the node. No failure says that."""


class RefusedError(SendError):
    """The destination has said that it did not store it."""


class ClassRefusedError(RefusedError):
    pass


class TransferError(SendError):
    """It is up, and did not send all that was asked for."""


class TooLargeError(SendError):
    pass


class Peer(Protocol):
    def check(self) -> str:
        """What it accepts, in words. Stores nothing."""

    def storing(self) -> AbstractContextManager[Send]: ...

    def find(self, query: Dataset) -> list[Dataset]:
        """All the matches or an error, at the level of a study, a series or an image."""


def seconds_to_store(size: int) -> float:
    """A large result gets time to cross a slow link."""
    return REPLY_SECONDS + size // SLOWEST_BYTES_A_SECOND


def means_stored(status: int) -> bool:
    """Success, a duplicate, or any of the warnings of PS3.7 Annex C."""
    return status in (0x0000, DUPLICATE, 0x0001, 0x0107, 0x0116) or status >> 12 == 0xB


SUCCESS = 0x0000


OUT_OF_RESOURCES = 0xA700


CANNOT_UNDERSTAND = 0xC000
