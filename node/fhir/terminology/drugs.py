"""Classifies a drug by whether it treats head-and-neck cancer."""

import re
from enum import Enum, auto
from typing import Any

from handlers.clinical import terms
from handlers.clinical.chart import Therapy
from node.fhir.resources import codes, wording
from node.fhir.terminology.vocabulary import Vocabulary

RXNORM = "http://www.nlm.nih.gov/research/umls/rxnorm"
RXNORM_CODES = {
    *("2555", "309311", "40048", "56946", "72962", "194000", "12574"),
    *("318341", "1547545", "1597876"),
}
"""Cisplatin, carboplatin, the taxanes and similar drugs, for an entry that has no name."""

_ANTICANCER = terms.pattern(
    r"(?<!ci)(?:tinib|parib|ciclib|lisib|fenib|rubicin|[oi]limab|valumab|tecan|poside|mustine)\b",
    r"fosfamide|phosphamide|bleomycin|mitomycin|vin(?:crist|blast|orelb)ine|pemetrexed|vedotin",
    r"methotrexate.*(?:\bIV\b|intraven)",
    r"g ?/ ?m ?(?:\^?2|²)|\bAUC ?\d",  # hardly anything else is dosed so
    r"investigational|study (?:drug|medication)|placebo|\btrial\b",
)
_SUPPORTIVE = terms.pattern(
    r"morph|codone|codeine|fentanyl|methadone|tramadol|buprenorph|acetaminophen|paracetamol|profen",
    r"naproxen|diclofenac|coxib|aspirin|gabapentin|pregabalin|caine\b|setron|pitant|metoclopramide",
    r"perazine|olanzapine|[ao]sone|solone|prazole|tidine|cillin|[^ao]mycin|cycline|floxacin|\bce[fp]",
    r"azole|nystatin|chlorhexidine|benzydamine|mouthwash|rinse|fluoride|saliva|nicotine|varenicline",
    r"azepam|azolam|senna|lactulose|docusate|macrogol|glycol|sodium chloride",
    r"saline|dextrose|ringer",
    r"potassium|magnesium|vitamin|thiamine|folic|nutrition|supplement|\bfeed|ensure|parin\b|contrast",
    r"iohexol|iopamidol|gado|deoxyglucose|propofol|curonium|cream|ointment|topical",
)


class DrugClass(Enum):
    """What a drug is used for. FOR_THIS_CANCER means against head-and-neck carcinoma."""

    FOR_THIS_CANCER = auto()
    ANTICANCER = auto()
    SUPPORTIVE = auto()
    """Often given because of a cancer, and never against one."""
    OTHER = auto()
    NAMELESS = auto()


def class_of(drug: Any, vocabulary: Vocabulary) -> DrugClass:
    name, coded = wording(drug), codes(drug)
    if local := vocabulary.local_meaning(drug):
        return DrugClass.FOR_THIS_CANCER if local == Therapy.CHEMOTHERAPY else DrugClass.SUPPORTIVE
    if terms.CHEMOTHERAPY.search(name):
        is_for_nausea = re.search(r"(?i)\b(?:pre|before|prior to|for)\b.{0,12}chemo", name)
        is_harmless = terms.NOT_AGAINST_CANCER.search(name) or is_for_nausea
        return DrugClass.SUPPORTIVE if is_harmless else DrugClass.FOR_THIS_CANCER
    if any(system == RXNORM and code in RXNORM_CODES for system, code in coded):
        return DrugClass.FOR_THIS_CANCER
    atc = [code for system, code in coded if system.lower().endswith("atc")]
    if any(re.match(r"L01(XA|CD|BC0[56]|F[EF])", code) for code in atc):
        return DrugClass.FOR_THIS_CANCER
    if _ANTICANCER.search(name) or any(code.startswith("L01") for code in atc):
        return DrugClass.ANTICANCER
    if _SUPPORTIVE.search(name) or atc:
        return DrugClass.SUPPORTIVE
    return DrugClass.OTHER if re.search(r"[A-Za-z]{3}", name) else DrugClass.NAMELESS
