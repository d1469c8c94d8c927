"""Writes classifier cohort tables for OpenKBP: python scripts/openkbp_labels.py OPENKBP OUT

Each label says where the centre of the high-dose target, ptv70.nii.gz, lies from the point midway
between the two contoured parotids. The classes are called a and b, so their names tell nothing.

- side.csv: more than 8 mm to the left (a) or to the right (b). Other patients are left out.
- height.csv: more (a) or less (b) than 35 mm below the parotids.
- central.csv: within 12 mm of the midline (a), or further out (b).

`mask_lesion` is the target. The columns that begin with `trivial_` are measures of the whole scan
that a label could be guessed from without seeing the disease.
"""

import csv
import sys
from pathlib import Path
from typing import Any

import numpy as np

from models.grid import Array
from node.base.progress import each_with_progress
from node.imaging.nifti import read_nifti

SIDE_MM, CENTRAL_MM, LOW_MM = 8.0, 12.0, 35.0
PAROTIDS = ("parotid_left.nii.gz", "parotid_right.nii.gz")


def positions_over(path: Path, least: float) -> tuple[Array, float]:
    """The patient position of each voxel over a value, and the volume of one voxel in mL."""
    volume = read_nifti(path)
    k, row, column = np.nonzero([volume.decode(k) > least for k in range(len(volume.origins))])
    in_plane = np.outer(row, volume.row_step) + np.outer(column, volume.column_step)
    return volume.origins[k] + in_plane, float(np.prod(volume.spacing)) / 1000


def rows_of(patient: Path) -> dict[str, dict[str, Any]]:
    """The patient's row in each table that has them."""
    middle = np.mean([positions_over(patient / name, 0)[0].mean(0) for name in PAROTIDS], axis=0)
    left, _, up = positions_over(patient / "ptv70.nii.gz", 0)[0].mean(0) - middle
    tissue, voxel_ml = positions_over(patient / "ct.nii.gz", -500)
    tissue -= middle
    row = {
        "patient_id": patient.name,
        "path": patient / "ct.nii.gz",
        "mask_lesion": patient / "ptv70.nii.gz",
        "group": patient.parent.name,
        "trivial_tissue_volume": round(len(tissue) * voxel_ml),
        "trivial_scan_length": round(np.ptp(tissue[:, 2])),
        "trivial_lowest_slice": round(tissue[:, 2].min()),
        "trivial_shift_to_the_left": round(tissue[:, 0].mean(), 2),
        "trivial_shift_to_either_side": round(abs(tissue[:, 0].mean()), 2),
    }
    is_a = {"height": up < -LOW_MM, "central": abs(left) <= CENTRAL_MM}
    if abs(left) > SIDE_MM:
        is_a["side"] = left > 0
    return {name: row | {"label": "a" if each else "b"} for name, each in is_a.items()}


def write_tables(source: Path, out: Path) -> None:
    folders = sorted(source.resolve().glob("*/pt_*"))
    usable = [each for each in folders if all((each / name).exists() for name in PAROTIDS)]
    patients = [rows_of(each) for each in each_with_progress("Finding labels", usable)]
    out.mkdir(parents=True, exist_ok=True)
    for name in ("side", "height", "central"):
        rows = [each[name] for each in patients if name in each]
        with (out / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    write_tables(*map(Path, sys.argv[1:]))
