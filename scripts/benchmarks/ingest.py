"""How long a study takes to come in: beside Orthanc, and while an analysis runs."""

import time
from collections.abc import Iterator
from functools import partial

from models.errors import HyoidError
from node.base.progress import each_with_progress
from node.bench.context import BenchContext
from node.bench.figures import TimedRun, Timings
from node.bench.processes import PeakMemory
from node.bench.scans import PhantomStudy
from node.bench.serving import CALLED, BenchNode
from node.demo.peers import PACS_AE_TITLE, free_port
from scripts.benchmarks.comparing import Comparison, interleaved
from scripts.benchmarks.peers import Orthanc, require_peers, running_orthanc, store
from scripts.benchmarks.studies import time_with_ingest

ASSOCIATIONS = (1, 4, 16)
LEAST_OVERLAP = 0.98
"""The share of an ingest during which the worker must be busy. It pauses between two studies."""
LONGEST_BACKLOG = 16


def beside_orthanc(context: BenchContext) -> Iterator[Comparison]:
    require_peers()
    with (
        running_orthanc(context, free_port(), logs_each=False) as orthanc,
        context.node(tasks=()) as node,
    ):
        study = context.study()
        ours = PeakMemory(node.process.with_children())
        theirs = PeakMemory(orthanc.process.with_children())

        def into_hyoid(associations: int) -> TimedRun:
            study.renew()
            ours.reset()
            seconds = store(study, node.port, CALLED, associations)
            node.require_whole(study)
            return TimedRun(seconds, megabytes=ours.peak())

        def into_orthanc(associations: int) -> TimedRun:
            study.renew()
            theirs.reset()
            seconds = store(study, orthanc.port, PACS_AE_TITLE, associations)
            if orthanc.count(study.uid) != len(study.files):
                raise HyoidError("Orthanc does not have every image that it was sent.")
            return TimedRun(seconds, megabytes=theirs.peak())

        for warm_up in (into_hyoid, into_orthanc):
            warm_up(1)
        for count in ASSOCIATIONS:
            name = f"ingest, {count} associations" if count > 1 else "ingest, 1 association"
            sides = partial(into_hyoid, count), partial(into_orthanc, count)
            hyoid, peer = interleaved(name, context.options.repeats, *sides)
            yield Comparison(name=name, hyoid=Timings.of(hyoid), peer=Timings.of(peer, "Orthanc"))


def during_analysis(context: BenchContext) -> Iterator[Comparison]:
    require_peers()
    name, repeats = "ingest while an analysis runs", context.options.repeats
    idle, busy, backlog = [], [], 1
    with context.node() as node, running_orthanc(context, node.pacs_port) as pacs:
        study = context.study()
        warm_up = time_with_ingest(node, study, pacs)
        spare = max(0, warm_up.seconds - 4 * warm_up.stages["ingest"])
        for turn in each_with_progress(name, range(repeats)):
            delay = spare * (turn + 0.5) / repeats  # so that each turn meets another stage
            while not (pair := _idle_and_busy(node, pacs, study, backlog, delay)):
                if (backlog := 2 * backlog) > LONGEST_BACKLOG:
                    raise HyoidError("The worker could not be kept busy for a whole ingest.")
            idle.append(pair[0])
            busy.append(pair[1])
    yield Comparison(
        name=name, hyoid=Timings.of(busy, "Hyoid, analysing"), peer=Timings.of(idle, "Hyoid, idle")
    )


def _idle_and_busy(
    node: BenchNode, pacs: Orthanc, study: PhantomStudy, backlog: int, delay: float
) -> tuple[TimedRun, TimedRun] | None:
    """Times two ingests. Returns None unless the worker's log shows it busy during the second."""
    node.worker.suspend()
    queued = {}
    for _ in range(backlog):
        study.renew()
        queued[study.uid] = store(study, node.port, CALLED)
    study.renew()
    node.worker.resume()
    time.sleep(delay)
    began = time.monotonic()
    seconds = store(study, node.port, CALLED)
    overlap = sum(
        max(0, min(end, began + seconds) - max(start, began))
        for start, end, _ in map(node.analysis, queued)
    )
    node.require_whole(study)
    for uid in (*queued, study.uid):
        node.time_results(uid, began, pacs.results)  # checks them, and leaves the node idle
    idle = next(iter(queued.values()))
    return (TimedRun(idle), TimedRun(seconds)) if overlap >= LEAST_OVERLAP * seconds else None
