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
    """Makes a private folder. An existing one is made private only if it holds just `own_names`.

    A folder with other files may be a home folder or a shared one, which Hyoid must not change.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    is_shared = folder.stat().st_mode & stat.S_ISVTX
    with suppress(PermissionError):  # another user's folder, or no modes on this disk
        if not is_shared and all(each.name in own_names for each in folder.iterdir()):
            folder.chmod(0o700)


def write_file(path: Path, content: bytes | str) -> None:
    """Writes a new, private file. Overwriting would keep the old file's permissions and links."""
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
    """If output is redirected to a file, makes that file private. The shell leaves it readable."""
    with suppress(OSError):  # there is no such file, or it is another user's
        if stat.S_ISREG((found := os.fstat(sys.stdout.fileno())).st_mode):
            os.fchmod(sys.stdout.fileno(), stat.S_IMODE(found.st_mode) & ~UMASK)
