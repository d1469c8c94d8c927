"""Writes cohort tables for OpenKBP: python scripts/openkbp_tables.py OPENKBP OUT [STRUCTURE ...]

OPENKBP holds train/ and validation/, each with a folder a patient: ct.nii.gz and, for each
structure that was contoured, a file such as larynx.nii.gz. Each STRUCTURE becomes a column of
OUT/train.csv and OUT/validation.csv. With none, the columns are the seven organs.
"""

import csv
import sys
from collections.abc import Sequence
from pathlib import Path

ORGANS = (
    *("larynx", "mandible", "parotid_left", "parotid_right"),
    *("spinal_cord", "brainstem", "oesophagus"),
)


def write_table(split: Path, table: Path, structures: Sequence[str] = ORGANS) -> None:
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "path", *(f"mask_{name}" for name in structures)])
        for patient in sorted(split.resolve().iterdir()):
            paths = [patient / f"{name}.nii.gz" for name in ("ct", *structures)]
            writer.writerow([patient.name, *(path if path.exists() else "" for path in paths)])


if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:3])
    out.mkdir(parents=True, exist_ok=True)
    for name in ("train", "validation"):
        write_table(source / name, out / f"{name}.csv", sys.argv[3:] or ORGANS)
