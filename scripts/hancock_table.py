"""Writes a record-only staging table for HANCOCK: python scripts/hancock_table.py HANCOCK TABLE

HANCOCK has no stage group, so it is derived from pT and pN by the rule that AJCC 7 gives for these
sites, taking M0. Patients with Tis or TX are left out, and NX counts as N0: a neck is left
undissected when it is clinically clear. The histories go in as they are; `hyoid train` masks them.
"""

import csv
import json
import sys
from pathlib import Path

SITES = ("other head and neck", "hypopharynx", "larynx", "oral cavity", "oropharynx")
STAGE_BY_T = {2: 1, 3: 1, 4: 1, 5: 2, 6: 3, 7: 4, 8: 4}
STAGE_BY_N = {0: 1, 1: 1, 2: 3, 3: 3, **dict.fromkeys(range(4, 10), 4)}
ROMAN = {1: "I", 2: "II", 3: "III", 4: "IV"}


def by_patient(path: Path) -> dict[str, dict[str, str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return {row["patient_id"]: row for row in csv.DictReader(file)}


def write_table(source: Path, table: Path) -> None:
    clinical, pathology = (
        by_patient(source / f"{name}.csv") for name in ("clinical", "pathological")
    )
    texts = [json.loads(line) for line in (source / "texts.jsonl").read_text("utf-8").splitlines()]
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["patient_id", "label", "site", "age", "sex", "notes"])
        for text in texts:
            patient, found = clinical[text["patient_id"]], pathology[text["patient_id"]]
            by_t, by_n = STAGE_BY_T.get(int(found["pT_stage"])), STAGE_BY_N[int(found["pN_stage"])]
            if by_t and text.get("history"):
                writer.writerow(
                    [
                        text["patient_id"],
                        ROMAN[max(by_t, by_n)],
                        SITES[int(found["primary_tumor_site"])],
                        patient["age_at_initial_diagnosis"],
                        "male" if patient["sex"] == "0" else "female",
                        text["history"],
                    ]
                )


if __name__ == "__main__":
    write_table(*map(Path, sys.argv[1:]))
