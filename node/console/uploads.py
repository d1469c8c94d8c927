"""The cases that users try: one at a time, and each result in memory for a short while."""

import logging
import queue
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from models.errors import HyoidError
from node.base.logs import without_message
from node.base.processes import ManagedProcess, ProcessDiedError
from node.config.settings import Config
from node.console.upload_analysis import Bundles, Stated, UploadResult, UploadStep, analyse_uploads

log = logging.getLogger(__name__)

MOST_SECONDS = 300
IDLE_SECONDS = 300
KEPT_SECONDS = 900
MOST_KEPT = 20


class UploadBusyError(HyoidError):
    pass


@dataclass
class Upload:
    owner: str
    stated: Stated
    content: bytearray = field(default_factory=bytearray)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    begun_at: float = field(default_factory=time.time)
    step: UploadStep = UploadStep.READING
    result: UploadResult | None = None
    fault: str = ""
    ended_at: float | None = None
    """By the monotonic clock."""


class Uploads:
    def __init__(self, config: Config, unregistered: Bundles = ()) -> None:
        self._config, self._unregistered = config, unregistered
        self._kept: dict[str, Upload] = {}
        self._turn, self._closing = threading.Lock(), threading.Event()
        self._due: queue.SimpleQueue[Upload] = queue.SimpleQueue()
        self._child: ManagedProcess | None = None
        self._used_at = time.monotonic()
        self._thread = threading.Thread(target=self._work, name="trials", daemon=True)

    @contextmanager
    def receiving(self, owner: str, stated: Stated) -> Iterator[Upload]:
        """Its content is filled in the block, and analysed after it. Only one is ever in memory."""
        if not self._turn.acquire(blocking=False):
            raise UploadBusyError("Another case is being tried. Send yours again in a minute.")
        try:
            yield (trial := Upload(owner, stated))
        except BaseException:
            self._turn.release()
            raise
        self._kept[trial.id] = trial
        self._due.put(trial)
        if self._thread.ident is None:
            self._thread.start()

    def of(self, owner: str) -> dict[str, Upload]:
        return {name: trial for name, trial in self._kept.copy().items() if trial.owner == owner}

    def forget(self, trial: Upload) -> None:
        self._kept.pop(trial.id, None)

    def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()

    def _work(self) -> None:
        while not self._closing.is_set():
            try:
                self._attempt(self._due.get(timeout=0.2))
            except queue.Empty:
                if time.monotonic() - self._used_at > IDLE_SECONDS:
                    self._end_child()
            self._forget_the_old()
        self._end_child()

    def _attempt(self, trial: Upload) -> None:
        most = min(MOST_SECONDS, self._config.limits.analysis_seconds)
        try:
            trial.result = self._analysed(trial, time.monotonic() + most)
        except TimeoutError:
            self._fail(trial, f"took over {most:g} seconds, and was ended")
        except ProcessDiedError as how:
            self._fail(trial, f"stopped unexpectedly ({how})")
        except HyoidError as fault:
            trial.fault = str(fault)
        except Exception as error:  # noqa: BLE001 - the next upload must have its turn
            log.error("%s", without_message(error))
            self._fail(trial, "could not be run; see the log")
        trial.content.clear()
        self._turn.release()
        trial.ended_at = self._used_at = time.monotonic()

    def _analysed(self, trial: Upload, deadline: float) -> UploadResult:
        if not (self._child and self._child.is_alive()):
            self._end_child()
            analyse = partial(analyse_uploads, self._unregistered)
            self._child = ManagedProcess(analyse, self._config, gives_way=True)
            self._child.answer(deadline, self._closing)
        self._child.tell(trial.stated)
        self._child.hand_over(trial.content)
        trial.content.clear()
        while isinstance(told := self._child.answer(deadline, self._closing), UploadStep):
            trial.step = told
        assert isinstance(told, UploadResult)
        return told

    def _fail(self, trial: Upload, how: str) -> None:
        self._end_child()
        if not self._closing.is_set():
            log.warning("the analysis of an upload %s", how)
        trial.fault = f"The analysis of this file {how}. The node's other work goes on."

    def _end_child(self) -> None:
        if self._child:
            self._child.end()
        self._child = None

    def _forget_the_old(self) -> None:
        for place, trial in enumerate(reversed(self._kept.copy().values())):
            is_old = trial.ended_at and time.monotonic() - trial.ended_at > KEPT_SECONDS
            if is_old or place >= MOST_KEPT:
                self.forget(trial)
