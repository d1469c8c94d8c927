"""Gives the worker its own process, so that a study which kills or hangs it stops no other."""

import logging
import threading
import time
from multiprocessing.connection import Connection

from models.errors import HyoidError
from node.config import Config
from node.pipeline.child import Child, ChildDiedError
from node.storage import jobs
from node.storage.store import Store

log = logging.getLogger(__name__)

MOST_FAILED_STARTS = 5
FINISH_SECONDS = 100
"""What the study in hand is given once the node is told to stop."""


class Supervisor:
    def __init__(self, config: Config, store: Store, stopping: threading.Event) -> None:
        self._config, self._store, self._stopping = config, store, stopping
        self._worker: Child | None = None
        self._failed_starts = 0
        self.is_ready = False

    def work_once(self) -> bool:
        """False when no study is ready."""
        if not (self.is_ready and self._worker and self._worker.is_alive()):
            self._start()
            return True
        study_uid = jobs.claim_settled_study(self._store, self._config.node.quiet_seconds)
        if study_uid is None:
            return False
        self._worker.tell(study_uid)
        most = self._config.limits.analysis_seconds
        try:
            if self._waits_out(self._worker, most, FINISH_SECONDS):
                return True
            kind, cause = "hang", f"its analysis took over {most:g} s (limits.analysis_seconds)"
        except ChildDiedError as how:
            kind, cause = "crash", f"the worker stopped as it analysed this study ({how})"
        self.close()
        if kind == "crash" or not self._stopping.is_set():
            log.error("study %s: %s", study_uid, cause)
            jobs.record_failure(self._store, study_uid, cause, kind)
        return True

    def close(self) -> None:
        self.is_ready = False
        if self._worker:
            self._worker.end()
        self._worker = None

    def _start(self) -> None:
        self.close()
        jobs.release_all(self._store)  # the last one's failure may have found the disk full
        self._worker = Child(_work, self._config, gives_way=True)
        try:
            self.is_ready = self._waits_out(self._worker, float("inf"), 0)
            self._failed_starts = 0
        except ChildDiedError as how:
            self._failed_starts += 1
            log.error("the worker stopped as it loaded the models (%s)", how)
            if self._failed_starts >= MOST_FAILED_STARTS:
                raise HyoidError("The worker cannot load the models; see the log.") from None

    def _waits_out(self, worker: Child, seconds: float, once_stopping: float) -> bool:
        deadline = time.monotonic() + seconds
        while not worker.has_answered(0.2):
            if self._stopping.is_set():
                deadline = min(deadline, time.monotonic() + once_stopping)
            if time.monotonic() >= deadline:
                return False
        return True


def _work(config: Config, pipe: Connection) -> None:
    # Imported here alone: torch takes seconds to load, and much memory.
    from node.pipeline.loading import warm_models
    from node.pipeline.records import RecordReader
    from node.pipeline.worker import Worker
    from node.registry import Registry

    store = Store.open(config.node)
    models = warm_models(Registry(store), store.key)
    models()
    worker = Worker(config, store, models, RecordReader(config.fhir))
    while True:
        pipe.send(None)
        worker.attempt(pipe.recv())
