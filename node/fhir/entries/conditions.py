"""What a patient's conditions say of past treatment and of distant spread."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from handlers.clinical.chart import METASTASIS, ChartEntry, ChartSection, Fact, Statement, Therapy
from handlers.clinical.text.reader import read_text
from handlers.clinical.text.sentences import Mention
from node.config.fhir import UNRELATED
from node.fhir.entries.cancers import (
    NOT_ESTABLISHED,
    Diagnoses,
    is_told_as_history,
    names_a_cancer_of_the_neck,
)
from node.fhir.entries.chart_resources import AN_ENTRY_OF, ChartResources
from node.fhir.resources import codes, has_code, profiles, snomed, wording, words
from node.fhir.terminology.tumour_sites import cancer_site, icd_10_codes, is_icd_10
from node.fhir.terminology.vocabulary import Vocabulary

# ICD-10 without its dot. C77.0 is the nodes of the neck, and C77.8 and C77.9 may be.
_DISTANT = re.compile(r"C7[89]|C77[1-5]|C7B|C800|J910|R180")
_MAY_BE_DISTANT = re.compile(r"C77([89]|$)|M845|M907|M495")
_DISTANT_IN_ICD_9 = re.compile(r"19[78]|196\.?[1-6]|199\.?0")
# A history of cancer of the larynx, lip, mouth or pharynx; an absent or artificial larynx.
_TREATED_IN_THE_NECK = re.compile(r"Z85(21|81)|Z9002|Z963")
_TREATED = {
    Therapy.RADIOTHERAPY: re.compile(r"Z923|Z510|Z081|K1233|L58|Y842"),
    Therapy.CHEMOTHERAPY: re.compile(r"Z9221|Z926|Z511|Z082|K1231|D701|D6481|D61810|T451X5"),
    Therapy.UNSPECIFIED: re.compile(r"Z08"),
}
SNOMED_TREATED = {"429479009": Therapy.RADIOTHERAPY, "161653008": Therapy.CHEMOTHERAPY}
# Metastasis, as a disorder and as a finding; and to the lung, bone, liver, brain, pleura, adrenal.
SNOMED_DISTANT = {
    *("128462008", "399409002", "94391008", "94222008"),
    *("94381002", "94225005", "94493005", "94161006"),
}
# Common illnesses, for servers that send a code with no name: diabetes, hypertension, raised
# lipids, COPD, asthma, heart disease, atrial fibrillation, osteoarthritis, obesity and anaemia.
SNOMED_UNRELATED = {
    *("44054006", "73211009", "46635009", "38341003", "59621000", "55822004", "13644009"),
    *("13645005", "195967001", "53741008", "49436004", "396275006", "239873007", "414916001"),
    *("162864005", "271737000"),
}
_SPREAD = Mention(fact=Fact.SPREAD, value=METASTASIS)
_POSSIBLE_SPREAD = replace(_SPREAD, is_certain=False)
_NECK_TREATMENT = Mention(fact=Fact.TREATMENT, value=Therapy.UNSPECIFIED, names_the_site=True)


def statements_in_conditions(
    resources: ChartResources, diagnoses: Diagnoses
) -> Iterator[Statement]:
    """A condition that is understood by neither its code nor its name leaves a doubt."""
    section = ChartSection.CONDITIONS
    for entry in diagnoses.all:
        condition, origin = entry.resource, diagnoses.origin(entry)
        if resources.vocabulary.local_meaning(condition.code) == UNRELATED:
            continue
        coded, recorded = list(_by_code(condition)), origin.available_at
        if not coded and not _can_be_read(condition, resources.vocabulary):
            if not diagnoses.is_before(recorded or origin.happened_at):
                resources.doubt(section, entry.name, available_at=recorded, concept=condition.code)
            continue
        for mention in (*coded, *_by_words(condition, recorded, {each.fact for each in coded})):
            if has_code(condition.verificationStatus, NOT_ESTABLISHED):
                mention = replace(mention, is_certain=False)
            if statement := diagnoses.statement_of(mention, AN_ENTRY_OF[section], origin):
                yield statement


def spread_in_reasons(resources: ChartResources, diagnoses: Diagnoses) -> Iterator[Statement]:
    """A metastasis may be coded only as the reason for an order, or as a report's conclusion."""
    for told_by, entry, concept, when in resources.reasons:
        as_a_condition = SimpleNamespace(code=concept, bodySite=None, meta=None)
        origin = ChartEntry(source=entry.name, available_at=when)
        for mention in (*_by_code(as_a_condition), *read_text(wording(concept)).mentions):
            is_spread = mention.fact == Fact.SPREAD and mention.is_certain
            if is_spread and (statement := diagnoses.statement_of(mention, told_by, origin)):
                yield statement


def _can_be_read(condition: Any, vocabulary: Vocabulary) -> bool:
    """Any ICD-10 code is understood: one that matches no pattern here is an unrelated illness."""
    return bool(
        icd_10_codes(condition.code)
        or words(condition.code)
        or SNOMED_UNRELATED.intersection(snomed(condition.code))
        or cancer_site(condition.code, condition.bodySite or [], vocabulary)
        or re.search(r"primary-?cancer", profiles(condition), re.IGNORECASE)
    )


def _by_code(condition: Any) -> Iterator[Mention]:
    for code in (each.replace(".", "") for each in icd_10_codes(condition.code)):
        if _DISTANT.match(code) or _MAY_BE_DISTANT.match(code):
            yield _SPREAD if _DISTANT.match(code) else _POSSIBLE_SPREAD
        elif _TREATED_IN_THE_NECK.match(code):
            yield _NECK_TREATMENT
        elif therapy := next((kind for kind, how in _TREATED.items() if how.match(code)), None):
            yield Mention(fact=Fact.TREATMENT, value=therapy)
    for code in snomed(condition.code):
        if code in SNOMED_TREATED:
            yield Mention(fact=Fact.TREATMENT, value=SNOMED_TREATED[code])
        elif code in SNOMED_DISTANT and not _is_in_neck_nodes(condition):
            yield _SPREAD
    for system, code in codes(condition.code):
        if "icd-9" in system.lower() and _DISTANT_IN_ICD_9.match(code):
            yield _SPREAD
        elif is_icd_10(system) and code.endswith("/6") and not _is_in_neck_nodes(condition):
            yield _POSSIBLE_SPREAD
    is_secondary = re.search(r"secondary-?cancer", profiles(condition), re.IGNORECASE)
    if is_secondary and not _is_in_neck_nodes(condition):
        yield _SPREAD
    if is_told_as_history(condition.code) and names_a_cancer_of_the_neck(wording(condition.code)):
        yield _NECK_TREATMENT


def _by_words(condition: Any, recorded: datetime | None, settled: set[Fact]) -> Iterator[Mention]:
    """Reads a condition's comments, and its name for the facts that its code has not settled."""
    written = recorded.date() if recorded else None
    place = wording(*condition.bodySite or []).replace(";", ",")
    names = [f"{name} in {place}." if place else f"{name}." for name in words(condition.code)]
    for mention in read_text("\n".join(names), written).mentions:
        is_unplaced = mention.fact == Fact.SPREAD and not mention.is_certain
        if mention.fact not in settled and not (is_unplaced and _is_in_neck_nodes(condition)):
            yield mention
    for comment in condition.note or []:
        yield from read_text(f"{wording(condition.code)}.\n{comment.text}", written).mentions


def _is_in_neck_nodes(condition: Any) -> bool:
    parts = (condition.code, *(condition.bodySite or []))
    if any(code.replace(".", "") == "C770" for part in parts for code in icd_10_codes(part)):
        return True
    described = wording(*parts)
    return bool(re.search(r"(?is)^(?=.*(neck|cervical|regional))(?=.*(node|lymph))", described))
