"""Scores the T category read from TCGA-HNSC's pathology reports against its clinical table.

python scripts/tcga_report_stages.py REPORTS CLINICAL
"""

import hashlib
import sys
from pathlib import Path

import pandas as pd

from handlers.clinical.text.reader import read_text
from handlers.clinical.text.tnm import current_stage
from handlers.clinical.tnm import main_division
from models.estimates import Estimate, proportion


def readings(reports: Path, clinical: Path) -> pd.DataFrame:
    """The reader was tuned on one half of the reports. The other half is held out."""
    recorded = pd.read_csv(clinical, dtype=str).set_index("bcr_patient_barcode")["pathologic_T"]
    rows = pd.read_csv(reports, dtype=str).fillna("")
    stated = [current_stage(read_text(text).runs) for text in rows["ocr_text"]]
    return rows.assign(
        read=[main_division(each.categories["t"]) if each else None for each in stated],
        recorded=rows["patient_id"].map(recorded).str.extract(r"^(T[0-4])", expand=False),
        is_test=[hashlib.sha256(each.encode()).digest()[0] % 2 == 1 for each in rows["patient_id"]],
    )


def scores(rows: pd.DataFrame) -> tuple[Estimate, Estimate]:
    """The share of reports that give a T; and the share of those, where one is recorded, right."""
    both = rows.dropna(subset=["read", "recorded"])
    return proportion(list(rows["read"].notna())), proportion(
        list(both["read"] == both["recorded"])
    )


def checkable(rows: pd.DataFrame) -> pd.DataFrame:
    """Some reports are blank, and some patients have no recorded T."""
    return rows[rows["recorded"].notna() & (rows["ocr_text"].str.strip() != "")]


if __name__ == "__main__":
    everything = readings(*map(Path, sys.argv[1:]))
    parts = {
        "every row": everything,
        "with text and a recorded T": checkable(everything),
        "the test half of those": checkable(everything[everything["is_test"]]),
    }
    for name, part in parts.items():
        answered, right = scores(part)
        print(f"{name}: answered {answered.describe('.1%')}, right {right.describe('.1%')}")
