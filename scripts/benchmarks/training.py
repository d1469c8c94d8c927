"""How fast Hyoid trains beside a plain MONAI loop, and how its memory grows with the cohort."""

from collections.abc import Iterator, Mapping
from functools import partial

from node.base.start_up import HUGE_PAGES
from node.bench.context import BenchContext
from node.bench.figures import TimedRun, Timings
from node.bench.processes import PYTHON, PeakMemory
from scripts.benchmarks.comparing import AnsweringProcess, Comparison, interleaved

STEPS = {"outlines": 10, "stacks": 30}
NAMES = {"outlines": "a segmenter", "stacks": "a classifier with the small backbone"}
COHORTS = (200, 2000)


def beside_a_plain_loop(
    context: BenchContext, on_gpu: bool = False, steps: Mapping[str, int] = STEPS
) -> Iterator[Comparison]:
    for kind, count in steps.items():
        name = f"training {NAMES[kind]}, a sample, {'GPU' if on_gpu else 'CPU'}"
        with _side(context, on_gpu, kind) as ours, _side(context, on_gpu, kind, "plain") as theirs:
            ours.ready(), theirs.ready()
            sides = (partial(_seconds, each, steps=count) for each in (ours, theirs))
            hyoid, plain = interleaved(name, context.options.repeats, *sides)
        yield Comparison(name=name, hyoid=Timings.of(hyoid), peer=Timings.of(plain, "a plain loop"))


def as_the_cohort_grows(
    context: BenchContext, sizes: tuple[int, int] = COHORTS
) -> Iterator[Comparison]:
    """Each size runs once, in a process of its own."""
    timings = []
    for count in sizes:
        with _side(context, False, "cohort") as process:
            process.ready()
            (memory := PeakMemory(process.with_children())).reset()
            run = TimedRun(process.ask(count=count), megabytes=memory.peak())
        timings.append(Timings.of([run], f"{count:,} patients"))
    note = f"The peaks are in addition to {memory.idle:.0f} MB for the program itself."
    yield Comparison(
        name="training the default CT model", hyoid=timings[1], peer=timings[0], note=note
    )


def _side(context: BenchContext, on_gpu: bool, *which: str) -> AnsweringProcess:
    command = [*PYTHON, "-m", "scripts.benchmarks.training_sides", context.folder, *which]
    as_in_hyoid_train = {} if "plain" in which else {HUGE_PAGES: "1"}
    return AnsweringProcess(
        " ".join(which), command, context.environment(on_gpu) | as_in_hyoid_train
    )


def _seconds(process: AnsweringProcess, **question: object) -> TimedRun:
    return TimedRun(process.ask(**question))
