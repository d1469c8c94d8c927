"""How long a study takes to come in."""

import time
from collections.abc import Iterator
from functools import partial

from models.errors import HyoidError
from node.base.progress import each_with_progress
from node.bench.figures import HYOID, Figure, Run, Side, interleaved
from node.bench.peers import Orthanc, store
from node.bench.processes import Memory
from node.bench.scans import Study
from node.bench.serving import CALLED, Node
from node.bench.workbench import Workbench
from node.demo.peers import PACS_AE_TITLE

ASSOCIATIONS = (1, 4, 16)
LEAST_OVERLAP = 0.98
"""Of an ingest, with analyses. The worker pauses for a moment between two."""
LONGEST_BACKLOG = 16


def beside_orthanc(bench: Workbench) -> Iterator[Figure]:
    with bench.orthanc(is_archive=False) as orthanc, bench.node(None, tasks=()) as node:
        study = bench.study()
        ours, theirs = Memory(node.process.family()), Memory(orthanc.process.family())

        def into_hyoid(associations: int) -> Run:
            study.renew()
            ours.reset()
            seconds = store(study, node.port, CALLED, associations)
            node.require_whole(study)
            return Run(seconds, megabytes=ours.peak())

        def into_orthanc(associations: int) -> Run:
            study.renew()
            theirs.reset()
            seconds = store(study, orthanc.port, PACS_AE_TITLE, associations)
            if orthanc.count(study.uid) != len(study.files):
                raise HyoidError("Orthanc does not have every image that it was sent.")
            return Run(seconds, megabytes=theirs.peak())

        for warm_up in (into_hyoid, into_orthanc):
            warm_up(1)
        for count in ASSOCIATIONS:
            name = f"ingest, {count} association{'s' * (count > 1)}"
            hyoid, peer = interleaved(
                name, bench.repeats, partial(into_hyoid, count), partial(into_orthanc, count)
            )
            figure = Figure(name=name, hyoid=Side.of(HYOID, hyoid), peer=Side.of("Orthanc", peer))
            figure.must_reach("0.9 x its time", figure.is_within(0.9))
            yield figure.goal("0.5 x its time", figure.is_within(0.5))


def during_analysis(bench: Workbench) -> Iterator[Figure]:
    name, idle, busy, backlog = "ingest while an analysis runs", [], [], 1
    with bench.orthanc() as archive, bench.node(archive) as node:
        study = bench.study()
        warm_up = node.study(study, archive, with_ingest=True)[0]
        spare = max(0, warm_up.seconds - 4 * warm_up.stages["ingest"])
        for turn in each_with_progress(name, range(bench.repeats)):
            delay = spare * (turn + 0.5) / bench.repeats  # so each meets another stage
            while not (pair := _idle_and_busy(node, archive, study, backlog, delay)):
                if (backlog := 2 * backlog) > LONGEST_BACKLOG:
                    raise HyoidError("The worker could not be kept busy for a whole ingest.")
            idle.append(pair[0])
            busy.append(pair[1])
    figure = Figure(
        name=name, hyoid=Side.of("Hyoid, analysing", busy), peer=Side.of("Hyoid, idle", idle)
    )
    yield figure.must_reach("1.5 x the time when idle", figure.is_within(1.5))


def _idle_and_busy(
    node: Node, archive: Orthanc, study: Study, backlog: int, delay: float
) -> tuple[Run, Run] | None:
    """None unless the worker's own log shows that it was at work throughout the second."""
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
        max(0, min(each.ended, began + seconds) - max(each.began, began))
        for each in map(node.analysis, queued)
    )
    node.require_whole(study)
    for uid in (*queued, study.uid):
        node.analysis(uid)
        node.results(uid, archive)
    idle = next(iter(queued.values()))
    return (Run(idle), Run(seconds)) if overlap >= LEAST_OVERLAP * seconds else None
