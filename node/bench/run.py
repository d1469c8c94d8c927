"""Runs the parts that were chosen, in a folder that is deleted afterwards."""

import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import psutil

from models.errors import HyoidError
from node.bench import ingest, machine, pieces, studies
from node.bench.figures import Figure, Gap, Report
from node.bench.processes import LackingError, program
from node.bench.scans import Syntax
from node.bench.workbench import Choices, Workbench, tell
from node.config.settings import LimitsSection

PEERS = ("storescu", "Orthanc")
MODELS_MEGABYTES = 2200
"""The bundles, and the copies that two nodes install."""


@dataclass(frozen=True)
class Trial:
    part: str
    name: str
    measure: Callable[[Workbench], Iterator[Figure]]
    programs: tuple[str, ...] = PEERS
    studies_kept: int = 2
    """On disk, for each repeat."""


_ON_A_GPU = partial(studies.beside_the_plain_recipe, syntaxes=[Syntax.UNCOMPRESSED], on_gpu=True)
TRIALS = (
    Trial("ingest", "ingest", ingest.beside_orthanc, studies_kept=2 * len(ingest.ASSOCIATIONS)),
    Trial("ingest", "ingest while an analysis runs", ingest.during_analysis, studies_kept=4),
    Trial("study", "study, CPU", studies.beside_the_plain_recipe, (*PEERS, "dcmcjpeg"), 3),
    Trial("gpu", "study, GPU", _ON_A_GPU),
    Trial("monai-deploy", "a whole study beside MONAI Deploy", studies.beside_monai_deploy),
    Trial("models", "VGG19, CPU", pieces.network, (), 0),
    Trial("gpu", "VGG19, GPU", partial(pieces.network, on_gpu=True), (), 0),
    Trial("models", "the record model", pieces.record_model, (), 0),
    Trial("memory", "memory", studies.as_slices_grow, studies_kept=studies.LONGER + 1),
    Trial("start", "start", pieces.commands, (), 0),
)


def run_benchmark(parts: Collection[str], choices: Choices, parent: Path) -> Report:
    """A trial that fails is reported, and the others go on."""
    trials, parent = [each for each in TRIALS if each.part in parts], parent.resolve()
    _require_room(parent, trials, choices)
    standard = Choices(choices.repeats, monai_deploy=choices.monai_deploy)
    report = Report(
        standard=choices == standard and choices.repeats >= Choices.repeats,
        repeats=choices.repeats,
        slices=choices.shape.slices,
        machine=machine.hardware(parent),
        versions=machine.versions(choices.monai_deploy),
    )
    with tempfile.TemporaryDirectory(prefix="hyoid-bench-", dir=parent) as folder:
        bench = Workbench(Path(folder), choices)
        for trial in trials:
            try:
                for name in trial.programs:
                    program(name)
                for figure in trial.measure(bench):
                    report.figures.append(figure)
            except LackingError as lack:
                report.not_measured.append(Gap(name=trial.name, reason=str(lack)))
            except (HyoidError, OSError, httpx.HTTPError, psutil.Error) as error:
                tell(f"{trial.name} failed: {error}")
                report.failed.append(Gap(name=trial.name, reason=str(error)))
    return report


def _require_room(folder: Path, trials: Collection[Trial], choices: Choices) -> None:
    if (kind := machine.file_system(folder)) in machine.IN_MEMORY:
        raise HyoidError(f"{folder} is on {kind}, where a sync is free. Give --folder on a disk.")
    kept = max(each.studies_kept for each in trials) * (choices.repeats + 1) + len(Syntax)
    needed = kept * choices.shape.megabytes + MODELS_MEGABYTES + LimitsSection().free_megabytes
    if (free := shutil.disk_usage(folder).free / 1e6) < needed:
        raise HyoidError(
            f"{folder} has {free / 1000:.1f} GB free, and this run needs {needed / 1000:.1f} GB. "
            "Give another --folder, or choose less with --only."
        )
