"""The memory that an Enhanced CT takes, and how long a small study waits behind other work."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pydicom.uid import EnhancedCTImageStorage

from models.errors import HyoidError
from node.bench.context import BenchContext
from node.bench.figures import BenchFigure, TimedRun, Timings
from node.bench.processes import HYOID_COMMAND, PeakMemory, WatchedProcess
from node.bench.scans import PhantomStudy
from node.bench.serving import CALLED, BenchNode, result_receiver
from node.demo.peers import PACS_AE_TITLE
from scripts.benchmarks.comparing import Comparison
from scripts.benchmarks.peers import require_peers, running_orthanc, store, store_and_watch
from scripts.benchmarks.scale import console_of

FRAMES_A_SLICE, SERIES, PAST_STUDIES = 7, 20, 8
"""With the usual phantom, the Enhanced CT has 1.1 GB, and the series have 6,000 instances."""
SHARED_GROUPS = {
    "PlaneOrientation": ("ImageOrientationPatient",),
    "PixelMeasures": ("PixelSpacing", "SliceThickness"),
    "PixelValueTransformation": ("RescaleSlope", "RescaleIntercept"),
}


def enhanced_ct(context: BenchContext) -> Iterator[BenchFigure]:
    require_peers()
    with context.node() as node, result_receiver(node.pacs_port) as pacs, console_of(node) as web:
        node.time_study(context.study(), pacs)
        study = _as_one_file(context.study(), Path(tempfile.mkdtemp(dir=context.folder)))
        study.renew()
        serve, *children = node.process.with_children()
        others = {"`serve`": [serve], "the listener": [e for e in children if e != node.worker]}
        memories = {name: PeakMemory(processes) for name, processes in others.items()}
        for each in (node.memory, *memories.values()):
            each.reset()
        run = node.time_results(study.uid, store_and_watch(study, node.port, CALLED)[1], pacs)
        web.get(f"/studies/{study.uid}").raise_for_status()  # `serve` reads its header for this
        peaks = ", ".join(f"{each.peak() or 0:.0f} MB in {name}" for name, each in memories.items())
    name = f"an Enhanced CT of {study.files[0].stat().st_size / 1e9:.2f} GB"
    yield BenchFigure(name=name, hyoid=Timings.of([run]), note=f"Other peaks: {peaks}.")


def behind_other_work(context: BenchContext) -> Iterator[Comparison]:
    """Each runs once. The small study is sent as soon as the other work has begun."""
    require_peers()
    small = context.study()
    large = _without_anatomy(small, Path(tempfile.mkdtemp(dir=context.folder)))
    with context.node() as node, running_orthanc(context, node.pacs_port) as pacs:
        _until_analysed(node, small)
        alone = Timings.of([_until_analysed(node, small)], "alone")

        def behind(name: str, run: TimedRun) -> Comparison:
            note = f"It took {run.seconds - alone.seconds.median:.1f} s more than alone."
            return Comparison(
                name=f"a study behind {name}", hyoid=Timings.of([run]), peer=alone, note=note
            )

        store(large, node.port, CALLED, associations=4)
        node.process.wait_for(f"study {large.uid} is being analysed")
        yield behind(f"one of {len(large.files):,} instances", _until_analysed(node, small))
        node.analysis(large.uid)

        for _ in range(PAST_STUDIES):
            small.renew()
            store(small, pacs.port, PACS_AE_TITLE)
        with _fetching(node):
            run = _until_analysed(node, small)
        yield behind("a look-back", run)


def _until_analysed(node: BenchNode, study: PhantomStudy) -> TimedRun:
    study.renew()
    _, acknowledged = store_and_watch(study, node.port, CALLED)
    began, ended, stages = node.analysis(study.uid)
    return TimedRun(ended - acknowledged, {"waiting": began - acknowledged, **stages})


def _fetching(node: BenchNode) -> WatchedProcess:
    options = "--from", date.today(), "--site", "larynx", "--rate", 600
    command = [*HYOID_COMMAND, "fetch", "--config", node.config_path, *options]
    since, process = len(node.process.lines), WatchedProcess("hyoid fetch", command)
    try:
        node.process.wait_for("is being analysed", since, count=2)  # by now, more are queued
    except HyoidError:
        process.__exit__()
        raise
    return process


def _as_one_file(study: PhantomStudy, folder: Path) -> PhantomStudy:
    """Each slice is repeated as several thinner frames."""
    images = list(map(dcmread, study.files))
    file, shared, frames = dcmread(study.files[0]), Dataset(), []
    step = file.SliceThickness = float(file.SliceThickness) / FRAMES_A_SLICE
    for macro, keywords in SHARED_GROUPS.items():
        setattr(shared, f"{macro}Sequence", [item := Dataset()])
        for keyword in keywords:
            item.add(file[keyword])
            del file[keyword]
    for image in images:
        for k in range(FRAMES_A_SLICE):
            frames.append(groups := Dataset())
            groups.PlanePositionSequence = [plane := Dataset()]
            position = np.subtract(image.ImagePositionPatient, (0, 0, k * step))
            plane.ImagePositionPatient = position.round(4).tolist()
    del file.ImagePositionPatient
    file.SharedFunctionalGroupsSequence, file.PerFrameFunctionalGroupsSequence = [shared], frames
    file.SOPClassUID, file.NumberOfFrames = EnhancedCTImageStorage, len(frames)
    file.PixelData = b"".join(each.PixelData for each in images for _ in range(FRAMES_A_SLICE))
    file.save_as(folder / "enhanced.dcm", enforce_file_format=True)
    return replace(study, folder=folder)


def _without_anatomy(study: PhantomStudy, folder: Path) -> PhantomStudy:
    """Every slice shows the shoulders, so every series is searched in vain for a neck."""
    shoulders = dcmread(study.files[-1]).PixelData
    for path in study.files:
        image = dcmread(path)
        image.PixelData, instance_uid = shoulders, image.SOPInstanceUID
        for series in range(SERIES):
            image.SeriesInstanceUID, image.SeriesNumber = f"{study.uid}.1.{series}", series
            image.SOPInstanceUID = f"{instance_uid}.{series}"
            image.save_as(folder / f"{series}-{path.name}", enforce_file_format=True)
    return replace(study, folder=folder)
