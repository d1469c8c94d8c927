"""Runs the uploads of the "Try a case" page. Nothing about an upload is written to disk."""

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
from node.analysis.pacing import ModelProgress
from node.base.logs import without_message
from node.base.processes import ManagedProcess, ProcessDiedError
from node.config.settings import Config
from node.console.upload_analysis import (
    Bundles,
    Stated,
    UploadResult,
    UploadStep,
    analyse_uploads,
    seconds_allowed,
)

log = logging.getLogger(__name__)

IDLE_SECONDS = 300
KEPT_SECONDS = 900
MOST_KEPT = 20


class UploadBusyError(HyoidError):
    """Another upload is being received or analysed."""


@dataclass
class Upload:
    """One uploaded file, and the progress or result of its analysis."""

    owner: str
    stated: Stated
    content: bytearray = field(default_factory=bytearray)
    id: str = field(default_factory=lambda: secrets.token_hex(16))
    begun_at: float = field(default_factory=time.time)
    step: UploadStep = UploadStep.READING
    progress: ModelProgress | None = None
    """Of a slow model, while it runs."""
    result: UploadResult | None = None
    fault: str = ""
    ended_at: float | None = None
    """By the monotonic clock."""


class Uploads:
    """Analyses one upload at a time in a separate process, and keeps the results for a while."""

    def __init__(self, config: Config, unregistered: Bundles = ()) -> None:
        self._config, self._unregistered = config, unregistered
        self._kept: dict[str, Upload] = {}
        self._busy, self._closing = threading.Lock(), threading.Event()
        self._due: queue.SimpleQueue[Upload] = queue.SimpleQueue()
        self._child: ManagedProcess | None = None
        self._used_at = time.monotonic()
        self._thread = threading.Thread(target=self._work, name="uploads", daemon=True)

    @contextmanager
    def receiving(self, owner: str, stated: Stated) -> Iterator[Upload]:
        """The caller fills in the content inside the block. The analysis starts afterwards."""
        if not self._busy.acquire(blocking=False):
            raise UploadBusyError("Another upload is being analysed. Send yours again in a minute.")
        try:
            yield (upload := Upload(owner, stated))
        except BaseException:
            self._busy.release()
            raise
        self._kept[upload.id] = upload
        self._due.put(upload)
        if self._thread.ident is None:
            self._thread.start()

    def of(self, owner: str) -> dict[str, Upload]:
        return {name: upload for name, upload in self._kept.copy().items() if upload.owner == owner}

    def forget(self, upload: Upload) -> None:
        self._kept.pop(upload.id, None)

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
            self._forget_old_results()
        self._end_child()

    def _attempt(self, upload: Upload) -> None:
        most = seconds_allowed(self._config)
        try:
            upload.result = self._analyse(upload, time.monotonic() + most)
        except TimeoutError:
            self._fail(upload, f"took over {most:g} seconds, and was ended")
        except ProcessDiedError as how:
            self._fail(upload, f"stopped unexpectedly ({how})")
        except HyoidError as fault:
            upload.fault = str(fault)
        except Exception as error:  # noqa: BLE001 - the next upload must have its turn
            log.error("%s", without_message(error))
            self._fail(upload, "could not be run (see the node's log)")
        upload.content.clear()
        self._busy.release()
        upload.ended_at = self._used_at = time.monotonic()

    def _analyse(self, upload: Upload, deadline: float) -> UploadResult:
        if not (self._child and self._child.is_alive()):
            self._end_child()
            analyse = partial(analyse_uploads, self._unregistered)
            self._child = ManagedProcess(analyse, self._config, gives_way=True)
            self._child.answer(deadline, self._closing)
        self._child.tell(upload.stated)
        self._child.hand_over(upload.content)
        upload.content.clear()
        while not isinstance(message := self._child.answer(deadline, self._closing), UploadResult):
            if isinstance(message, ModelProgress):
                upload.progress = message
            else:
                upload.step, upload.progress = message, None
        return message

    def _fail(self, upload: Upload, how: str) -> None:
        self._end_child()
        if not self._closing.is_set():
            log.warning("the analysis of an upload %s", how)
        upload.fault = f"The analysis of this file {how}. The node's other work is not affected."

    def _end_child(self) -> None:
        if self._child:
            self._child.end()
        self._child = None

    def _forget_old_results(self) -> None:
        for place, upload in enumerate(reversed(self._kept.copy().values())):
            is_old = upload.ended_at and time.monotonic() - upload.ended_at > KEPT_SECONDS
            if is_old or place >= MOST_KEPT:
                self.forget(upload)
