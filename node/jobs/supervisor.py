"""Runs the worker in its own process, so that a study that kills or hangs it stops no other."""

import gc
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from models.errors import HyoidError
from node.base.processes import ManagedProcess, ProcessDiedError
from node.base.start_up import loading_for_good
from node.config.settings import Config
from node.storage import clock
from node.storage.database.failures import NoDatabaseError
from node.storage.queues import jobs
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

MOST_FAILED_STARTS = 5
RENEWALS = 5
"""How often a lease is renewed within the time that it lasts."""
REST_SECONDS, LONGEST_REST_SECONDS = 30, 600
FINISH_SECONDS = 100
"""How long a running analysis may go on once the node is told to stop."""
GO_ON = None


class Paused(NamedTuple):
    """The worker sends this between its steps. It is then given other studies, or `GO_ON`."""

    most_bytes: int | None


class Supervisor:
    """Claims studies for a worker process, and replaces that process when it fails."""

    def __init__(
        self, config: Config, store: Store, stopping: threading.Event, gpu: int | None = None
    ) -> None:
        self._config, self._store, self._stopping, self._gpu = config, store, stopping, gpu
        self._worker: ManagedProcess | None = None
        self._failed_starts = 0
        self._failed_studies: set[str] = set()
        """The studies that have failed since the last success."""
        self._must_restart = False
        """A study failed while another was paused."""
        self._stop_by = math.inf
        self.is_ready = False

    def work_once(self, only: str | None = None) -> bool:
        """Has the next study analysed, or `only` that one. Returns False if there is none."""
        if self.start_if_need_be():
            return True
        node = self._config.node
        lease = jobs.Lease(node.lease_seconds)
        study_uid = jobs.claim_settled_study(self._store, node.quiet_seconds, lease, only)
        if study_uid is None:
            return False
        self._must_restart = False
        if self._has_analysed(study_uid, lease):
            self._failed_studies.clear()
            if self._must_restart:
                self.close()
        else:
            self.close()  # after some errors, CUDA fails whatever this process asks of it
            self._failed_studies.add(study_uid)
            self._leave_work_to_others()
        return True

    def _has_analysed(self, study_uid: str, lease: jobs.Lease) -> bool:
        worker, most = self._worker, self._config.limits.analysis_seconds
        assert worker is not None
        log.info("study %s is being analysed", study_uid)
        worker.tell((study_uid, lease.token))
        deadline = time.monotonic() + most
        try:
            with self._renewing(study_uid, lease):
                while self._answers_by(worker, deadline, FINISH_SECONDS):
                    if not isinstance(worker.last_answer, Paused):
                        return bool(worker.last_answer)
                    paused_at = time.monotonic()
                    self._use_the_pause(worker.last_answer.most_bytes)
                    if self._worker is None:
                        jobs.give_back(self._store, study_uid, lease.token)
                        return False
                    deadline += time.monotonic() - paused_at
                    worker.tell(GO_ON)
            reason = Reason(Code.ANALYSIS_TIMED_OUT, seconds=f"{most:g}")
        except ProcessDiedError as how:
            reason = Reason(Code.WORKER_CRASHED, detail=how)
        self.close()
        if reason.code == Code.WORKER_CRASHED or not self._stopping.is_set():
            log.error("study %s: %s", study_uid, reason)
            jobs.record_failure(self._store, study_uid, reason, lease.token)
        return False

    def _use_the_pause(self, most_bytes: int | None) -> None:
        """Has the waiting studies analysed, without their slow models."""
        node = self._config.node
        with suppress(SQLAlchemyError):  # an outage must not lose the paused work
            while self._worker and not self._stopping.is_set():
                lease = jobs.Lease(node.lease_seconds)
                study_uid = jobs.claim_in_a_pause(
                    self._store, node.quiet_seconds, lease, most_bytes
                )
                if study_uid is None:
                    return
                self._must_restart |= not self._has_analysed(study_uid, lease)

    def _leave_work_to_others(self) -> None:
        """Pauses after failures. A broken machine would otherwise use up every study's attempts."""
        if self._store.shared and (count := len(self._failed_studies)) > 1:
            seconds = min(REST_SECONDS * (count - 1) ** 2, LONGEST_REST_SECONDS)
            log.error("%d studies in a row failed here: taking none for %g s", count, seconds)
            self._stopping.wait(seconds)

    def close(self) -> None:
        self.is_ready = False
        if self._worker:
            self._worker.end()
        self._worker = None

    def start_if_need_be(self) -> bool:
        """Starts a worker process unless one is ready. Returns whether it had to."""
        if self.is_ready and self._worker and self._worker.is_alive():
            return False
        self.close()
        if self._store.shared:
            self._store.shared.require_an_answer()  # an outage must not count as a failed start
        else:
            jobs.release_all(self._store)  # a full disk may have kept the last claim from ending
            with self._store.database.writing() as session:
                clock.beat(session)  # raises on a full disk, which is not a failed start either
        work = _work if self._gpu is None else partial(_work_on, self._gpu)
        self._worker = ManagedProcess(work, self._config, gives_way=True)
        try:
            self.is_ready = self._answers_by(self._worker, math.inf, 0)
            self._failed_starts = 0
        except ProcessDiedError as how:
            self._failed_starts += 1
            log.error("the worker stopped as it loaded the models (%s)", how)
            if self._failed_starts >= MOST_FAILED_STARTS:
                raise HyoidError("The worker cannot load the models; see the log.") from None
        return True

    @contextmanager
    def _renewing(self, study_uid: str, lease: jobs.Lease) -> Iterator[None]:
        has_ended = threading.Event()

        def renew() -> None:
            while not has_ended.wait(lease.seconds / RENEWALS):
                with suppress(SQLAlchemyError):  # if it runs out, another worker takes over
                    jobs.renew(self._store, study_uid, lease)

        threading.Thread(target=renew, daemon=True).start()
        try:
            yield
        finally:
            has_ended.set()

    def _answers_by(self, worker: ManagedProcess, deadline: float, once_stopping: float) -> bool:
        while True:
            if self._stopping.is_set():
                self._stop_by = min(self._stop_by, time.monotonic() + once_stopping)
            if time.monotonic() >= min(deadline, self._stop_by):
                return False
            if worker.has_answered(0.2):
                return True


def _work_on(gpu: int, config: Config, pipe: Connection) -> None:
    os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=str(gpu))
    from models.device import best_device, gpu_fault

    if best_device().type != "cuda" and not gpu_fault():
        raise HyoidError(f"CUDA finds no GPU {gpu}. See `nvidia-smi`, or leave --gpu out.")
    _work(config, pipe)


def _work(config: Config, pipe: Connection) -> None:
    with loading_for_good():  # only here, as torch takes seconds to load, and much memory
        from node.analysis.chart_reader import ChartReader
        from node.analysis.loading import NoLocatorError, warm_models
        from node.jobs.worker import Worker, note_the_gpu
        from node.registry.installed import Registry

    try:
        store = Store.open(config.node)
        with store.database.explaining():
            models = warm_models(Registry(store), store.key)
            with suppress(NoLocatorError):  # studies wait, and the console can retire it
                models()
            note_the_gpu(store)
    except NoDatabaseError as error:  # the supervisor waits for it, and starts another
        log.error("%s", error)
        return
    gc.freeze()  # or Python walks through all of torch and the models again in each study
    worker = Worker(config, store, models, ChartReader(config.fhir))

    def give_way(most_bytes: int | None) -> None:
        pipe.send(Paused(most_bytes))
        while (claimed := pipe.recv()) is not GO_ON:
            pipe.send(worker.attempt(*claimed))

    pipe.send(None)
    while True:
        study_uid, token = pipe.recv()
        pipe.send(worker.attempt(study_uid, token, give_way))
