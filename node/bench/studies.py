"""How long a study takes to be answered, and with how much memory."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from models.errors import HyoidError
from node.bench.figures import HYOID, Figure, Run, Side, interleaved
from node.bench.peers import PLAIN_AE_TITLE
from node.bench.processes import PYTHON, LackingError, Memory, Process
from node.bench.scans import Shape, Study, Syntax
from node.bench.serving import Node, Probabilities, Results
from node.bench.workbench import Workbench, tell
from node.demo.peers import LOOPBACK, PACS_AE_TITLE

MOST_DIFFERENCE = 0.02
"""Any further apart, and the two sides did not read the same slices with the same weights."""
LONGER, WHOLE_BODY_MM = 10, 1800
FLAT = 1.2
NO_MONAI_DEPLOY = (
    "Install monai-deploy-app-sdk in a venv of its own, as the manual says, and give "
    "--monai-deploy VENV/bin/python."
)


class Contest:
    """Hyoid goes first. Its peer must then make as many images, and give the same answers."""

    def __init__(self, hyoid: Callable[[], tuple[Run, Results]]) -> None:
        self._hyoid, self.difference = hyoid, 0.0

    def hyoid(self) -> Run:
        run, self.results = self._hyoid()
        return run

    def compare(self, theirs: Probabilities) -> None:
        for task, ours in self.results.probabilities.items():
            difference = float(np.abs(np.subtract(ours, theirs[task])).max())
            if not difference <= MOST_DIFFERENCE:
                raise HyoidError(
                    f"The two sides' probabilities for {task} are {difference:.3f} apart."
                )
            self.difference = max(self.difference, difference)

    def figure(self, name: str, ours: Sequence[Run], peer: Side) -> Figure:
        hyoid = Side.of(HYOID, ours)
        return Figure(name=name, hyoid=hyoid, peer=peer, probability_difference=self.difference)


def beside_the_plain_recipe(
    bench: Workbench, syntaxes: Sequence[Syntax] = tuple(Syntax), on_gpu: bool = False
) -> Iterator[Figure]:
    environment = bench.environment(on_gpu)
    command = [*PYTHON, "-m", "node.bench.plain.app", *map(bench.bundle_folder, bench.models)]
    with (
        bench.orthanc() as archive,
        Process("The plain recipe", command, environment) as peer,
        bench.node(archive, on_gpu=on_gpu) as node,
    ):
        peer.ready()
        memory = Memory(peer.family())
        address = LOOPBACK, archive.port, PLAIN_AE_TITLE, PACS_AE_TITLE

        def plain(study: Study, contest: Contest) -> Run:
            study.renew()
            memory.reset()
            began, heatmaps = time.monotonic(), contest.results.heatmaps
            answer = peer.ask(folder=study.folder, heatmaps=heatmaps, address=address)
            stored = archive.stored_at(study.uid, 2 + sum(heatmaps))
            contest.compare(answer["probabilities"])
            return Run(stored - began, answer["stages"], memory.peak())

        for syntax in syntaxes:
            name, study = f"study, {syntax}, {'GPU' if on_gpu else 'CPU'}", bench.study(syntax)
            contest = Contest(partial(node.study, study, archive))
            sides = contest.hyoid, partial(plain, study, contest)
            if syntax == syntaxes[0]:
                interleaved("warming up", 1, *sides)
            ours, theirs = interleaved(name, bench.repeats, *sides)
            figure = contest.figure(name, ours, Side.of("the plain recipe", theirs))
            if on_gpu:
                figure.must_reach("5 x faster", figure.is_within(1 / 5))
                yield figure.goal("under 1 s", figure.hyoid.seconds.median < 1)
            else:
                figure.must_reach("4 x faster", figure.is_within(1 / 4))
                yield figure.goal("8 x faster", figure.is_within(1 / 8))


def beside_monai_deploy(bench: Workbench) -> Iterator[Figure]:
    if (python := bench.choices.monai_deploy) is None:
        raise LackingError(NO_MONAI_DEPLOY)
    # Hyoid's folder comes last, as it may hold all the packages of Hyoid's own venv.
    start = f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); "
    start += "from node.bench.plain.deploy import main; main()"
    command = [python, "-I", "-c", start, bench.bundle_folder("staging")]
    with bench.orthanc() as archive, bench.node(archive, ["staging"]) as node:
        study = bench.study()
        contest = Contest(partial(node.study, study, archive, with_ingest=True))

        def deploy() -> Run:
            with bench.scratch() as out, Process("The app", command, bench.environment()) as app:
                start_up = app.ready() - app.began
                (memory := Memory(app.family())).reset()
                began, heatmaps = time.monotonic(), contest.results.heatmaps
                answer = app.ask(folder=study.folder, heatmaps=heatmaps, out=out)
                seconds = time.monotonic() - began
                if len(list(out.iterdir())) != 2 + sum(heatmaps):
                    raise HyoidError("The app on MONAI Deploy did not write all of its results.")
                contest.compare(answer["probabilities"])
                stages = {"start-up": start_up, **answer["stages"]}
                stages["the SDK's operators"] = seconds - sum(answer["stages"].values())
                return Run(start_up + seconds, stages, memory.peak())

        tell("Warming up")
        contest.hyoid()
        ours, cold = interleaved("beside MONAI Deploy", bench.repeats, contest.hyoid, deploy)
    name = "a whole study, one model, beside MONAI Deploy"
    figure = contest.figure(f"{name} with its start-up", ours, Side.of("MONAI Deploy", cold))
    yield figure.must_reach("faster", figure.is_within(1)).goal(
        "10 x faster", figure.is_within(0.1)
    )
    warm = Side.of("MONAI Deploy", [_without("start-up", run) for run in cold])
    figure = contest.figure(f"{name} without its start-up", ours, warm)
    yield figure.must_reach("faster", figure.is_within(1))


def _without(stage: str, run: Run) -> Run:
    stages = dict(run.stages)
    return Run(run.seconds - stages.pop(stage), stages, run.megabytes)


def whole_body(neck: Shape) -> Shape:
    return replace(neck, slices=LONGER * neck.slices, length_mm=WHOLE_BODY_MM)


def as_slices_grow(bench: Workbench) -> Iterator[Figure]:
    """Each size has a node, so that what the long scan leaves is not charged to the short."""
    shapes = bench.choices.shape, whole_body(bench.choices.shape)
    with bench.orthanc() as archive, bench.node(archive) as one, bench.node(archive) as other:
        neck, body = (bench.study(shape=each) for each in shapes)

        def run(node: Node, study: Study) -> Run:
            return node.study(study, archive)[0]

        interleaved("warming up", 1, partial(run, one, neck), partial(run, other, neck))
        runs = interleaved(
            "memory", bench.repeats, partial(run, one, neck), partial(run, other, body)
        )
    short, long = (Side.of(f"{s.slices} slices", r) for s, r in zip(shapes, runs, strict=True))
    if not (short.peak_megabytes and long.peak_megabytes):
        raise LackingError("This kernel cannot reset a peak: run it where /proc has clear_refs.")
    least, most = short.peak_megabytes.median, long.peak_megabytes.median
    figure = Figure(name="memory and time, a whole body beside a neck", hyoid=long, peer=short)
    figure.must_reach(f"under 1 GB at {short.name}", least < 1000)
    figure.must_reach("time at most linear", figure.is_within(LONGER))
    figure.must_reach("memory at most linear", most <= LONGER * least)
    yield figure.goal(f"memory flat (within {FLAT} x)", most <= FLAT * least)
