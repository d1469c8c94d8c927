"""A sender asks for each association in the same bytes, so the answer is worked out once.

For the 128 contexts that DCMTK proposes, pynetdicom takes as long as ten slices do.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

from pynetdicom.association import Association
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext

MOST_REQUESTS = 16
LONGEST_REQUEST_BYTES = 2**15
"""Of those that are remembered. Anybody may send one."""

_DECODING = threading.Lock()


def decoded_request(pdu: bytes) -> A_ASSOCIATE_RQ:
    with _DECODING:  # or each of many that come at once would be the first
        return _decoded_request(pdu)


@lru_cache(MOST_REQUESTS)
def _decoded_request(pdu: bytes) -> A_ASSOCIATE_RQ:
    request = A_ASSOCIATE_RQ()
    request.decode(pdu)
    request.to_primitive = partial(_in_turn, cache(request.to_primitive))  # type: ignore[method-assign]
    return request


def _in_turn(decode: Callable[[], A_ASSOCIATE]) -> A_ASSOCIATE:
    with _DECODING:
        return decode()


@dataclass(frozen=True)
class _Agreement:
    answer: A_ASSOCIATE
    encoded: bytes
    accepted: dict[int, PresentationContext]
    rejected: list[PresentationContext]
    services: dict[Any, Any]


class NegotiationCache:
    """Of one application entity."""

    def __init__(self) -> None:
        self._made: WeakKeyDictionary[A_ASSOCIATE, dict[Hashable, _Agreement]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def offer(
        self,
        association: Association,
        terms: Hashable,
        contexts: Callable[[], list[PresentationContext]],
    ) -> None:
        """To a peer that is admitted. The request and `terms` alone must decide `contexts`."""
        request, negotiate = association.requestor.primitive, association.acse.negotiate_association
        assert request is not None

        def agree() -> None:
            if known := self._made.get(request, {}).get(terms):
                _repeat(association, known)
                return
            negotiate()
            if association.is_established and (answer := association.acceptor.primitive):
                parts = association._accepted_cx, association._rejected_cx
                made = _Agreement(
                    answer,
                    A_ASSOCIATE_AC(answer).encode(),
                    *parts,
                    association.acceptor._common_ext,
                )
                with self._lock:
                    self._made.setdefault(request, {})[terms] = made

        if terms not in self._made.get(request, {}):
            association.acceptor.supported_contexts = contexts()
        association.acse.negotiate_association = agree  # type: ignore[method-assign]


def _repeat(association: Association, agreement: _Agreement) -> None:
    association.requestor.ae_title = agreement.answer.calling_ae_title
    association._accepted_cx, association._rejected_cx = agreement.accepted, agreement.rejected
    association.acceptor._common_ext = agreement.services
    association.acceptor.primitive = agreement.answer
    association.dul.accept_with(agreement.answer, agreement.encoded)  # type: ignore[attr-defined]
    association.is_established = True
