"""Writes a side-of-disease cohort table for OpenKBP: python scripts/openkbp_sides.py OPENKBP TABLE

The side is that of the high-dose target, ptv70.nii.gz, where its centre is over 8 mm from the
midline: the centre of the mandible as the locator finds it. The mask gives the label and judges
the heatmaps. It has no part in choosing slices.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from handlers.kinds.locator.locating import locate
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.base.progress import each_with_progress
from node.imaging.nifti import read_nifti

LEAST_OFFSET_MM = 8.0


def side_of(patient: Path, locator: Locator) -> str | None:
    mandible = locate(read_nifti(patient / "ct.nii.gz"), locator).whole.get("mandible")
    if mandible is None:
        return None
    mask = read_nifti(patient / "ptv70.nii.gz")
    slices, rows, columns = np.nonzero([mask.decode(k) for k in range(len(mask.origins))])
    centre = (
        mask.origins[slices].mean(0)
        + rows.mean() * mask.row_step
        + columns.mean() * mask.column_step
    )
    offset = centre[0] - mandible.centre[0]
    return None if abs(offset) <= LEAST_OFFSET_MM else "left" if offset > 0 else "right"


def shaped_the_network(patient: Path) -> bool:
    """The sides network was designed on these patients, so only the others are a clean test."""
    return patient.parent.name == "train" and int(patient.name.removeprefix("pt_")) % 3 != 0


def write_table(source: Path, table: Path) -> None:
    locator = Locator.load(shipped_bundle("locator"))
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "path", "label", "mask_lesion", "group"])
        for patient in each_with_progress("Finding sides", sorted(source.resolve().glob("*/pt_*"))):
            if side := side_of(patient, locator):
                group = "used in design" if shaped_the_network(patient) else "untouched"
                writer.writerow(
                    [patient.name, patient / "ct.nii.gz", side, patient / "ptv70.nii.gz", group]
                )


if __name__ == "__main__":
    write_table(*map(Path, sys.argv[1:]))
