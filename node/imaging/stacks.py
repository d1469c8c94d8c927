"""Sorts a study's slices into stacks, each of which makes one volume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset
from scipy.spatial import KDTree

from handlers.geometry.volume import Volume
from models.errors import HyoidError
from node.imaging.acquisitions import split_by_labels, split_by_order
from node.imaging.frames import Frame, LeftOut, frames_in
from node.imaging.open_files import OpenFiles
from node.imaging.reading import DicomFile, text

LARGEST_DRIFT_MM = 0.25
"""At the far corner, between slices whose orientation and pixel spacing count as the same."""


@dataclass(frozen=True)
class Stack:
    """Parallel slices of one series, from inferior to superior, no two in the same place."""

    frames: list[Frame]

    @property
    def header(self) -> Dataset:
        return self.frames[0].file.header

    @property
    def series_uid(self) -> str:
        return text(self.header, "SeriesInstanceUID")

    def volume(self) -> Volume:
        first = self.frames[0]
        return Volume(
            origins=np.array([frame.origin for frame in self.frames]),
            row_step=first.row_step,
            column_step=first.column_step,
            slice_shape=first.shape,
            thickness_mm=float(np.median([f.technique.thickness_mm for f in self.frames])),
            decode=lambda k: self.frames[k].decode(),
            sources=tuple(frame.source for frame in self.frames),
        )


def stacks_in(files: Iterable[DicomFile]) -> Iterator[Stack | LeftOut]:
    by_series = defaultdict(list)
    open_files, left_out = OpenFiles(), []
    for file in files:
        series = text(file.header, "SeriesInstanceUID"), text(file.header, "FrameOfReferenceUID")
        for frame in frames_in(file, open_files):
            if isinstance(frame, LeftOut):
                left_out.append(frame)
            else:
                by_series[series, frame.shape].append(frame)
    for frames in by_series.values():
        for parallel in _same_layout(frames):
            for group in split_by_labels(parallel):
                try:
                    passes = split_by_order(group)
                except HyoidError as fault:
                    yield LeftOut(group[0].file.header, str(fault))
                    continue
                yield from (Stack(sorted(each, key=lambda f: f.height)) for each in passes)
    yield from left_out


def _same_layout(frames: list[Frame]) -> Iterator[list[Frame]]:
    """A tree, as a rotating reformat has as many layouts as slices."""
    spans = np.array([[*f.row_step, *f.column_step] for f in frames]) * max(frames[0].shape)
    tree, left = KDTree(spans), set(range(len(frames)))
    for k in range(len(frames)):
        if k in left:
            alike = left.intersection(tree.query_ball_point(spans[k], LARGEST_DRIFT_MM, p=np.inf))
            left -= alike
            yield [frames[j] for j in sorted(alike)]
