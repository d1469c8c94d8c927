"""Writes a command's results so that only their owner can read them."""

import os
import stat
import sys
import tempfile
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

UMASK = 0o077


def make_folder(folder: Path, own_names: Collection[str] = ()) -> None:
    """An existing one is closed to others too, unless it holds more than `own_names`.

    Then it may be a home folder or a shared one, which is not ours to change.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_shared = folder.stat().st_mode & stat.S_ISVTX
    with suppress(PermissionError):  # it is another user's, or its file system has no modes
        if not is_shared and all(each.name in own_names for each in folder.iterdir()):
            folder.chmod(0o700)


def write_file(path: Path, content: bytes | str) -> None:
    """As a new file: one that is overwritten would keep its permissions, links and readers."""
    try:
        descriptor, staged = tempfile.mkstemp(prefix=".unfinished-", dir=path.parent)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
            Path(staged).replace(path)
        finally:
            Path(staged).unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def protect_standard_output() -> None:
    """The shell makes the file that output is redirected to, and leaves it open to others."""
    with suppress(OSError):  # there is no such file, or it is another user's
        if stat.S_ISREG((found := os.fstat(sys.stdout.fileno())).st_mode):
            os.fchmod(sys.stdout.fileno(), stat.S_IMODE(found.st_mode) & ~UMASK)
