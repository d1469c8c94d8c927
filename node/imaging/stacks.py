"""Sorts a study's slices into stacks, each of which makes one volume.

One series may hold several passes over the same anatomy. Their slices must never share a volume,
because the contrast differs and the patient has moved.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from pydicom import Dataset
from scipy.spatial import KDTree

from handlers.geometry.volume import Volume
from models.errors import HyoidError
from models.grid import Array
from node.base.pauses import with_pauses
from node.imaging.frames import Frame, LeftOut, PixelCache, frames_in
from node.imaging.reading import DicomFile, text

LARGEST_DRIFT_MM = 0.25
"""Slices have the same orientation and spacing if their far corners drift less than this."""
SAME_PLACE_MM = 0.05
NEXT_BLOCK_MM = 10.0
SEAM_SHARE = 0.25
"""Where rotations overlap by one slice, at most this share of the positions is repeated."""

_LABELS: tuple[Callable[[Frame], Any], ...] = (
    lambda frame: frame.technique.stack,
    lambda frame: frame.technique.phase,
    lambda frame: frame.technique.kernel,
    lambda frame: sorted(frame.technique.kind - {"ORIGINAL", "DERIVED", "PRIMARY", "SECONDARY"}),
    lambda frame: frame.technique.thickness_mm,
    lambda frame: frame.technique.kilovolts,
    lambda frame: (frame.technique.spectrum.is_map, frame.technique.spectrum.kev or 0),
    lambda frame: bool(frame.technique.has_contrast),
    lambda frame: frame.technique.acquisition,
    lambda frame: frame.technique.is_lossy,
)


@dataclass(frozen=True)
class Stack:
    """Parallel slices of one series, from inferior to superior, no two in the same place."""

    frames: list[Frame]

    @property
    def header(self) -> Dataset:
        return self.frames[0].file.header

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
    cache, left_out = PixelCache(), []
    for file in files:
        series = text(file.header, "SeriesInstanceUID"), text(file.header, "FrameOfReferenceUID")
        for frame in with_pauses(frames_in(file, cache)):
            if isinstance(frame, LeftOut):
                left_out.append(frame)
            else:
                by_series[series, frame.shape].append(frame)
    for frames in by_series.values():
        for parallel in _same_layout(frames):
            for group in _split_by_labels(parallel):
                try:
                    passes = _split_by_order(group)
                except HyoidError as fault:
                    yield LeftOut(group[0].file.header, str(fault))
                    continue
                yield from (Stack(sorted(each, key=lambda f: f.height)) for each in passes)
    yield from left_out


def _same_layout(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Groups by orientation and spacing. A rotating reformat has many groups, hence the tree."""
    spans = np.array([[*f.row_step, *f.column_step] for f in frames]) * max(frames[0].shape)
    tree, left = KDTree(spans), set(range(len(frames)))
    for k in range(len(frames)):
        if k in left:
            alike = left.intersection(tree.query_ball_point(spans[k], LARGEST_DRIFT_MM, p=np.inf))
            left -= alike
            yield [frames[j] for j in sorted(alike)]


def _split_by_labels(frames: list[Frame]) -> list[list[Frame]]:
    """A label may change along one pass (some scanners number every rotation), so it splits a group
    only where slices with different labels cover the same anatomy."""
    groups = [frames]
    for label in _LABELS:
        groups = [part for group in groups for part in _split(group, label)]
    return groups


def _split_by_order(frames: list[Frame]) -> list[list[Frame]]:
    """Splits slices that no label tells apart, so that no pass has two at the same position."""
    places = _places(frames)
    if all(map(_are_copies, places)):
        return [[place[0] for place in places]]
    for order in (_numbered_order, _timed_order):
        if len(set(map(order, frames))) == len(frames) and (found := _passes(places, order)):
            return found
    raise HyoidError("different images at the same positions, with nothing to tell them apart")


def _split(frames: list[Frame], label: Callable[[Frame], Any]) -> list[list[Frame]]:
    labelled = defaultdict(list)
    for frame in sorted(frames, key=label):
        labelled[str(label(frame))].append(frame)
    if len(labelled) == 1:
        return [frames]
    blocks = [(block, np.sort([f.height for f in block])) for block in labelled.values()]
    if len(_joined(blocks, widest_gap_mm=np.inf)) == 1:
        return [frames]
    return _joined(blocks, NEXT_BLOCK_MM)


def _joined(blocks: list[tuple[list[Frame], Array]], widest_gap_mm: float) -> list[list[Frame]]:
    """Joins each block to the previous one if it continues from there."""
    passes, covered = [[*blocks[0][0]]], blocks[0][1]
    for (_, before), (block, heights) in pairwise(blocks):
        gap = max(heights[0] - before[-1], before[0] - heights[-1])
        if gap > widest_gap_mm or _are_tangled(covered, heights):
            passes.append([])
            covered = covered[:0]
        passes[-1] += block
        covered = np.insert(covered, covered.searchsorted(heights), heights)
    return passes


def _are_tangled(covered: Array, heights: Array) -> bool:
    """Whether two blocks interleave. They may share one position, and one gap may be filled."""
    below = covered.searchsorted(heights - SAME_PLACE_MM)
    above = covered.searchsorted(heights + SAME_PLACE_MM)
    gaps_entered = set(below[below == above].tolist()) - {0, len(covered)}
    return bool((above - below).sum() > 1 or len(gaps_entered) > 1)


def _places(frames: list[Frame]) -> list[list[Frame]]:
    places: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda f: (f.height, f.source.sop_instance_uid)):
        if not places or frame.height - places[-1][-1].height >= SAME_PLACE_MM:
            places.append([])
        places[-1].append(frame)
    return places


def _are_copies(place: list[Frame]) -> bool:
    """An image that is imported twice gets a new UID, and nothing else changes."""
    return all(
        np.abs(one.origin - other.origin).max() < SAME_PLACE_MM
        and np.array_equal(one.decode(), other.decode())
        for one, other in pairwise(place)
    )


def _numbered_order(frame: Frame) -> tuple[Any, ...]:
    return frame.technique.acquisition, frame.source.instance_number or 0, frame.source.frame or 0


def _timed_order(frame: Frame) -> tuple[Any, ...]:
    return frame.technique.acquired_at, *_numbered_order(frame)


def _passes(
    places: list[list[Frame]], order: Callable[[Frame], tuple[Any, ...]]
) -> list[list[Frame]]:
    """Splits the slices into passes. Empty unless a scanner could have moved in this order."""
    place_of = {frame: k for k, place in enumerate(places) for frame in place}
    frames, visits = sorted(place_of, key=order), [len(place) for place in places]
    steps = np.diff([place_of[frame] for frame in frames])
    if (steps >= 0).all() or (steps <= 0).all():  # all the images of a place, then the next place
        in_turn = [sorted(place, key=order) for place in places]
        if min(visits) == max(visits):
            return [list(each) for each in zip(*in_turn, strict=True)]
        if len(visits) - visits.count(1) <= SEAM_SHARE * len(visits):
            return [[place[0] for place in in_turn]]
    sweeps = list(_sweeps(frames, np.sign(steps)))
    return sweeps if len(sweeps) <= max(visits) else []


def _sweeps(frames: list[Frame], directions: Array) -> Iterator[list[Frame]]:
    """A sweep ends where the table stops or turns back."""
    start = 0
    for k, direction in enumerate(directions):
        if not direction or direction != directions[start]:
            yield frames[start : k + 1]
            start = k + 1
    yield frames[start:]
