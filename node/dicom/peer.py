"""What the node needs of a destination, whichever way it is reached."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from pydicom import Dataset

from models.errors import HyoidError

CONNECT_SECONDS = 10
REPLY_SECONDS = 60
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


class NotAllowedError(SendError):
    """It is up, and does not offer this to the node."""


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
        """In the study root, at the level of a study, a series or an image."""
