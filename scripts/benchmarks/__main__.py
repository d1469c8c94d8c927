"""The command that gives every figure under "Speed" in docs/reference/figures.md."""

import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.bench.context import BenchOptions
from node.bench.measurements import BenchPart
from node.bench.run import print_report, run_benchmark
from node.bench.scans import ScanShape
from node.cli.bench import FolderOption, RepeatsOption, SlicesOption
from node.cli.options import JsonOption
from scripts.benchmarks import (
    cold_start,
    components,
    ingest,
    large_studies,
    peers,
    scale,
    segmenting,
    studies,
    training,
)


class PartName(StrEnum):
    """What `--only` can choose."""

    INGEST = "ingest"
    STUDY = "study"
    GPU = "gpu"
    MONAI_DEPLOY = "monai-deploy"
    MODELS = "models"
    NNUNET = "nnunet"
    MEMORY = "memory"
    LARGE = "large"
    SCALE = "scale"
    TRAINING = "training"
    START = "start"
    ANALYZE = "analyze"


app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def parts(monai_deploy: Path | None = None, ct: Path | None = None) -> list[BenchPart]:
    """Every measurement, in the order in which they run."""
    on_gpu = partial(
        studies.beside_the_plain_recipe, syntaxes=[peers.Syntax.UNCOMPRESSED], on_gpu=True
    )
    beside_deploy = partial(studies.beside_monai_deploy, python=monai_deploy)
    return [
        BenchPart("ingest", "ingest", ingest.beside_orthanc, 2 * len(ingest.ASSOCIATIONS)),
        BenchPart("ingest", "ingest while an analysis runs", ingest.during_analysis, 4),
        BenchPart("study", "study, CPU", studies.beside_the_plain_recipe, 3),
        BenchPart("gpu", "study, GPU", on_gpu),
        BenchPart("monai-deploy", "a whole study beside MONAI Deploy", beside_deploy),
        BenchPart("models", "VGG19, CPU", components.network, 0),
        BenchPart("gpu", "VGG19, GPU", partial(components.network, on_gpu=True), 0),
        BenchPart("models", "the record model", components.record_model, 0),
        BenchPart("nnunet", "outlines beside nnU-Net", segmenting.beside_nnunet, 0),
        BenchPart("gpu", "outlines, GPU", partial(segmenting.beside_nnunet, on_gpu=True), 0),
        BenchPart("memory", "memory", studies.as_slices_grow, 11),
        BenchPart("large", "an Enhanced CT", large_studies.enhanced_ct, 3),
        BenchPart("large", "a study behind other work", large_studies.behind_other_work, 10),
        BenchPart("scale", "many studies", scale.with_many_studies, 1),
        BenchPart("training", "training, CPU", training.beside_a_plain_loop, 0),
        BenchPart("gpu", "training, GPU", partial(training.beside_a_plain_loop, on_gpu=True), 0),
        BenchPart("training", "memory in training", training.as_the_cohort_grows, 5),
        BenchPart("start", "start", components.commands, 0),
        BenchPart(
            "analyze", "hyoid analyze", partial(cold_start.beside_an_earlier_commit, ct=ct), 0
        ),
    ]


@app.command()
def compare(
    only: Annotated[
        list[PartName] | None,
        typer.Option(metavar="PART", help=f"One of: {', '.join(PartName)}. May be repeated."),
    ] = None,
    repeats: RepeatsOption = 5,
    slices: SlicesOption = 300,
    folder: FolderOption = Path("/var/tmp"),
    monai_deploy: Annotated[
        Path | None,
        typer.Option(
            metavar="PYTHON",
            exists=True,
            dir_okay=False,
            help="A Python that has monai-deploy-app-sdk.",
        ),
    ] = None,
    ct: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", exists=True, help="A neck CT for `analyze`. Default: the phantom."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time Hyoid beside its peers, with phantom studies. It takes an hour on 2 cores."""
    python = monai_deploy and monai_deploy.absolute()
    versions = peers.versions(python)
    chosen = [
        part for part in parts(python, ct and ct.absolute()) if not only or part.option in only
    ]
    report = run_benchmark(chosen, BenchOptions(repeats, ScanShape(slices)), folder)
    report.versions |= versions
    print_report(report, as_json)


if __name__ == "__main__":
    try:
        app()
    except HyoidError as error:
        sys.exit(str(error))
