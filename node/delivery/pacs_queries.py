"""Asks a PACS about a study: how large it is, whose it is now, and what came before it.

A query that fails is never taken to mean that the PACS offers no queries.
"""

import hashlib
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from handlers.contract.brief import EarlierImaging, LookUp
from models.errors import HyoidError
from node.config.destinations import Destination
from node.config.settings import Config
from node.dicom import queries
from node.dicom.earlier_studies import earlier_imaging
from node.dicom.peer import (
    CONNECT_SECONDS,
    REPLY_SECONDS,
    NoQueriesError,
    Peer,
    SendError,
    TimedOutError,
    UnreachableError,
)
from node.dicom.sender import DimsePeer
from node.dicom.web import WebPeer
from node.imaging.reading import DicomFile, text
from node.storage import contacts
from node.storage.contacts import Peering
from node.storage.database.schema import ResultSet, Segment
from node.storage.queues import pacs_state
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

PAUSE_SECONDS = 30
"""How long a PACS that has timed out is left alone."""
PATIENCE_SECONDS = 2
"""How long a caller waits for such a PACS, until it has answered again."""
EARLIER_STUDIES_SECONDS = 5
"""How long an analysis waits for the list of a patient's studies."""
TURN_SECONDS = CONNECT_SECONDS + REPLY_SECONDS
PAUSED = "it did not answer in time, and will be tried again shortly: see its log"
NO_PACS = "no destination is named as its PACS"
TURNED_OFF = "it has query = false"

Answer = TypeVar("Answer")
Question = Callable[[Peer, str], Answer]


class RecheckError(HyoidError):
    """The patient's identity could not be rechecked just now, so whatever depends on it waits."""

    def __init__(self, pacs: Destination, cause: HyoidError) -> None:
        is_down = isinstance(cause, UnreachableError)
        code = Code.RECHECK_UNREACHABLE if is_down else Code.RECHECK_FAILED
        self.pacs, self.cause = pacs, cause
        self.reason = Reason(code, pacs=pacs.name, detail=cause)
        super().__init__(str(self.reason))


@dataclass(frozen=True)
class Recheck:
    """What a PACS says about whose study it is."""

    listed: list[Dataset]
    """The patients under whom the PACS has the study's images."""
    difference: str | None = None
    """The field in which they all differ from the patient that Hyoid has."""
    skipped: Reason | None = None
    """Why the PACS cannot be asked, now or later."""


def peer_for(config: Config, destination: Destination) -> Peer:
    """The DICOMweb or DIMSE client for a destination."""
    return (WebPeer if destination.url else DimsePeer)(config, destination)


def senders_of(session: Session, result_set: ResultSet) -> list[str]:
    """The AE titles that sent the set's study under the set's patient."""
    called = select(Segment.calling_ae_title).filter_by(
        study_uid=result_set.study_uid, patient_digest=result_set.patient_digest
    )
    return sorted(set(session.scalars(called)))


class PacsQueries:
    """Queries any PACS, and pauses one that has timed out so that it delays no other work."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store

    def of_senders(self, senders: Iterable[str]) -> list[Destination]:
        """The destinations that are named as the PACS of these senders."""
        return list({a.name: a for s in senders if (a := self._config.pacs_of(s))}.values())

    def short_series(
        self, study_uid: str, senders: Iterable[str], files: Sequence[DicomFile]
    ) -> dict[str, tuple[int, int]]:
        """The CT series of which a sender's PACS has more: how many arrived, and of how many."""
        came = Counter(
            text(each.header, "SeriesInstanceUID")
            for each in files
            if text(each.header, "Modality") == "CT"
        )
        short: dict[str, tuple[int, int]] = {}
        for pacs in self.of_senders(senders):
            sizes = self.series_sizes(pacs, study_uid) or {}
            if sizes.keys() & came.keys():
                self.note_that_it_keeps_studies(pacs)
            short |= {uid: (n, has) for uid, n in came.items() if (has := sizes.get(uid) or 0) > n}
        return short

    def series_sizes(self, pacs: Destination, study_uid: str) -> dict[str, int | None] | None:
        """The number of images in each series. None if the PACS does not say, for any cause."""
        try:
            return self.listed_series(pacs, study_uid)
        except RecheckError as error:
            log.warning("study %s: %s could not be asked: %s", study_uid, pacs.name, error.cause)
            return None

    def listed_series(self, pacs: Destination, study_uid: str) -> dict[str, int | None] | None:
        """None only if the PACS takes no queries. Raises RecheckError if it fails to answer."""
        try:
            return self._ask(pacs, queries.series_sizes, study_uid)
        except NoQueriesError:
            return None
        except HyoidError as error:
            raise RecheckError(pacs, error) from error

    def recheck(self, pacs: Destination, study_uid: str, filing: Dataset) -> Recheck:
        """Compares the study's patient there with `filing`. Raises RecheckError if that fails."""
        try:
            listed = self._ask(pacs, queries.owners, study_uid)
            return Recheck(listed, queries.difference(filing, listed))
        except NoQueriesError as error:
            return Recheck(
                [], skipped=Reason(Code.RECHECK_NO_QUERIES, pacs=pacs.name, detail=error)
            )
        except HyoidError as error:
            raise RecheckError(pacs, error) from error

    def earlier_imaging(self, pacs: Destination | None, header: Dataset) -> EarlierImaging:
        """It has a pause of its own, so that a slow search by patient delays no recheck."""
        if pacs is None or not pacs.query:
            return EarlierImaging()
        store, own = self._store, _address(pacs, "listing studies at ")
        is_paused = pacs_state.known(store, own).ask_again_at
        is_stalled = pacs_state.known(store, _address(pacs)).ask_again_at
        if is_stalled or (is_paused and not pacs_state.take_turn(store, own, TURN_SECONDS)):
            return EarlierImaging(look_up=LookUp.TIMED_OUT)
        answer = _in_the_background(lambda: earlier_imaging(peer_for(self._config, pacs), header))
        if not wait([answer], EARLIER_STUDIES_SECONDS).done:
            pacs_state.pause(store, own, TURN_SECONDS)
            return EarlierImaging(look_up=LookUp.TIMED_OUT)
        pacs_state.resume(store, own)
        try:
            return answer.result()
        except NoQueriesError:
            return EarlierImaging()
        except HyoidError as error:
            study_uid = text(header, "StudyInstanceUID")
            log.warning("study %s: %s listed no earlier studies: %s", study_uid, pacs.name, error)
            return EarlierImaging(look_up=LookUp.FAILED)

    def why_never_asked(self, pacs: Destination) -> str | None:
        """None if the PACS answers queries. It is asked even during a pause, and may raise."""
        try:
            self._ask_now(pacs, queries.owners, "2.25.0")
        except NoQueriesError as error:
            return str(error)
        return None

    def keeps_studies(self, pacs: Destination) -> bool:
        """Whether the PACS has ever listed a study that it sent. Some list nothing to Hyoid."""
        return pacs_state.known(self._store, _address(pacs)).keeps_what_it_sends

    def note_that_it_keeps_studies(self, pacs: Destination) -> None:
        pacs_state.note_answer(self._store, _address(pacs), keeps_what_it_sends=True)

    @contextmanager
    def sending_to(self, pacs: Destination) -> Iterator[None]:
        """Wraps a send. It has its own pause, as a PACS that stalls at storing may still answer."""
        store, address = self._store, _address(pacs, "storing at ")
        has_timed_out = pacs_state.known(store, address).ask_again_at
        if has_timed_out and not pacs_state.take_turn(store, address, 0):
            raise TimedOutError(PAUSED)
        with self._pausing_at_a_timeout(address):
            yield

    def _ask(self, pacs: Destination, question: Question[Answer], study_uid: str) -> Answer:
        """A PACS that has timed out is tried by one caller at a time, who does not wait long."""
        ask, address = partial(self._ask_now, pacs, question, study_uid), _address(pacs)
        if not (pacs.query and pacs_state.known(self._store, address).ask_again_at):
            return ask()
        if pacs_state.take_turn(self._store, address, TURN_SECONDS):
            answer = _in_the_background(ask)
            if wait([answer], PATIENCE_SECONDS).done:
                return answer.result()
        raise TimedOutError(PAUSED)

    def _ask_now(self, pacs: Destination, question: Question[Answer], study_uid: str) -> Answer:
        """Raises NoQueriesError only if the PACS has never answered, or is not to be asked."""
        if not pacs.query:
            raise NoQueriesError(TURNED_OFF)
        try:
            with self._pausing_at_a_timeout(address := _address(pacs)):
                answer = question(peer_for(self._config, pacs), study_uid)
        except NoQueriesError as error:
            if pacs_state.known(self._store, address).answers:
                lost = f"{error}, though it used to: allow queries there again"
                contacts.note_alone(self._store, Peering.QUERYING, pacs.name, lost)
                raise SendError(lost) from error
            contacts.forget(self._store, Peering.QUERYING, pacs.name)  # an outage may be noted
            raise
        except HyoidError as error:
            contacts.note_alone(self._store, Peering.QUERYING, pacs.name, str(error))
            raise
        contacts.note_alone(self._store, Peering.QUERYING, pacs.name)
        pacs_state.note_answer(self._store, address)
        return answer

    @contextmanager
    def _pausing_at_a_timeout(self, address: str) -> Iterator[None]:
        try:
            yield
        except TimedOutError:
            pacs_state.pause(self._store, address, PAUSE_SECONDS)
            raise
        except HyoidError:
            pacs_state.resume(self._store, address)
            raise
        pacs_state.resume(self._store, address)


def _in_the_background(work: Callable[[], Answer]) -> Future[Answer]:
    """Not in an executor, whose threads would keep the node from stopping."""
    future: Future[Answer] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - raised again in the caller that takes the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _address(pacs: Destination, purpose: str = "") -> str:
    where = pacs.url or f"{pacs.ae_title}@{pacs.host}:{pacs.port}"
    return hashlib.sha256(f"{purpose}{where}".encode()).hexdigest()
