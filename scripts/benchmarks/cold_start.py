"""`hyoid analyze` from a cold start, beside an earlier commit's."""

import json
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from models.errors import HyoidError
from node.bench.context import BenchContext, NotMeasurableError
from node.bench.figures import TimedRun, Timings
from node.bench.processes import HYOID_COMMAND, WatchedProcess
from scripts.benchmarks.comparing import ROOT, Comparison, interleaved

EARLIER = "3d14736"


def beside_an_earlier_commit(context: BenchContext, ct: Path | None) -> Iterator[Comparison]:
    earlier, source = _checked_out(context.folder / EARLIER), ct or context.study().folder
    environment = context.environment() | {"PYTHONDONTWRITEBYTECODE": ""}

    def analyze(code: Path) -> TimedRun:
        out = context.folder / f"results-{code.name}"
        command = [*HYOID_COMMAND, "analyze", source, "--out", out]
        with WatchedProcess(
            "hyoid analyze", command, environment | {"PYTHONPATH": str(code)}
        ) as process:
            seconds = process.finish() - process.began
        if json.loads((out / "results.json").read_text())["studies"][0]["state"] != "assessed":
            raise HyoidError("The CT was not assessed. Give --ct a folder that holds a neck.")
        return TimedRun(seconds)

    name, sides = (
        "hyoid analyze, from a cold start",
        (partial(analyze, ROOT), partial(analyze, earlier)),
    )
    interleaved("warming up", context.options.warm_ups, *sides)
    now, before = interleaved(name, context.options.repeats, *sides)
    yield Comparison(name=name, hyoid=Timings.of(now), peer=Timings.of(before, f"commit {EARLIER}"))


def _checked_out(folder: Path) -> Path:
    archive = folder.with_suffix(".zip")
    command = ["git", "-C", ROOT, "archive", "-o", archive, EARLIER, "node", "handlers", "models"]
    try:
        with WatchedProcess("git", command) as git:
            git.finish()
    except (HyoidError, OSError) as error:
        raise NotMeasurableError(f"It needs git, and a clone that has commit {EARLIER}.") from error
    shutil.unpack_archive(archive, folder)
    return folder
