"""Scores the facts read from TCGA-HNSC's scanned pathology reports against its clinical table.

python scripts/tcga_report_facts.py REPORTS CLINICAL [--held-out] [--disagreements]

The reader was developed on one half of the patients, and that half is scored by default.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import NEGATIVE, POSITIVE
from handlers.clinical.text.facts.reader import facts_in
from handlers.clinical.tnm import main_division
from models.estimates import Estimate, proportion
from scripts.note_findings import is_held_out

_YES_OR_NO = {"YES": POSITIVE, "NO": NEGATIVE}
COLUMNS = {
    FactName.T: ("pathologic_T", {f"T{n}{x}": f"T{n}" for n in range(5) for x in ("", "a", "b")}),
    FactName.N: ("pathologic_N", {f"N{n}{x}": f"N{n}" for n in range(4) for x in ("", *"abc")}),
    FactName.SIDE: ("laterality", {each: each.lower() for each in ("Left", "Right", "Midline")}),
    FactName.MARGIN: ("margin_status", {e: e.lower() for e in ("Negative", "Close", "Positive")}),
    FactName.PERINEURAL_INVASION: ("perineural_invasion_present", _YES_OR_NO),
    FactName.LYMPHOVASCULAR_INVASION: ("lymphovascular_invasion_present", _YES_OR_NO),
    FactName.EXTRANODAL_EXTENSION: (
        "presence_of_pathological_nodal_extracapsular_spread",
        {
            "No Extranodal Extension": NEGATIVE,
            "Microscopic Extension": POSITIVE,
            "Gross Extension": POSITIVE,
        },
    ),
}
"""Each fact's column, and what its entries mean. T and N are compared without their letter."""


@dataclass(frozen=True)
class Comparison:
    """One recorded value, and what was read from that patient's report."""

    patient_id: str
    recorded: str
    fact: TextFact

    @property
    def read(self) -> str | None:
        if self.fact.value in (None, "TX", "NX"):
            return None
        is_a_category = self.fact.name in (FactName.T, FactName.N)
        return main_division(str(self.fact.value)) if is_a_category else str(self.fact.value)


def comparisons(reports: Path, clinical: Path, held_out: bool) -> Iterator[Comparison]:
    """Some reports are blank, and some values were not recorded. Those are left out."""
    table = pd.read_csv(clinical, dtype=str).set_index("bcr_patient_barcode")
    texts = pd.read_csv(reports, dtype=str).set_index("patient_id")["ocr_text"].dropna()
    for patient_id, text in texts.items():
        if is_held_out(patient_id) == held_out and text.strip() and patient_id in table.index:
            facts = {each.name: each for each in facts_in(text).facts}
            for name, (column, meanings) in COLUMNS.items():
                if recorded := meanings.get(table.at[patient_id, column]):
                    unread = TextFact(name=name, value=None)
                    yield Comparison(patient_id, recorded, facts.get(name, unread))


def scores(compared: list[Comparison]) -> tuple[Estimate, Estimate]:
    """The share that was answered, and the share of those answers that agree with the record."""
    return (
        proportion([each.read is not None for each in compared]),
        proportion([each.read == each.recorded for each in compared if each.read]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", type=Path)
    parser.add_argument("clinical", type=Path)
    parser.add_argument("--held-out", action="store_true", help="score the other half")
    parser.add_argument("--disagreements", action="store_true", help="list them, with quotations")
    options = parser.parse_args()
    everything = list(comparisons(options.reports, options.clinical, options.held_out))
    for name in COLUMNS:
        compared = [each for each in everything if each.fact.name == name]
        answered, right = scores(compared)
        print(f"{name}: answered {answered.describe('.1%')}, right {right.describe('.1%')}")
        if synoptic := [e.read == e.recorded for e in compared if e.read and e.fact.is_synoptic]:
            print(f"  synoptic answers alone: right {proportion(synoptic).describe('.1%')}")
        for each in compared if options.disagreements else ():
            if each.read not in (None, each.recorded):
                told = f"recorded {each.recorded}, read {each.read}"
                print(f"  {each.patient_id}: {told}: {each.fact.quotation}")


if __name__ == "__main__":
    main()
