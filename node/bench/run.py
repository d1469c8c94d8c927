"""Runs the chosen parts of the benchmark, in a folder that is deleted afterwards."""

import os
import platform
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import psutil
import torch

from models.errors import HyoidError
from node.bench.context import BenchContext, BenchOptions, NotMeasurableError
from node.bench.figures import BenchReport, MissingFigure
from node.bench.measurements import BenchPart
from node.config.settings import LimitsSection

LIBRARIES = ("hyoid", "torch", "monai", "timm", "numpy", "pydicom", "pynetdicom", "highdicom")
IN_MEMORY = ("tmpfs", "ramfs")
FIXED_MEGABYTES = 2700
"""The disk space for the models, for the copies that nodes install, and for three phantoms."""


def run_benchmark(parts: Sequence[BenchPart], options: BenchOptions, parent: Path) -> BenchReport:
    """Runs each part. A part that fails is listed in the report, and the others still run."""
    if sys.platform != "linux":
        raise HyoidError("The benchmark runs only on Linux, because it reads memory from /proc.")
    _require_room(parent := parent.resolve(), parts, options)
    for each in (signal.SIGTERM, signal.SIGHUP):  # so that they clean up, as Ctrl-C does
        signal.signal(each, signal.default_int_handler)
    report = BenchReport(
        standard=options == BenchOptions(max(options.repeats, BenchOptions.repeats)),
        repeats=options.repeats,
        slices=options.shape.slices,
        machine=_hardware(parent),
        versions={"python": platform.python_version()} | {x: version(x) for x in LIBRARIES},
    )
    with tempfile.TemporaryDirectory(prefix="hyoid-bench-", dir=parent) as folder:
        context = BenchContext(Path(folder), options)
        for part in parts:
            try:
                for figure in part.measure(context):
                    report.figures.append(figure)
            except NotMeasurableError as error:
                report.not_measured.append(MissingFigure(name=part.name, reason=str(error)))
            except (HyoidError, OSError, psutil.Error) as error:
                print(f"{part.name} failed: {error}", file=sys.stderr)
                report.failed.append(MissingFigure(name=part.name, reason=str(error)))
    return report


def print_report(report: BenchReport, as_json: bool) -> None:
    """Prints the report, and then raises an error if any part failed."""
    print(report.model_dump_json(indent=2) if as_json else "\n".join(report.lines()))
    if report.failed:
        raise HyoidError(f"Failed: {'; '.join(each.name for each in report.failed)}.")


def _require_room(folder: Path, parts: Sequence[BenchPart], options: BenchOptions) -> None:
    if (kind := _file_system(folder)) in IN_MEMORY:
        raise HyoidError(f"{folder} is in memory ({kind}). Give a --folder that is on a disk.")
    kept = max(each.studies_kept for each in parts) * (options.repeats + 1)
    needed = kept * options.shape.megabytes + FIXED_MEGABYTES + LimitsSection().free_megabytes
    if (free := shutil.disk_usage(folder).free / 1e6) < needed:
        raise HyoidError(
            f"{folder} has {free / 1000:.1f} GB free, and this run needs {needed / 1000:.1f} GB. "
            "Give another --folder, or choose fewer parts with --only."
        )


def _hardware(folder: Path) -> dict[str, str]:
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores, {torch.get_num_threads()} threads for PyTorch"
    return {
        "processor": f"{named[1] if named else platform.machine()}; {cores}",
        "memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else "none",
        "file_system": _file_system(folder),
        "system": platform.platform(),
        "load_at_start": f"{os.getloadavg()[0]:.1f}",
    }


def _file_system(folder: Path) -> str:
    above = [m for m in psutil.disk_partitions(True) if folder.is_relative_to(m.mountpoint)]
    above.sort(key=lambda mount: len(mount.mountpoint))  # of two at one path, the later counts
    return str(above[-1].fstype) if above else "unknown"
