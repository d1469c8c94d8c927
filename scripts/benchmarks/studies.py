"""How long a study takes to be answered, beside the plain recipe and MONAI Deploy."""

import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from models.errors import HyoidError
from node.bench.context import BenchContext, NotMeasurableError
from node.bench.figures import TimedRun, Timings
from node.bench.processes import PYTHON, PeakMemory
from node.bench.scans import PhantomStudy
from node.bench.serving import CALLED, OTHER_RESULTS, BenchNode, ResultsOf, result_receiver
from node.bench.untrained import CLASSES
from node.demo.peers import LOOPBACK, PACS_AE_TITLE
from node.storage.overview import stored_results
from scripts.benchmarks.comparing import (
    ROOT,
    AnsweringProcess,
    Comparison,
    bundle_folder,
    interleaved,
)
from scripts.benchmarks.peers import (
    PLAIN_AE_TITLE,
    Orthanc,
    Syntax,
    require_peers,
    running_orthanc,
    store_and_watch,
    study_in,
)

MOST_DIFFERENCE = 0.01
"""With a larger difference, the two sides cannot have read the same slices and weights."""
NO_MONAI_DEPLOY = (
    "Install monai-deploy-app-sdk in a venv of its own, as the manual says, and give "
    "--monai-deploy VENV/bin/python."
)

Probabilities = dict[str, list[float]]
"""By task, in the order of its classes."""


def time_with_ingest(node: BenchNode, study: PhantomStudy, pacs: Orthanc) -> TimedRun:
    """Times a study from the start of storescu."""
    study.renew()
    node.memory.reset()
    began, acknowledged = store_and_watch(study, node.port, CALLED)
    run, ingest = node.time_results(study.uid, acknowledged, pacs.results), acknowledged - began
    return TimedRun(ingest + run.seconds, {"ingest": ingest, **run.stages}, run.megabytes)


def time_after_ingest(node: BenchNode, study: PhantomStudy, pacs: Orthanc) -> TimedRun:
    """Times a study from the last acknowledgement that storescu got."""
    return _without("ingest", time_with_ingest(node, study, pacs))


def _without(stage: str, run: TimedRun) -> TimedRun:
    stages = dict(run.stages)
    return TimedRun(run.seconds - stages.pop(stage), stages, run.megabytes)


def largest_difference(ours: Probabilities, theirs: Probabilities) -> float:
    """The largest difference between two sides' probabilities. A large one is an error."""
    difference = float(np.max([np.abs(np.subtract(ours[t], theirs[t])).max() for t in ours]))
    if not difference <= MOST_DIFFERENCE:  # written so that NaN fails too
        raise HyoidError(f"The two sides' probabilities are {difference:.3f} apart.")
    return difference


def _hyoids_answer(node: BenchNode, pacs: ResultsOf, uid: str) -> tuple[Probabilities, list[int]]:
    """Hyoid's probabilities, and its number of heatmaps for each task. A peer must match both."""
    findings = json.loads(stored_results(node.store, uid))["findings"]
    found = {each["handler"]: list(each["probabilities"].values()) for each in findings}
    heatmaps = Counter(series for _, series in pacs(uid) if "heatmap" in series)
    return {task: found[task] for task in node.tasks}, list(heatmaps.values())


@contextmanager
def _pacs_and_timer(
    context: BenchContext, node: BenchNode, has_peers: bool
) -> Iterator[tuple[ResultsOf, Callable[[PhantomStudy], TimedRun]]]:
    if has_peers:
        with running_orthanc(context, node.pacs_port) as orthanc:
            yield orthanc.results, partial(time_after_ingest, node, pacs=orthanc)
    else:
        with result_receiver(node.pacs_port) as results_of:
            yield results_of, partial(node.time_study, pacs=results_of)


def beside_the_plain_recipe(
    context: BenchContext, syntaxes: Sequence[Syntax] = tuple(Syntax), on_gpu: bool = False
) -> Iterator[Comparison]:
    """On a GPU it needs no other program, so that a machine with no network can run it."""
    environment = context.environment(on_gpu)
    if not on_gpu:
        require_peers()
    bundles = [bundle_folder(context, task) for task in CLASSES]
    command = [*PYTHON, "-m", "scripts.benchmarks.plain.app", *bundles]
    with (
        AnsweringProcess("The plain recipe", command, environment) as peer,
        context.node(on_gpu=on_gpu) as node,
        _pacs_and_timer(context, node, has_peers=not on_gpu) as (results_of, time_study),
    ):
        peer.ready()
        memory, differences = PeakMemory(peer.with_children()), []
        address = LOOPBACK, node.pacs_port, PLAIN_AE_TITLE, PACS_AE_TITLE

        def plain(study: PhantomStudy) -> TimedRun:
            ours, heatmaps = _hyoids_answer(node, results_of, study.uid)  # it has had its turn
            study.renew()
            memory.reset()
            began = time.monotonic()
            answer = peer.ask(folder=study.folder, heatmaps=heatmaps, address=address)
            arrivals = [at for at, _ in results_of(study.uid)]
            if len(arrivals) != OTHER_RESULTS + sum(heatmaps):
                raise HyoidError("The plain recipe did not store all of its results.")
            differences.append(largest_difference(ours, answer["probabilities"]))
            return TimedRun(max(arrivals) - began, answer["stages"], memory.peak())

        for syntax in syntaxes:
            name, study = (
                f"study, {syntax}, {'GPU' if on_gpu else 'CPU'}",
                study_in(context, syntax),
            )
            sides = partial(time_study, study), partial(plain, study)
            differences.clear()
            if syntax == syntaxes[0]:
                interleaved("warming up", context.options.warm_ups, *sides)
            hyoid, theirs = interleaved(name, context.options.repeats, *sides)
            yield Comparison(
                name=name,
                hyoid=Timings.of(hyoid),
                peer=Timings.of(theirs, "the plain recipe"),
                probability_difference=max(differences),
            )


def beside_monai_deploy(context: BenchContext, python: Path | None) -> Iterator[Comparison]:
    if python is None:
        raise NotMeasurableError(NO_MONAI_DEPLOY)
    require_peers()
    # The SDK's packages must be found first, so this repository goes last on the path.
    start = f"import sys; sys.path.append({str(ROOT)!r}); "
    start += "from scripts.benchmarks.plain.deploy import main; main()"
    command = [python, "-I", "-c", start, bundle_folder(context, "staging")]
    with context.node(["staging"]) as node, running_orthanc(context, node.pacs_port) as pacs:
        study, differences = context.study(), []

        def deploy() -> TimedRun:
            ours, heatmaps = _hyoids_answer(node, pacs.results, study.uid)  # it has had its turn
            with (
                tempfile.TemporaryDirectory(dir=context.folder) as out,
                AnsweringProcess("The app", command, context.environment()) as app,
            ):
                start_up = app.ready() - app.began
                (memory := PeakMemory(app.with_children())).reset()
                began = time.monotonic()
                answer = app.ask(folder=study.folder, heatmaps=heatmaps, out=out)
                seconds = time.monotonic() - began
                if len(list(Path(out).iterdir())) != OTHER_RESULTS + sum(heatmaps):
                    raise HyoidError("The app on MONAI Deploy did not write all of its results.")
                differences.append(largest_difference(ours, answer["probabilities"]))
                stages = {"start-up": start_up, **answer["stages"]}
                stages["the SDK's operators"] = seconds - sum(answer["stages"].values())
                return TimedRun(start_up + seconds, stages, memory.peak())

        with_hyoid = partial(time_with_ingest, node, study, pacs)
        interleaved("warming up", context.options.warm_ups, with_hyoid)
        hyoid, cold = interleaved(
            "beside MONAI Deploy", context.options.repeats, with_hyoid, deploy
        )
    for how, runs in (("with", cold), ("without", [_without("start-up", run) for run in cold])):
        yield Comparison(
            name=f"a whole study, one model, beside MONAI Deploy {how} its start-up",
            hyoid=Timings.of(hyoid),
            peer=Timings.of(runs, "MONAI Deploy"),
            probability_difference=max(differences),
        )


def as_slices_grow(context: BenchContext) -> Iterator[Comparison]:
    """Each size has its own node, so the long scan's memory is not counted for the neck."""
    require_peers()
    neck, body = context.study(), context.study(context.options.shape.whole_body())
    with (
        context.node() as one,
        running_orthanc(context, one.pacs_port) as ones_pacs,
        context.node() as other,
        running_orthanc(context, other.pacs_port) as others_pacs,
    ):
        on_one = partial(time_after_ingest, one, pacs=ones_pacs)
        on_other = partial(time_after_ingest, other, pacs=others_pacs)
        interleaved(
            "warming up", context.options.warm_ups, partial(on_one, neck), partial(on_other, neck)
        )
        short, long = interleaved(
            "memory", context.options.repeats, partial(on_one, neck), partial(on_other, body)
        )
    yield Comparison(
        name="memory and time, a whole body beside a neck",
        hyoid=Timings.of(long, f"{len(body.files)} slices"),
        peer=Timings.of(short, f"{len(neck.files)} slices"),
    )
