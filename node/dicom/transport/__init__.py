"""All that Hyoid changes in pynetdicom, so that it is quick and no peer can exhaust the node.

Each change but that of its timers' clock is to one association. They reach into its internals,
so its version is pinned, and tests/node/dicom/test_transport.py fails when those change.
"""

from node.dicom.transport.allowance import MemoryBudget
from node.dicom.transport.cutoff import Cutoff
from node.dicom.transport.entity import (
    context_with,
    new_entity,
    prepare_socket,
    shorten_uid,
)
from node.dicom.transport.negotiation import Agreements
from node.dicom.transport.server import GREETING_SECONDS, AssociationServer
from node.dicom.transport.shortcut import Shortcut

__all__ = [
    "GREETING_SECONDS",
    "Agreements",
    "AssociationServer",
    "Cutoff",
    "MemoryBudget",
    "Shortcut",
    "context_with",
    "new_entity",
    "prepare_socket",
    "shorten_uid",
]
