"""Gives a segmenter a CT in the orientation that it learnt, and brings its labels back."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import orientations

from handlers.contract.outlines import Drawn
from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.geometry.lattice import Lattice
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from models.grid import Array
from models.segmenter.segmenter import Box, OnProgress, Segmenter, TooLargeError

NECK_MARGINS_MM = np.array([[-40.0, -25.0, -70.0], [40.0, 65.0, 60.0]])
"""How far the neck reaches beyond the larynx and the mandible, along x, y and z.

It takes in the parotids and the nodal levels, from the clavicles to above the skull base.
"""
WITHOUT_A_STRUCTURE_MM = {
    "mandible": np.array([[-40.0, -60.0, 0.0], [40.0, 0.0, 120.0]]),
    "larynx": np.array([[0.0, 0.0, -70.0], [0.0, 0.0, 0.0]]),
}
"""Added to those margins if only the other structure was located."""


@dataclass(frozen=True, eq=False)
class Segmented:
    """A segmenter's labels on the slices of a CT."""

    segmenter: Segmenter
    volume: Volume
    label_map: Array
    """(slices, rows, columns)."""
    computed: Array | None
    """The lowest and highest patient positions that were computed. None for the whole scan."""

    def drawn(self) -> Iterator[Drawn]:
        """Each reported label that is not empty."""
        if (whole := Mask.of(self.volume, self.label_map > 0)) is None:
            return
        block = self.label_map[whole.box]
        for label in self.segmenter.settings.labels:
            if mask := Mask.of(self.volume, np.isin(block, label.numbers), whole.start):
                yield Drawn(label.name, label.role, mask)


class Segmenting:
    """One segmenter's work on one scan. Nothing is decoded until it is run."""

    def __init__(self, segmenter: Segmenter, scan: Scan) -> None:
        self._segmenter, self._scan, self._lattice = segmenter, scan, Lattice(scan.volume)
        own = orientations.io_orientation(self._lattice.affine)
        wanted = orientations.axcodes2ornt(segmenter.settings.orientation)
        self._there = orientations.ornt_transform(own, wanted)
        self._back = orientations.ornt_transform(wanted, own)
        shape = self._lattice.shape
        self._affine = self._lattice.affine @ orientations.inv_ornt_aff(self._there, shape)
        self._shape = tuple(shape[int(axis)] for axis in self._back[:, 0])

    def patches(self) -> int:
        """At most how many times the network will run. Refuses a scan that is too large."""
        shape = tuple(side.stop - side.start for side in self._box)
        try:
            return self._segmenter.pipeline.patches(shape, self._affine)
        except TooLargeError as error:
            raise NotAssessedError(str(error)) from error

    def run(self, on_progress: OnProgress = lambda _: None) -> Segmented:
        self.patches()
        on_progress(0)
        ct = orientations.apply_orientation(self._lattice.read(), self._there)
        try:
            labels = self._segmenter.pipeline.segment(ct, self._affine, self._box, on_progress)
        except TooLargeError as error:
            raise NotAssessedError(str(error)) from error
        label_map = self._lattice.on_the_slices(orientations.apply_orientation(labels, self._back))
        return Segmented(self._segmenter, self._scan.volume, label_map, self._neck)

    @cached_property
    def _neck(self) -> Array | None:
        if self._segmenter.settings.region == "scan":
            return None
        whole = self._scan.anatomy.whole
        if not whole:
            raise NotAssessedError("the neck was not located")
        low = np.min([each.low for each in whole.values()], axis=0)
        high = np.max([each.high for each in whole.values()], axis=0)
        more = sum(mm for name, mm in WITHOUT_A_STRUCTURE_MM.items() if name not in whole)
        return np.array([low, high]) + NECK_MARGINS_MM + more

    @cached_property
    def _box(self) -> Box:
        first, last = np.zeros(3, int), np.array(self._shape)
        if self._neck is not None:
            corners = np.array(list(itertools.product(*self._neck.T))) * (-1, -1, 1)
            to_index = np.linalg.inv(self._affine)
            index = corners @ to_index[:3, :3].T + to_index[:3, 3]
            first = np.floor(index.min(0)).astype(int).clip(0, last - 1)
            last = (np.ceil(index.max(0)).astype(int) + 1).clip(first + 1, last)
        i, j, k = (slice(int(a), int(b)) for a, b in zip(first, last, strict=True))
        return i, j, k
