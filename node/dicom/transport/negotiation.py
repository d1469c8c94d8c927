"""Caches association answers, since a sender asks for each association in the same bytes.

Without the cache, a sender that opens one association a slice costs 2.3 times the CPU.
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

MAX_CACHED_REQUESTS = 16
LONGEST_REQUEST_BYTES = 2**15
"""A longer request is not cached, since even a refused peer can send one."""

_DECODING = threading.Lock()


def decoded_request(pdu: bytes) -> A_ASSOCIATE_RQ:
    """Decodes an A-ASSOCIATE-RQ. The same bytes give the same object."""
    with _DECODING:  # otherwise requests that come together would all miss the cache
        return _decoded_request(pdu)


@lru_cache(MAX_CACHED_REQUESTS)
def _decoded_request(pdu: bytes) -> A_ASSOCIATE_RQ:
    request = A_ASSOCIATE_RQ()
    request.decode(pdu)
    request.to_primitive = partial(_with_lock, cache(request.to_primitive))  # type: ignore[method-assign]
    return request


def _with_lock(decode: Callable[[], A_ASSOCIATE]) -> A_ASSOCIATE:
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
    """The answers that one application entity has given to association requests."""

    def __init__(self) -> None:
        self._made: WeakKeyDictionary[A_ASSOCIATE, dict[Hashable, _Agreement]] = WeakKeyDictionary()
        self._lock = threading.Lock()

    def offer(
        self,
        association: Association,
        terms: Hashable,
        contexts: Callable[[], list[PresentationContext]],
    ) -> None:
        """Offers `contexts` to an admitted peer. Only the request and `terms` may decide them."""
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
