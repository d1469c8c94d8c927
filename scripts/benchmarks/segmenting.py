"""How long an imported nnU-Net model takes, beside nnU-Net's own predictor."""

import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np

from models.errors import HyoidError
from models.grid import Array, Grid
from models.runtime import has_bfloat16
from node.bench.context import BenchContext, NotMeasurableError
from node.bench.figures import TimedRun, Timings
from node.bench.processes import PYTHON, PeakMemory
from node.bench.scans import phantom
from scripts.benchmarks.comparing import AnsweringProcess, Comparison
from scripts.benchmarks.nnunet_folder import default_dataset, default_plans, write_results

LEAST_DICE = 0.99
LENGTH_MM = 256
REGIONS = {"scan": "the whole scan", "neck": "the neck"}


def beside_nnunet(context: BenchContext, on_gpu: bool = False) -> Iterator[Comparison]:
    """Each side runs once, because it takes minutes. On a GPU, a warm-up run comes first."""
    environment, where = context.environment(on_gpu), ", GPU" if on_gpu else ""
    if not find_spec("nnunetv2"):
        raise NotMeasurableError("nnunetv2 is not installed. It comes with Hyoid's `dev` extra.")
    plans = default_plans((4, 8), (48, 48, 48)) if context.options.backbone else default_plans()
    if context.options.backbone:
        plans["configurations"]["3d_fullres"]["spacing"] = [4.0] * 3
    model = write_results(context.folder / f"nnunet-{on_gpu}", plans, default_dataset())
    ct = _write_nifti(_neck(phantom(context.options.shape).ct), context.folder / "neck.nii")

    def side(name: str) -> AnsweringProcess:
        command = [*PYTHON, "-m", "scripts.benchmarks.segmenting_sides", name, model, ct]
        return AnsweringProcess(name, command, environment)

    def timed(process: AnsweringProcess, memory: PeakMemory, **options: object) -> TimedRun:
        if on_gpu:
            process.ask(out=out, **options)
        memory.reset()
        return TimedRun(process.ask(out=out, **options), megabytes=memory.peak())

    out = context.folder / "labels.npy"
    print("Running nnU-Net's predictor", file=sys.stderr)
    with side("nnunet") as process:
        process.ready()
        peer = Timings.of([timed(process, PeakMemory(process.with_children()))], "nnU-Net")
    expected = np.load(out)
    with side("hyoid") as process:
        process.ready()
        memory = PeakMemory(process.with_children())
        for is_checked in (True, False) if has_bfloat16() and not on_gpu else (True,):
            for region, covered in REGIONS.items():
                name = f"outlines in {covered}{where if is_checked else ', if bfloat16 is kept'}"
                print(f"Running {name}", file=sys.stderr)
                run = timed(process, memory, region=region, is_checked=is_checked)
                note = None
                if region == "scan":
                    dice = _lowest_dice(np.load(out), expected)
                    note = f"{'lowest Dice':<18}{dice:.4f}"
                    if is_checked and dice < LEAST_DICE:
                        raise HyoidError(f"The masks differ from nnU-Net's: Dice {dice:.4f}.")
                yield Comparison(name=name, hyoid=Timings.of([run]), peer=peer, note=note)


def _neck(ct: Grid) -> Grid:
    """The top of the phantom. The rest only repeats its shoulders."""
    first = len(ct.values) - int(LENGTH_MM / ct.spacing[2])
    return Grid(ct.values[first:], ct.position(np.array([first, 0, 0])), ct.spacing)


def _write_nifti(ct: Grid, path: Path) -> Path:
    affine = np.diag([*(ct.spacing * (-1, -1, 1)), 1])
    affine[:3, 3] = ct.origin * (-1, -1, 1)
    nibabel.save(nibabel.Nifti1Image(ct.values.T, affine), path)
    return path


def _lowest_dice(ours: Array, theirs: Array) -> float:
    pairs = ((ours == label, theirs == label) for label in range(1, int(theirs.max()) + 1))
    return min(float(2 * (a & b).sum() / (a.sum() + b.sum())) for a, b in pairs)
