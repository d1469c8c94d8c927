"""The programs that the benchmark starts: what they print and when, and their peak memory."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from models.errors import HyoidError

PYTHON = (sys.executable, "-P")
HYOID_COMMAND = (*PYTHON, "-c", "from node.cli.main import run; run()")
TIMEOUT_SECONDS = 1800


class WatchedProcess:
    """A program whose output is kept in `lines`, each with its monotonic time.

    It runs in a process group of its own, and the whole group is killed when the block ends.
    """

    def __init__(
        self, name: str, command: Sequence[object], environment: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.lines: list[tuple[float, str]] = []
        self._changed, self._has_ended = threading.Condition(), False
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HYOID_")}
        self.began = time.monotonic()
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**inherited, **(environment or {})},
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:  # after it is reaped, its id may be reused
            os.killpg(self._process.pid, signal.SIGKILL)
        self._reader.join()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def matches(self, pattern: str, since: int = 0) -> list[tuple[float, re.Match[str]]]:
        return [(at, m) for at, line in self.lines[since:] if (m := re.search(pattern, line))]

    def wait_for(self, pattern: str, since: int = 0, count: int = 1) -> tuple[float, re.Match[str]]:
        """Returns the time and the match of the `count`th line that matches."""
        self._wait(lambda: len(self.matches(pattern, since)) >= count)
        if len(found := self.matches(pattern, since)) < count:
            raise self._error("stopped")
        return found[count - 1]

    def finish(self) -> float:
        """Waits for the program to succeed, and returns the time at which it ended."""
        self._wait(lambda: False)
        ended = time.monotonic()
        if self._process.wait():
            raise self._error("failed")
        return ended

    def with_children(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def _read(self) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            with self._changed:
                self.lines.append((time.monotonic(), line.rstrip()))
                self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()

    def _wait(self, is_done: Callable[[], bool]) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_ended or is_done(), TIMEOUT_SECONDS):
                raise self._error(f"took over {TIMEOUT_SECONDS} s")

    def _error(self, how: str) -> HyoidError:
        last = " | ".join(line for _, line in self.lines[-3:])
        return HyoidError(f"{self.name} {how}. Its last output was: {last}")


class PeakMemory:
    """The kernel's high-water mark for some processes, in MB above what they hold now."""

    def __init__(self, processes: Sequence[psutil.Process]) -> None:
        self._folders = [Path("/proc", str(each.pid)) for each in processes]
        self.idle = self._megabytes("VmRSS")
        self._is_reset = False

    def reset(self) -> None:
        with suppress(OSError):  # a sandbox may have no clear_refs
            for folder in self._folders:
                (folder / "clear_refs").write_text("5")
            self._is_reset = True

    def peak(self) -> float | None:
        """The peak since the last reset, or None if the kernel cannot reset it."""
        return max(0, self._megabytes("VmHWM") - self.idle) if self._is_reset else None

    def _megabytes(self, name: str) -> float:
        status = "".join((folder / "status").read_text() for folder in self._folders)
        return sum(map(int, re.findall(rf"{name}:\s*(\d+) kB", status))) * 1024 / 1e6
