"""hyoid bench"""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from node.cli.options import JsonOption

PartName = StrEnum("PartName", ["ingest", "study", "gpu", "memory"])
RepeatsOption = Annotated[int, typer.Option(min=1, max=100, help="The runs for each median.")]
SlicesOption = Annotated[int, typer.Option(min=100, max=1000, help="The slices in the phantom CT.")]
FolderOption = Annotated[
    Path,
    typer.Option(exists=True, file_okay=False, writable=True, help="A disk for temporary files."),
]


def bench(
    only: Annotated[
        list[PartName] | None,
        typer.Option(metavar="PART", help=f"One of: {', '.join(PartName)}. May be repeated."),
    ] = None,
    repeats: RepeatsOption = 5,
    slices: SlicesOption = 300,
    folder: FolderOption = Path("/var/tmp"),
    as_json: JsonOption = False,
) -> None:
    """Time Hyoid on this server, with phantom studies. It reads no config and no patient data."""
    from node.bench.context import BenchOptions
    from node.bench.measurements import PARTS
    from node.bench.run import print_report, run_benchmark
    from node.bench.scans import ScanShape

    parts = [part for part in PARTS if not only or part.option in only]
    print_report(run_benchmark(parts, BenchOptions(repeats, ScanShape(slices)), folder), as_json)
