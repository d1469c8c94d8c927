"""hyoid bench"""

import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli.options import JsonOption


class Part(StrEnum):
    INGEST = "ingest"
    STUDY = "study"
    GPU = "gpu"
    MONAI_DEPLOY = "monai-deploy"
    MODELS = "models"
    MEMORY = "memory"
    START = "start"


def bench(
    only: Annotated[
        list[Part] | None,
        typer.Option(metavar="PART", help=f"One of: {', '.join(Part)}. May be given again."),
    ] = None,
    repeats: Annotated[int, typer.Option(min=1, max=100, help="Runs for each median.")] = 5,
    slices: Annotated[int, typer.Option(min=100, max=1000, help="In the phantom's CT.")] = 300,
    folder: Annotated[
        Path,
        typer.Option(
            exists=True, file_okay=False, writable=True, help="For temporary files, on a disk."
        ),
    ] = Path("/var/tmp"),
    monai_deploy: Annotated[
        Path | None,
        typer.Option(
            metavar="PYTHON", exists=True, dir_okay=False, help="One with monai-deploy-app-sdk."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time Hyoid beside its peers, on phantoms. Touches no site's data; takes half an hour."""
    if sys.platform != "linux":
        raise HyoidError("The benchmark runs on Linux alone, as it reads memory from /proc.")
    for each in (signal.SIGTERM, signal.SIGHUP):  # so that they clean up, as Ctrl-C does
        signal.signal(each, signal.default_int_handler)
    from node.bench.run import run_benchmark
    from node.bench.scans import Shape
    from node.bench.workbench import Choices

    choices = Choices(repeats, Shape(slices), monai_deploy and monai_deploy.absolute())
    report = run_benchmark(only or list(Part), choices, folder)
    print(report.model_dump_json(indent=2) if as_json else "\n".join(report.lines()))
    if report.failed:
        raise HyoidError(f"Failed: {'; '.join(each.name for each in report.failed)}.")
