"""Surgery, radiotherapy and chemotherapy for the head-and-neck cancer. A biopsy is none of them."""

import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from handlers.contract.record import Section, Therapy, Treatment
from handlers.contract.sites import Site
from node.fhir.cancers import Diagnoses
from node.fhir.chart import Chart
from node.fhir.drugs import Drugs, is_against_this_cancer
from node.fhir.resources import (
    Entry,
    began,
    earliest_moment,
    profiles,
    snomed,
    targets,
    wording,
)
from node.fhir.settings import BIOPSY
from node.fhir.tumour_sites import body_site, cancer_site, icd_10_codes
from node.fhir.vocabulary import Vocabulary

_SHARED = {"meta", "status", "subject", "reasonCode", "reasonReference"}
PROCEDURE_FIELDS = {
    *(*_SHARED, "code", "category", "bodySite", "performedDateTime", "performedPeriod"),
}
DRUG_FIELDS = {
    *(*_SHARED, "intent", "medicationCodeableConcept", "medicationReference"),
    *("effectiveDateTime", "effectivePeriod", "authoredOn"),
}
BEGUN = {
    "Procedure": ("in-progress", "on-hold", "stopped", "completed", "unknown"),
    "MedicationAdministration": ("in-progress", "on-hold", "stopped", "completed", "unknown"),
    "MedicationStatement": ("active", "on-hold", "stopped", "completed"),
    "MedicationRequest": ("stopped", "completed"),  # an active one may be only planned
}
CODES: dict[str, str] = {
    **dict.fromkeys(("108290001", "53438000", "1217123003"), Therapy.RADIOTHERAPY),
    **dict.fromkeys(("152198000", "33195004"), Therapy.RADIOTHERAPY),
    "367336001": Therapy.CHEMOTHERAPY,
    "387713003": Therapy.SURGERY,
    **dict.fromkeys(("86273004", "723990008"), BIOPSY),
}
BEFORE_DIAGNOSIS = timedelta(90)
"""An operation earlier than this, that names no cancer, was for something else."""

_FOR_CANCER_ALONE = re.compile(
    r"(laryng|gloss|pharyng|mandibul|maxill|cord)ectomy|neck dissection"
    r"|dissection of .*(neck|cervical)|transoral (robotic|laser)",
    re.IGNORECASE,
)
_NO_TREATMENT = re.compile(
    r"biops|aspirat|diagnostic|sentinel|\bplan(ning)?\b|devices|dosimetr|mask"
    r"|simulation|consult|referral|education|assessment"
    r"|tracheo?(s)?tomy|gastrostomy|extraction|catheter|\bport\b",
    re.IGNORECASE,
)
_WORDS = {
    Therapy.RADIOTHERAPY: r"radiotherap|radiation|brachytherap|teletherap|\bIMRT\b|proton",
    Therapy.CHEMOTHERAPY: r"chemotherap|immunotherap",
    Therapy.SURGERY: r"ectomy|resection|excision|dissection|surgery|surgical",
}
_CANCER_RELATED = re.compile(r"cancer-?related", re.IGNORECASE)


def treatments_in(
    chart: Chart, diagnoses: Diagnoses, vocabulary: Vocabulary
) -> Iterator[Treatment]:
    drugs = Drugs(chart)
    for kind, begun in BEGUN.items():
        is_drug = kind != "Procedure"
        section = Section.MEDICATIONS if is_drug else Section.PROCEDURES
        for entry in chart.available(section, kind, DRUG_FIELDS if is_drug else PROCEDURE_FIELDS):
            if entry.resource.status not in begun:
                continue
            if is_drug:
                therapy = _of_drug(entry, drugs.given_in(entry), diagnoses, vocabulary)
            else:
                therapy = _of_procedure(entry, diagnoses, vocabulary)
            if therapy:
                start = began(entry.resource, "effective" if is_drug else "performed")
                start = start or earliest_moment(getattr(entry.resource, "authoredOn", None))
                yield Treatment(
                    therapy=therapy, available_at=start, happened_at=start, source=entry.name
                )


def _of_procedure(entry: Entry, diagnoses: Diagnoses, vocabulary: Vocabulary) -> Therapy | None:
    procedure, name = entry.resource, wording(entry.resource.code)
    local = vocabulary.local_meaning(procedure.code)
    if local is None and _FOR_CANCER_ALONE.search(name):
        return Therapy.SURGERY
    meaning = local or _meaning(procedure)
    if meaning not in tuple(Therapy):
        return None
    therapy, reason = Therapy(str(meaning)), _is_for_ours(procedure, diagnoses, vocabulary)
    parts = procedure.bodySite or []
    is_in_the_neck = any(map(body_site, parts)) or bool(Site.named_in(name))
    is_in_the_neck |= bool(re.search(r"\bneck\b", wording(procedure.code, *parts), re.IGNORECASE))
    if reason or local:
        return therapy if reason is not False else None
    if therapy != Therapy.SURGERY:  # whatever it was for, radiation changes the neck
        is_ours = is_in_the_neck or (reason is None and not diagnoses.has_another_cancer)
        return therapy if is_ours else None
    start, known = began(procedure, "performed"), [c.dated for c in diagnoses.cancers if c.dated]
    is_timely = start and known and start >= min(known) - BEFORE_DIAGNOSIS
    return therapy if reason is None and is_in_the_neck and is_timely else None


def _meaning(procedure: Any) -> str | None:
    name = wording(procedure.code)
    if _NO_TREATMENT.search(name):
        return None
    coded = (CODES[code] for code in snomed(procedure.code) if code in CODES)
    described = f"{name} {profiles(procedure)}"  # mCODE's profiles say which kind it is
    named = (kind for kind, how in _WORDS.items() if re.search(how, described, re.IGNORECASE))
    filed = (CODES[code] for code in snomed(procedure.category) if code in CODES)
    is_a_look = re.search(r"scopy|examination|imaging|tomograph", name, re.IGNORECASE)
    return next(coded, None) or next(named, None) or (None if is_a_look else next(filed, None))


def _of_drug(
    entry: Entry, drug: Any, diagnoses: Diagnoses, vocabulary: Vocabulary
) -> Therapy | None:
    given, reason = entry.resource, _is_for_ours(entry.resource, diagnoses, vocabulary)
    is_mapped = vocabulary.local_meaning(drug) == Therapy.CHEMOTHERAPY
    is_against_cancer = (
        is_against_this_cancer(drug) or is_mapped or _CANCER_RELATED.search(profiles(given))
    )
    is_ours = not diagnoses.has_another_cancer if reason is None else reason
    return Therapy.CHEMOTHERAPY if is_against_cancer and is_ours else None


def _is_for_ours(resource: Any, diagnoses: Diagnoses, vocabulary: Vocabulary) -> bool | None:
    """None where it gives no reason, or none that tells one cancer from another."""
    links, reasons = targets(resource.reasonReference), resource.reasonCode or []
    if (links and diagnoses.is_ours(links)) or any(cancer_site(r, [], vocabulary) for r in reasons):
        return True
    coded = [code for reason in reasons for code in icd_10_codes(reason)]
    if any(re.match(r"C(?!7[789])", code) for code in coded):
        return False
    return False if (links or reasons) and diagnoses.has_another_cancer else None
