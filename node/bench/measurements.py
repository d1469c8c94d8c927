"""What `hyoid bench` measures: the figures that are needed to size a server."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from node.base.progress import each_with_progress
from node.bench.context import BenchContext
from node.bench.figures import BenchFigure, TimedRun, Timings
from node.bench.processes import PeakMemory
from node.bench.scans import PhantomStudy
from node.bench.serving import result_receiver

SENDER_NOTE = "This includes the time of the Python sender. Hyoid can receive faster than this."


@dataclass(frozen=True)
class BenchPart:
    """A measurement. `--only` chooses it by `option`, and `studies_kept` is for each repeat."""

    option: str
    name: str
    measure: Callable[[BenchContext], Iterator[BenchFigure]]
    studies_kept: int = 2


def receiving(context: BenchContext) -> Iterator[BenchFigure]:
    name, options = "receiving a study", context.options
    study, runs = context.study(), []
    with context.node(tasks=()) as node:
        memory = PeakMemory(node.process.with_children())
        for _ in each_with_progress(name, range(options.warm_ups + options.repeats)):
            study.renew()
            memory.reset()
            began, acknowledged = node.send(study)
            node.require_whole(study)
            runs.append(TimedRun(acknowledged - began, megabytes=memory.peak()))
    yield BenchFigure(name=name, hyoid=Timings.of(runs[options.warm_ups :]), note=SENDER_NOTE)


def neck_on_cpu(context: BenchContext) -> Iterator[BenchFigure]:
    plain, compressed = context.study(), context.study(jpeg_2000=True)
    studies = {"study, uncompressed, CPU": plain, "study, JPEG 2000, CPU": compressed}
    return time_analyses(context, studies)


def neck_on_gpu(context: BenchContext) -> Iterator[BenchFigure]:
    context.environment(on_gpu=True)  # fails before the phantom is made
    return time_analyses(context, {"study, uncompressed, GPU": context.study()}, on_gpu=True)


def whole_body(context: BenchContext) -> Iterator[BenchFigure]:
    shape = context.options.shape.whole_body()
    return time_analyses(context, {f"study of {shape.slices} slices, CPU": context.study(shape)})


def time_analyses(
    context: BenchContext, studies: Mapping[str, PhantomStudy], on_gpu: bool = False
) -> Iterator[BenchFigure]:
    """Gives a figure for each of the named studies, from one node with both models."""
    with context.node(on_gpu=on_gpu) as node, result_receiver(node.pacs_port) as pacs:
        note = f"The peak is in addition to the {node.memory.idle:.0f} MB of the idle worker."
        for _ in range(context.options.warm_ups):
            node.time_study(context.study(), pacs)
        for name, study in studies.items():
            repeats = each_with_progress(name, range(context.options.repeats))
            runs = [node.time_study(study, pacs) for _ in repeats]
            yield BenchFigure(name=name, hyoid=Timings.of(runs), note=note)


PARTS = (
    BenchPart("ingest", "receiving a study", receiving),
    BenchPart("study", "study, CPU", neck_on_cpu),
    BenchPart("gpu", "study, GPU", neck_on_gpu),
    BenchPart("memory", "a whole-body study", whole_body, studies_kept=11),
)
