"""Writes locator cohort tables for OpenKBP: python scripts/openkbp_tables.py OPENKBP OUT

OPENKBP holds train/ and validation/, each with a folder a patient: ct.nii.gz and, where they were
contoured, larynx.nii.gz and mandible.nii.gz.
"""

import csv
import sys
from pathlib import Path


def write_table(split: Path, table: Path) -> None:
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "path", "mask_larynx", "mask_mandible"])
        for patient in sorted(split.resolve().iterdir()):
            paths = [patient / f"{name}.nii.gz" for name in ("ct", "larynx", "mandible")]
            writer.writerow([patient.name, *(path if path.exists() else "" for path in paths)])


if __name__ == "__main__":
    source, out = map(Path, sys.argv[1:])
    out.mkdir(parents=True, exist_ok=True)
    for name in ("train", "validation"):
        write_table(source / name, out / f"{name}.csv")
