"""What was last read of a study's pixels, so that little is read or decoded twice."""

import threading
from collections import OrderedDict

from models.grid import Array
from node.imaging.decoding import PixelData
from node.imaging.parsing import parse
from node.imaging.reading import DicomFile, number

FILE_BYTES = 2**30
"""Of multi-frame files, as they are stored."""
FRAME_BYTES = 2**27
"""Of decoded frames: 256 of 512 x 512."""


class OpenFiles:
    def __init__(self) -> None:
        self._files: dict[DicomFile, PixelData] = {}
        self._frames: OrderedDict[tuple[DicomFile, int], Array] = OrderedDict()
        self._frame_bytes = 0
        self._files_turn, self._frames_turn = threading.Lock(), threading.Lock()

    def frame(self, file: DicomFile, index: int) -> Array:
        """Its stored values, which are not to be changed."""
        if (found := self._frames.get((file, index))) is not None:
            return found
        found = self._pixel_data(file).frame(index, raw=True)
        with self._frames_turn:
            if self._frames.setdefault((file, index), found) is found:
                self._frame_bytes += found.nbytes
            while self._frame_bytes > FRAME_BYTES:
                self._frame_bytes -= self._frames.popitem(last=False)[1].nbytes
        return found

    def _pixel_data(self, file: DicomFile) -> PixelData:
        if (number(file.header, "NumberOfFrames") or 1) <= 1:
            return PixelData(parse(file.read()))
        with self._files_turn:  # or each thread would read the whole of it
            found = self._files.pop(file, None)
            if found is None:
                while sum(each.stored_bytes for each in self._files.values()) > FILE_BYTES:
                    del self._files[next(iter(self._files))]
                found = PixelData(parse(file.read()))
            self._files[file] = found
            return found
