"""Sorts a study's slices into stacks, each of which makes one volume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from handlers.contract.volume import Volume, upward_normal
from node.dicom.frames import Frame, frames_in
from node.dicom.reading import DicomFile, text

SAME_PLACE_MM = 0.05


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
            thickness_mm=float(np.median([frame.thickness_mm for frame in self.frames])),
            decode=lambda k: self.frames[k].decode(),
            sources=tuple(frame.source for frame in self.frames),
        )


def stacks_in(files: Iterable[DicomFile]) -> Iterator[Stack]:
    by_series: dict[tuple[str, str], list[list[Frame]]] = defaultdict(list)
    for file in files:
        for frame in frames_in(file):
            header = file.header
            groups = by_series[
                text(header, "SeriesInstanceUID"), text(header, "FrameOfReferenceUID")
            ]
            if group := next((g for g in groups if _same_layout(g[0], frame)), None):
                group.append(frame)
            else:
                groups.append([frame])
    for groups in by_series.values():
        for group in groups:
            for frames in _acquisitions(group):
                yield Stack(sorted(frames, key=_height))


def _same_layout(one: Frame, other: Frame) -> bool:
    drift = np.abs([one.row_step - other.row_step, one.column_step - other.column_step]).max()
    return one.shape == other.shape and drift * max(one.shape) < 0.25


def _height(frame: Frame) -> float:
    return float(frame.origin @ upward_normal(frame.row_step, frame.column_step))


def _overlaps(frames: list[Frame]) -> bool:
    return bool((np.diff(sorted(map(_height, frames))) < SAME_PLACE_MM).any())


def _acquisitions(frames: list[Frame]) -> Iterator[list[Frame]]:
    """Some scanners number every rotation, so the number counts only where places repeat."""
    if not _overlaps(frames):
        yield frames
        return
    by_number = defaultdict(list)
    for frame in frames:
        by_number[text(frame.file.header, "AcquisitionNumber")].append(frame)
    for numbered in by_number.values():
        yield from _passes(numbered)


def _passes(frames: list[Frame]) -> list[list[Frame]]:
    """In the order of acquisition, each slice joins the first pass that lacks its place."""
    passes: list[list[Frame]] = []
    heights: list[list[float]] = []
    for frame in sorted(frames, key=lambda f: (f.source.instance_number or 0, f.source.frame or 0)):
        height = _height(frame)
        for members, taken in zip(passes, heights, strict=True):
            if np.abs(np.subtract(taken, height)).min() >= SAME_PLACE_MM:
                members.append(frame)
                taken.append(height)
                break
        else:
            passes.append([frame])
            heights.append([height])
    return passes
