"""Which drug an entry speaks of, and whether it is one against head-and-neck cancer."""

import re
from typing import Any

from fhir.resources.R4B.codeableconcept import CodeableConcept

from handlers.contract.record import Reading, Section
from node.fhir.chart import Chart
from node.fhir.resources import Entry, codes, target, validated, wording
from node.fhir.source import named

RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
RXNORM_CODES = {"2555", "309311", "40048", "56946"}
"""Cisplatin, carboplatin and paclitaxel, for an entry that gives no name."""

_NAMES = re.compile(
    r"cisplatin|carboplatin|fluorouracil|capecitabine|docetaxel|paclitaxel|gemcitabine|cetuximab"
    r"|pembrolizumab|nivolumab|toripalimab",
    re.IGNORECASE,
)
_ON_THE_SKIN = re.compile(r"topical|cream", re.IGNORECASE)


class Drugs:
    def __init__(self, chart: Chart) -> None:
        self._chart = chart
        self._fetched: dict[str, Entry | None] = {}

    def given_in(self, entry: Entry) -> Any:
        """Its concept: in the entry, in the name on its link, or where that link leads."""
        link = entry.resource.medicationReference
        if link is None:
            return entry.resource.medicationCodeableConcept
        if link.display:
            return CodeableConcept(text=link.display)
        medication = self._medication(entry, target(link.reference))
        if medication is None or medication.resource.code is None:
            self._chart.note(Section.MEDICATIONS, Reading.FAILED)
        return medication and medication.resource.code

    def _medication(self, entry: Entry, reference: str) -> Entry | None:
        if reference.startswith("#"):
            inside = (e for e in entry.contained if e.get("resourceType") == "Medication")
            chosen = next((each for each in inside if each.get("id") == reference[1:]), None)
            return validated(named(chosen, ""), {"code"}) if chosen else None
        if reference not in self._fetched and not self._chart.is_in_outage:
            self._fetched[reference] = None
            with self._chart.tolerating(Section.MEDICATIONS):
                found = self._chart.source.read("Medication", reference)
                self._fetched[reference] = validated(found, {"code"})
        return self._fetched.get(reference)


def is_against_this_cancer(drug: Any) -> bool:
    is_coded = any(system == RXNORM and code in RXNORM_CODES for system, code in codes(drug))
    return is_coded or bool(_NAMES.search(wording(drug)) and not _ON_THE_SKIN.search(wording(drug)))
