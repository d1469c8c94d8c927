"""The programs that the benchmark starts: what they say and when, and the memory that they take."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import psutil

from models.errors import HyoidError
from node.bench.answering import ANSWER

PYTHON = (sys.executable, "-P")
HYOID_COMMAND = (*PYTHON, "-c", "from node.cli.main import run; run()")
PATIENCE_SECONDS = 1800
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
PACKAGES = {"Orthanc": "orthanc", "storescu": "dcmtk", "dcmcjpeg": "dcmtk"}


class LackingError(HyoidError):
    """Something is not on this machine. Its message says how to get it."""


def program(name: str) -> str:
    """Never pynetdicom's, which puts a storescu of its own beside each Python that has it."""
    for folder in (*os.get_exec_path(), "/usr/sbin"):
        if found := shutil.which(name, path=folder):
            with Path(found).open("rb") as file:
                if b"pynetdicom" not in file.read(1024):
                    return found
    raise LackingError(f"{name} is not installed. On Debian: apt-get install {PACKAGES[name]}")


class Process:
    """In a group of its own, which is ended whole when the block ends."""

    def __init__(
        self, name: str, command: Sequence[object], settings: Mapping[str, str] | None = None
    ) -> None:
        self.name = name
        self.lines: list[tuple[float, str]] = []
        """Each with the monotonic time at which it came."""
        self._changed, self._has_ended = threading.Condition(), False
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HYOID_")}
        self.began = time.monotonic()
        self._process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**inherited, "TCP_NODELAY": "1", **(settings or {})},
            errors="replace",
            process_group=0,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:  # once it is reaped, its id may be another's
            os.killpg(self._process.pid, signal.SIGKILL)
        self._reader.join()
        with suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)

    def said(self, pattern: str, since: int = 0) -> list[tuple[float, re.Match[str]]]:
        return [(at, m) for at, line in self.lines[since:] if (m := re.search(pattern, line))]

    def wait_for(self, pattern: str, since: int = 0, count: int = 1) -> tuple[float, re.Match[str]]:
        def is_there() -> bool:
            return len(self.said(pattern, since)) >= count

        self._wait(is_there)
        if not is_there():
            raise self._fault("stopped")
        return self.said(pattern, since)[count - 1]

    def finish(self) -> float:
        """When it ended, as it should."""
        self._wait(lambda: False)
        ended = time.monotonic()
        if self._process.wait():
            raise self._fault("failed")
        return ended

    def ready(self) -> float:
        """With `ask`, for a program that is `answering`."""
        return self.wait_for(ANSWER)[0]

    def ask(self, **question: object) -> Any:
        assert self._process.stdin is not None
        since = len(self.lines)
        with suppress(BrokenPipeError):  # `wait_for` tells of its death
            print(json.dumps(question, default=str), file=self._process.stdin, flush=True)
        return json.loads(self.wait_for(f"{ANSWER}(.*)", since)[1][1])

    def family(self) -> list[psutil.Process]:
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

    def _wait(self, is_there: Callable[[], bool]) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: self._has_ended or is_there(), PATIENCE_SECONDS):
                raise self._fault(f"took over {PATIENCE_SECONDS} s")

    def _fault(self, how: str) -> HyoidError:
        last = " | ".join(line for _, line in self.lines[-3:])
        return HyoidError(f"{self.name} {how}. Its last words: {last}")


class Memory:
    """The kernel's high-water mark, above what the processes hold now."""

    def __init__(self, processes: Sequence[psutil.Process]) -> None:
        self._folders = [Path("/proc", str(each.pid)) for each in processes]
        self._idle = self._megabytes("VmRSS")
        self._is_reset = False

    def reset(self) -> None:
        with suppress(OSError):  # a sandbox may not have it
            for folder in self._folders:
                (folder / "clear_refs").write_text("5")
            self._is_reset = True

    def peak(self) -> float | None:
        """Zero where they have since given back more than the run took."""
        return max(0, self._megabytes("VmHWM") - self._idle) if self._is_reset else None

    def _megabytes(self, name: str) -> float:
        told = "".join((folder / "status").read_text() for folder in self._folders)
        return sum(map(int, re.findall(rf"{name}:\s*(\d+) kB", told))) * 1024 / 1e6
