"""Brings past studies into the node, a few at a time, and waits until each is assessed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field

from models.errors import HyoidError
from node.admin.heartbeat import is_beating
from node.base.progress import progress, say
from node.cohort.pacs import CohortPacs, contours_among
from node.config.destinations import FETCHED, Destination
from node.config.settings import Config
from node.dicom.admission import Caller
from node.dicom.peer import (
    CANNOT_UNDERSTAND,
    SUCCESS,
    NotAllowedError,
    SendError,
    UnreachableError,
)
from node.dicom.retrieval import Retrieve
from node.fetching.selection import PastStudy
from node.ingest.group_commit import GroupCommit
from node.ingest.reception import Reception
from node.storage import spool_index, study_commands
from node.storage.queues import fetches, jobs
from node.storage.store import BusyError, Lock, Store

MOST_QUEUED = 3
"""The PACS is not asked for more than the node can assess, and the disk does not fill with them."""
POLL_SECONDS = 0.2
NO_VOLUME = "it has no CT volume"
NODE_STOPPED = (
    "No node is running, or another command is using its data folder. Run this command again."
)

Work = Callable[[Sequence[str]], None]
"""Moves these unfinished studies on, or waits a moment for the node to do so."""


@dataclass
class Lookback:
    """One run of `hyoid fetch`. The database knows what is fetched, so a second run resumes."""

    config: Config
    store: Store
    destination: Destination
    pacs: CohortPacs
    before_study: Callable[[], None]
    indication: str | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why a study has nothing to assess, by its UID."""
    failed: dict[str, str] = field(default_factory=dict)
    """Why a study could not be fetched, by its UID."""

    def run(self, studies: Sequence[PastStudy], retrieve: Retrieve) -> None:
        uids = [each.uid for each in studies]
        held = fetches.held_among(self.store, uids)
        unfinished = fetches.unfinished_among(self.store, held)
        with self._working() as work, progress("Fetching and assessing", len(uids), True) as done:
            for number, uid in enumerate([*(each for each in uids if each not in held), None]):
                while len(unfinished) >= (MOST_QUEUED if uid else 1):
                    work(unfinished)
                    unfinished = fetches.unfinished_among(self.store, unfinished)
                    done(len(held) + number - len(unfinished))
                if uid and self._fetch(uid, retrieve):
                    unfinished.append(uid)
            done(len(uids))

    def _fetch(self, uid: str, retrieve: Retrieve) -> bool:
        """A fault of the PACS as a whole ends the run. A fault of one study does not."""
        self.before_study()
        try:
            listed = self.pacs.listed_series(uid)
            if not (volumes := self.pacs.volumes_among(uid, listed)):
                self.left_out[uid] = NO_VOLUME
                return False
            patient_digest = self._store(uid, volumes | contours_among(listed), retrieve)
        except (UnreachableError, NotAllowedError):
            raise
        except SendError as error:
            self.failed[uid] = str(error)
            return False
        if patient_digest is None:
            self.left_out[uid] = NO_VOLUME
            return False
        with self.store.database.writing() as session:
            if self.indication:
                study_commands.keep_indication(
                    session, uid, patient_digest, self.indication, is_for_a_fetch=True
                )
            fetches.complete(session, uid)
        return True

    def _store(self, uid: str, series: dict[str, int | None], retrieve: Retrieve) -> str | None:
        """Holds one series in memory at a time. Gives the digest of the images' patient."""
        store, destination = self.store, self.destination
        fetches.begin(store, uid)
        caller = Caller(destination.as_a_fetch, destination.address, FETCHED, bool(destination.tls))
        reception = Reception(store, GroupCommit(store.database), self.config.limits, caller)
        with closing(reception):
            for series_uid, size in series.items():
                for file in self.pacs.fetch(retrieve, uid, {series_uid: size}):
                    if reception.take(file.read()) not in (SUCCESS, CANNOT_UNDERSTAND):
                        if store.free_bytes() < 2 * self.config.limits.free_megabytes << 20:
                            raise HyoidError("The disk is full. Make room, and run this again.")
                        raise SendError("the node refused an image, for the cause given above")
        return fetches.newest_patient(store, uid)

    @contextmanager
    def _working(self) -> Iterator[Work]:
        with ExitStack() as stack:
            if not self._is_alone(stack):
                yield self._wait_for_the_node
                return
            say("The node is not running, so this command assesses the studies itself.")
            jobs.release_all(self.store)
            spool_index.catch_up(self.store)
            yield self._own_worker()

    def _is_alone(self, stack: ExitStack) -> bool:
        """The lock tells at once that a node was killed, which its heartbeat does not."""
        if not self.store.shared:
            with suppress(BusyError):
                stack.enter_context(self.store.alone(Lock.SERVE))
                return True
        return False

    def _wait_for_the_node(self, _: Sequence[str]) -> None:
        if not is_beating(self.store.folder):
            raise HyoidError(NODE_STOPPED)
        time.sleep(POLL_SECONDS)

    def _own_worker(self) -> Work:
        """It takes only fetched studies, and runs no delivery to a clinical destination."""
        from node.analysis.chart_reader import ChartReader
        from node.analysis.loading import warm_models
        from node.delivery.worker import DeliveryWorker
        from node.jobs.ehr_polling import look_once
        from node.jobs.worker import Worker
        from node.registry.installed import Registry

        config, store = self.config, self.store
        read_chart = ChartReader(config.fhir)
        worker = Worker(config, store, warm_models(Registry(store), store.key), read_chart)
        senders = [DeliveryWorker(config, store, e) for e in config.destinations if e.research]

        def work(unfinished: Sequence[str]) -> None:
            claims = (jobs.claim_settled_study(store, 0, only=each) for each in unfinished)
            if uid := next(filter(None, claims), None):
                worker.attempt(uid, give_way=lambda _: None)
            elif not (look_once(store, read_chart) or jobs.queue_postponed(store)):
                time.sleep(POLL_SECONDS)
            for each in senders:
                while each.deliver_once():
                    pass

        return work
