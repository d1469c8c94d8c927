"""How often the reader finds treatment or spread in HANCOCK's histories and TCGA's reports.

python scripts/note_findings.py HANCOCK_TEXTS TCGA_REPORTS [SAMPLE.json]

The reader was developed on one half of each. SAMPLE.json gets up to 50 texts of each outcome from
the other half, to be read and checked.
"""

import hashlib
import json
import random
import sys
from collections import Counter
from datetime import date
from pathlib import Path

import pandas as pd

from handlers.clinical.chart import METASTASIS, Fact
from handlers.clinical.text.reader import read_text
from handlers.clinical.text.sentences import Mention

WRITTEN = date(2020, 1, 1)
"""The texts have no dates, and all are older than this."""
SAMPLE = 50
OUTCOMES = ("found", "doubt", "nothing")


def texts(hancock: Path, tcga: Path) -> dict[str, dict[str, str]]:
    histories = pd.read_json(hancock, lines=True, dtype=False).set_index("patient_id")["history"]
    reports = pd.read_csv(tcga, dtype=str).set_index("patient_id")["ocr_text"]
    return {
        name: {str(key): text for key, text in column.dropna().items() if text.strip()}
        for name, column in (("HANCOCK", histories), ("TCGA", reports))
    }


def is_held_out(patient_id: str) -> bool:
    return hashlib.sha256(patient_id.encode()).digest()[0] % 2 == 1


def about(fact: Fact, mentions: list[Mention]) -> list[Mention]:
    """Without stage groups, whose meaning depends on the rest of the chart."""
    theirs = [each for each in mentions if each.fact == fact]
    return [each for each in theirs if fact == Fact.TREATMENT or each.value == METASTASIS]


def outcome(mentions: list[Mention]) -> str:
    return "found" if any(e.is_certain for e in mentions) else "doubt" if mentions else "nothing"


def main(hancock: Path, tcga: Path, sample: Path | None = None) -> None:
    held_out: dict[str, list[dict[str, object]]] = {}
    for name, theirs in texts(hancock, tcga).items():
        read = {key: read_text(text, WRITTEN).mentions for key, text in theirs.items()}
        for fact in Fact:
            found = {key: about(fact, mentions) for key, mentions in read.items()}
            counts = Counter(map(outcome, found.values()))
            print(f"{name}, {len(found)} texts, {fact}:", {k: counts[k] for k in OUTCOMES})
            for key in filter(is_held_out, found):
                quotations = [each.quotation for each in found[key]]
                held_out.setdefault(f"{name}, {fact}, {outcome(found[key])}", []).append(
                    {"id": key, "quotations": quotations, "text": theirs[key]}
                )
    if sample:
        drawn = {k: random.Random(0).sample(v, min(SAMPLE, len(v))) for k, v in held_out.items()}
        sample.write_text(json.dumps(drawn, indent=1), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
