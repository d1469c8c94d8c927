"""Threads that each repeat one step, and are stopped together."""

import logging
import threading
import time
from collections.abc import Callable

from sqlalchemy.exc import DBAPIError, IntegrityError, OperationalError, SQLAlchemyError

from models.errors import HyoidError
from node.base.logs import without_message
from node.storage.database.failures import cause_of, explained, is_of_the_disk, is_out_of_room

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
"""A new study, and its results, wake their threads sooner."""
OUTAGE_SECONDS = 5

Step = Callable[[], bool]
"""Does one piece of work. Returns False if it had nothing to do."""


class PollingThreads:
    """Repeats steps, each in its own thread, with a pause whenever a step has nothing to do.

    After `stop`, the threads have `finish_seconds` to end the current step or, with `takes_more`,
    all the work that is due.
    """

    def __init__(self, finish_seconds: float, takes_more: bool = False) -> None:
        self._takes_more = takes_more
        self.stopping = threading.Event()
        self.fault: str | None = None
        self._finish_seconds, self._deadline = finish_seconds, float("inf")
        self._threads: list[threading.Thread] = []
        self._wakeups: list[threading.Event] = []

    def add(self, step: Step, pause: float = POLL_SECONDS) -> Callable[[], None]:
        """Starts a thread for the step. Returns a function that ends the step's pause early."""
        self._wakeups.append(wakeup := threading.Event())
        thread = threading.Thread(target=self._repeat, args=(step, pause, wakeup), daemon=True)
        self._threads.append(thread)
        thread.start()
        return wakeup.set

    def wake(self) -> None:
        for wakeup in self._wakeups:
            wakeup.set()

    def stop(self) -> None:
        self._deadline = time.monotonic() + self._finish_seconds
        self.stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join(max(0, self._deadline - time.monotonic()))

    def take(self, step: Step) -> bool:
        """Runs a step once, in this thread. An outage is waited out; other errors set `fault`."""
        try:
            return step()
        except OperationalError as error:
            log.error("the database cannot be used: %s", cause_of(error))
            self.stopping.wait(OUTAGE_SECONDS)
        except SQLAlchemyError as error:
            is_a_bug = isinstance(error, IntegrityError) or not isinstance(error, DBAPIError)
            log.critical("%s", without_message(error) if is_a_bug else cause_of(error))
            self.fault = str(explained(error))
        except HyoidError as error:
            self.fault = str(error)
        except Exception as error:  # noqa: BLE001 - the default report could quote a patient
            if is_out_of_room(error):
                log.error("the disk is full")
                self.stopping.wait(OUTAGE_SECONDS)
            elif isinstance(error, OSError) and is_of_the_disk(error):
                self.fault = f"The disk cannot be used: {error.strerror}. Check node.data_dir."
            else:
                log.critical("%s", without_message(error))
                self.fault = "A part of the node stopped; see the log."
        return False

    def _repeat(self, step: Step, pause: float, wakeup: threading.Event) -> None:
        while time.monotonic() < self._deadline:
            wakeup.clear()
            is_last = self.stopping.is_set()
            if is_last and not self._takes_more:
                return
            if self.take(step):
                continue
            if is_last or self.fault:
                return
            wakeup.wait(pause)
