"""Asks archives about a study: how large it is, and whose it is now.

A question that fails is never taken for a PACS that offers no queries.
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

from models.errors import HyoidError
from node.config.dicom import Destination
from node.config.settings import Config
from node.dicom import queries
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
from node.storage.database.schema import ResultSet, Segment
from node.storage.queues import pacs_state
from node.storage.store import Store

log = logging.getLogger(__name__)

PAUSE_SECONDS = 30
"""For which a PACS that has timed out is left alone."""
PATIENCE_SECONDS = 2
"""For which anyone waits for it, until it has answered again."""
TURN_SECONDS = CONNECT_SECONDS + REPLY_SECONDS
PAUSED = "it did not answer in time, and will be tried again shortly: see its log"
NO_PACS = "no destination is named as its archive"
TURNED_OFF = "it has query = false"

Answer = TypeVar("Answer")
Question = Callable[[Peer, str], Answer]


class RecheckError(HyoidError):
    """The patient's identity could not be rechecked just now, so whatever depends on it waits."""

    def __init__(self, archive: Destination, cause: HyoidError) -> None:
        is_down = isinstance(cause, UnreachableError)
        otherwise = "" if is_down else " (or set query = false for it, to go without)"
        waits = f"the patient's identity cannot be rechecked with {archive.name} yet"
        super().__init__(f"{waits}, as {cause}{otherwise}")
        self.archive, self.cause = archive, cause
        self.cause_first = f"{cause}{otherwise}; {waits}"
        """For where the PACS has just been named."""


@dataclass(frozen=True)
class Recheck:
    listed: list[Dataset]
    """The patients under whom the PACS has the study's images."""
    difference: str | None = None
    """What sets them all apart from ours."""
    skipped: str = ""
    """Why it cannot be asked, now or later."""


def peer_for(config: Config, destination: Destination) -> Peer:
    return (WebPeer if destination.url else DimsePeer)(config, destination)


def not_rechecked(with_whom: str, why: str) -> str:
    return f"the patient's identity was not rechecked with {with_whom}, as {why}"


def contradiction(archive: Destination, found: Recheck) -> str:
    return f"{archive.name} has this study under a patient of another {found.difference}"


def senders_of(session: Session, result_set: ResultSet) -> list[str]:
    """The AE titles that sent its study under its patient."""
    called = select(Segment.calling_ae_title).filter_by(
        study_uid=result_set.study_uid, patient_digest=result_set.patient_digest
    )
    return sorted(set(session.scalars(called)))


class PacsQueries:
    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store

    def of_senders(self, senders: Iterable[str]) -> list[Destination]:
        return list({a.name: a for s in senders if (a := self._config.pacs_of(s))}.values())

    def short_series(
        self, study_uid: str, senders: Iterable[str], files: Sequence[DicomFile]
    ) -> dict[str, tuple[int, int]]:
        """The CT series of which a sender's archive has more: how many came, and of how many."""
        came = Counter(
            text(each.header, "SeriesInstanceUID")
            for each in files
            if text(each.header, "Modality") == "CT"
        )
        short: dict[str, tuple[int, int]] = {}
        for archive in self.of_senders(senders):
            sizes = self.series_sizes(archive, study_uid) or {}
            if sizes.keys() & came.keys():
                self.note_that_it_keeps_studies(archive)
            short |= {uid: (n, has) for uid, n in came.items() if (has := sizes.get(uid) or 0) > n}
        return short

    def series_sizes(self, archive: Destination, study_uid: str) -> dict[str, int | None] | None:
        """None if it does not say. Nothing waits for this."""
        try:
            return self._ask(archive, queries.series_sizes, study_uid)
        except NoQueriesError:
            return None
        except HyoidError as error:
            log.warning("study %s: %s could not be asked: %s", study_uid, archive.name, error)
            return None

    def recheck(self, archive: Destination, study_uid: str, filing: Dataset) -> Recheck:
        """Whose study it is there now, against `filing`. Raises RecheckError if it does not say."""
        try:
            listed = self._ask(archive, queries.owners, study_uid)
            return Recheck(listed, queries.difference(filing, listed))
        except NoQueriesError as error:
            return Recheck([], skipped=str(error))
        except HyoidError as error:
            raise RecheckError(archive, error) from error

    def why_never_asked(self, archive: Destination) -> str | None:
        """None if it answers queries. It is asked even during a pause, and a failure is raised."""
        try:
            self._ask_now(archive, queries.owners, "2.25.0")
        except NoQueriesError as error:
            return str(error)
        return None

    def keeps_studies(self, archive: Destination) -> bool:
        """Only then does it mean something that it lists none. Some list nothing to strangers."""
        return pacs_state.known(self._store, _address(archive)).keeps_what_it_sends

    def note_that_it_keeps_studies(self, archive: Destination) -> None:
        pacs_state.note_answer(self._store, _address(archive), keeps_what_it_sends=True)

    @contextmanager
    def sending_to(self, archive: Destination) -> Iterator[None]:
        """It has a pause of its own, since a PACS that stalls at storing may answer queries."""
        store, address = self._store, _address(archive, "storing at ")
        if pacs_state.known(store, address).ask_again_at and not pacs_state.take_turn(
            store, address, 0
        ):
            raise TimedOutError(PAUSED)
        with self._pausing_at_a_timeout(address):
            yield

    def _ask(self, archive: Destination, question: Question[Answer], study_uid: str) -> Answer:
        """One that has timed out is tried by one caller at a time, who does not wait long."""
        ask, address = partial(self._ask_now, archive, question, study_uid), _address(archive)
        if not (archive.query and pacs_state.known(self._store, address).ask_again_at):
            return ask()
        if pacs_state.take_turn(self._store, address, TURN_SECONDS):
            answer = _in_the_background(ask)
            if wait([answer], PATIENCE_SECONDS).done:
                return answer.result()
        raise TimedOutError(PAUSED)

    def _ask_now(self, archive: Destination, question: Question[Answer], study_uid: str) -> Answer:
        """Raises NoQueriesError only for one that has never answered, or is not to be asked."""
        if not archive.query:
            raise NoQueriesError(TURNED_OFF)
        try:
            with self._pausing_at_a_timeout(address := _address(archive)):
                answer = question(peer_for(self._config, archive), study_uid)
        except NoQueriesError as error:
            if pacs_state.known(self._store, address).answers:
                raise SendError(f"{error}, though it used to: allow queries there again") from error
            raise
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
        except Exception as error:  # noqa: BLE001 - raised again in whoever takes the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _address(archive: Destination, purpose: str = "") -> str:
    where = archive.url or f"{archive.ae_title}@{archive.host}:{archive.port}"
    return hashlib.sha256(f"{purpose}{where}".encode()).hexdigest()
