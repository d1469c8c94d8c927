"""Takes apart the passes over the same anatomy that one series may hold.

Slices of two passes must never share a volume: the contrast differs, and the patient has moved.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from models.errors import HyoidError
from models.grid import Array
from node.imaging.frames import Frame

SAME_PLACE_MM = 0.05
NEXT_BLOCK_MM = 10.0
SEAM_SHARE = 0.25
"""Of the places: where rotations overlap by a slice, no more than these are repeated."""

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


def split_by_labels(frames: list[Frame]) -> list[list[Frame]]:
    """A label may change along one pass (some scanners number every rotation), so it counts only
    where slices that differ in it cover the same anatomy."""
    groups = [frames]
    for label in _LABELS:
        groups = [part for group in groups for part in _split(group, label)]
    return groups


def split_by_order(frames: list[Frame]) -> list[list[Frame]]:
    """For slices that no label tells apart. In each pass, no two are in the same place."""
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
    """Each block joins the one before it, if it carries on from there."""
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
    """One shared place is a seam, and one gap may be filled with thinner slices."""
    below, above = (covered.searchsorted(heights + mm) for mm in (-SAME_PLACE_MM, SAME_PLACE_MM))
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
    """None, unless the order is one in which a scanner moves."""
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
