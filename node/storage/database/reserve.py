"""Disk space that is set aside for SQLite, which needs some space even to record a deletion.

It is freed a piece at a time, since whatever filled the disk may take each piece that is freed.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

FOLDER = "reserve"
PIECES, PIECE_BYTES = 8, 2**18
SHORT_BYTES = 2**24
"""With less free space than this, the write-ahead log must not grow to its usual size."""


class Reserve:
    """The files that hold the reserved space."""

    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._pieces = [data_dir / FOLDER / str(number) for number in range(PIECES)]

    def refill(self) -> None:
        """Makes the missing pieces again, as far as the free space allows."""
        with suppress(OSError):
            for piece in self._pieces:
                is_whole = piece.exists() and piece.stat().st_size == PIECE_BYTES
                if not is_whole and self._free_bytes() >= 3 * PIECE_BYTES:
                    piece.parent.mkdir(mode=0o700, exist_ok=True)
                    piece.touch(mode=0o600)
                    with piece.open("r+b") as file:
                        os.posix_fallocate(file.fileno(), 0, PIECE_BYTES)

    def give_a_piece(self) -> bool:
        """Frees one piece. False if none is left."""
        for piece in self._pieces:
            with suppress(OSError):
                piece.unlink()
                return True
        return False

    def make_room(self) -> bool:
        """Frees space for one small transaction if needed. True if the disk is nearly full."""
        if (free := self._free_bytes()) < PIECE_BYTES // 2:
            self.give_a_piece()
        return free < SHORT_BYTES

    def _free_bytes(self) -> int:
        try:
            return shutil.disk_usage(self._data_dir).free
        except OSError:  # the database then reports what is wrong with its folder
            return SHORT_BYTES
