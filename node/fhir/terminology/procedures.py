"""Classifies a procedure by its codes, its name and its category."""

import re
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

from handlers.clinical import terms
from handlers.clinical.terms import pattern
from node.fhir.resources import codes, profiles, snomed, wording


class ProcedureKind(Enum):
    """What a procedure was. Where its codes and names disagree, the earliest member here wins."""

    CANCER_SURGERY = auto()
    """An operation that is done for hardly anything but a head-and-neck cancer."""
    RADIOTHERAPY = auto()
    CHEMOTHERAPY = auto()
    REMOVAL = auto()
    """Any other excision or ablation."""
    MAY_TREAT = auto()
    NO_TREATMENT = auto()
    OPERATION = auto()
    """Surgery about which nothing more is known."""
    UNKNOWN = auto()


_SNOMED = {
    ProcedureKind.RADIOTHERAPY: "108290001 53438000 1217123003 152198000 33195004 1287742003 "
    "385798007 441799006 1156530009 1162782007 1156526006 1156506007 703423002",
    ProcedureKind.CHEMOTHERAPY: "367336001 394894008",
    ProcedureKind.CANCER_SURGERY: "72791001 66478002 80513001 60041003 51265002 303621003 "
    "232546000",
    ProcedureKind.OPERATION: "387713003",
    ProcedureKind.NO_TREATMENT: "86273004 723990008 103693007 363679005 409063005 409073007 "
    "410606002",
}
SNOMED_KINDS = {code: kind for kind, listed in _SNOMED.items() for code in listed.split()}
# Keyed by the code system's URL. The first pattern that matches a code decides.
_BY_SYSTEM = {
    r"cpt|hcpcs|6\.12$": {
        r"313[6-9]\d|31420|411[2-5]\d|4284[2-5]|4289[0-4]": ProcedureKind.CANCER_SURGERY,
        r"387(00|2[04])": ProcedureKind.CANCER_SURGERY,
        r"7737[1-3]|7738[56]|774(0\d|1[0-6]|2\d|3[0-5])": ProcedureKind.RADIOTHERAPY,
        r"7752\d|777[5-9]\d|G60(0[3-9]|1[0-6])": ProcedureKind.RADIOTHERAPY,
        r"964\d\d|965[0-4]\d|J9\d{3}": ProcedureKind.MAY_TREAT,
        r"[0789]\d{4}|364\d\d|315[0-3]\d|3157[5-9]": ProcedureKind.NO_TREATMENT,
        r"3160\d|432\d\d|100[02]\d": ProcedureKind.NO_TREATMENT,
    },
    r"icd-?10-?pcs|Coding/ICD10": {
        r"0CT[7SM]|07T[12]": ProcedureKind.CANCER_SURGERY,
        r"D": ProcedureKind.RADIOTHERAPY,
        r"3E0..05": ProcedureKind.CHEMOTHERAPY,
        r"0.....X|[BCF4]": ProcedureKind.NO_TREATMENT,
    },
    r"/ops$": {
        r"8-52[89]|[13]-": ProcedureKind.NO_TREATMENT,
        r"8-52": ProcedureKind.RADIOTHERAPY,
        r"8-54": ProcedureKind.CHEMOTHERAPY,
        r"5-(25[12]|27[78]|29[56]|30[1-3]|403)": ProcedureKind.CANCER_SURGERY,
    },
}
_PREPARATION = pattern(
    r"\bplan(?:s|ning)?\b|devices|dosimetr|\bmask|mould|simulation|consult|referral|educat|teaching",
    r"counsel|consent|discuss|assessment|evaluation|clearance|prior to|before|\bpre-|catheter",
    r"\bport\b|planung|physics|isodose|eligib|\bPICC\b|declined|refused",
)
_DELIVERY = pattern(
    r"deliver|administ|course|fraction|session|cycle|complet|\bpost|after|during|follow|management"
)
_SAMPLING = pattern(
    r"biops|aspirat|diagnostic|sentinel|tracheo?s?tomy|incision of trachea|gastrostomy|extraction"
)
_MAY_TREAT = pattern(
    r"laser|robot|\bflap\b|reconstruct|cryo|\bseeds?\b|trial|investigational|study drug|protocol",
    r"(?:cancer|tumou?r|oncolog\w+|palliative|definitive|adjuvant) (?:treat|therap|surg|proced)",
    r"treatment (?:of|for) .*(?:cancer|tumou?r|carcinoma|malignan)|removal of .*(?:tumou?r|lesion)",
)
_NO_TREATMENT = pattern(
    _PREPARATION.pattern,
    _SAMPLING.pattern,
    r"(?:scop(?:y|ic|ie)|gra(?:phy|phic|m)|metry|centesis|ostomy|puncture|ology|assay|lysis)\b",
    r"exam|screen|\btest|measur|imaging|\bscan|x-?ray|ultraso|sonogra|doppler|echo|resonance",
    r"(?-i:\b(?:CT|PET|MRI?|US|XR|ECG|EKG|EEG|FNAC?|PEG|EUA|EGD|PFTs?|FEES|CBC|CPAP|IV|NG|ABG)\b)",
    r"monitor|review|visit|encounter|admission|discharge|transfer|triage|history|interview|survey",
    r"document|reconcil|questionnaire|\bscale\b|\bscore\b|advice|guidance|instruct|training|meeting",
    r"conference|tumou?r board|multidisciplinary|\bcare\b|nursing|social|support|cessation|check",
    r"vaccin|immuni[sz]|allerg|desensiti|blood|urine|stool|specimen|sampl|swab|smear|culture|panel",
    r"count|level|\bdraw|transfus|dialysis|hydration|fluids|oxygen|ventilat|intubat|airway|suction",
    r"nebuli[sz]|an(?:a)?esth|sedation|analges|nerve block|antibiotic|steroid|insulin|\biron\b",
    r"(?:physi(?:o|cal)|occupational|speech|language|swallow\w*|psycho|behaviou?ral|respiratory"
    r"|exercise|nutrition\w*|diet\w*|hormone replacement|nicotine|movement|music"
    r"|voice|manual)[ -]?therap|rehab|exercis|massage",
    r"nutrition|\bdiet|feed|\btube\b|cannula|\bline\b|access|drain|dressing|wound|sutur|\bcast\b",
    r"splint|cleaning|scaling|fluoride|filling|hygiene|denture|hearing|\bwax\b|cerumen|acupunct",
    r"replacement|repair|stent|angiopl|ligation|contracep|pregnan|birth|fetal|staging|work-?up",
)
_PARTS = pattern(r";|\b(?:with|plus|including|followed by|then)\b|\+")


def kind_of(procedure: Any) -> ProcedureKind:
    """A biopsy or a plan that is named together with a treatment does not cancel the treatment."""
    kinds = {*_by_code(procedure.code), *_by_name(wording(procedure.code))}
    category = set(_by_code(procedure.category))
    is_filed_as_therapy = category & {ProcedureKind.RADIOTHERAPY, ProcedureKind.CHEMOTHERAPY}
    if not kinds - {ProcedureKind.OPERATION}:
        kinds |= {*category, *_by_name(wording(procedure.category))}
        profile = profiles(procedure).lower()  # mCODE's profiles name the kind
        if "radi" in profile:
            kinds.add(ProcedureKind.RADIOTHERAPY)
        if "surgical" in profile:
            kinds.add(ProcedureKind.OPERATION)
    elif is_filed_as_therapy and not _PREPARATION.search(wording(procedure.code)):
        # A "weekly review" that is filed under radiotherapy is probably part of its course.
        kinds.add(ProcedureKind.MAY_TREAT)
    return min(kinds, key=lambda kind: kind.value, default=ProcedureKind.UNKNOWN)


def _by_code(concept: Any) -> Iterator[ProcedureKind]:
    yield from (SNOMED_KINDS[code] for code in snomed(concept) if code in SNOMED_KINDS)
    for system, code in codes(concept):
        for address, patterns in _BY_SYSTEM.items():
            if re.search(address, system, re.IGNORECASE):
                yield from [kind for how, kind in patterns.items() if re.match(how, code)][:1]


def _by_name(name: str) -> Iterator[ProcedureKind]:
    for part in _PARTS.split(name):
        is_only_prepared = _PREPARATION.search(part) and not _DELIVERY.search(part)
        if not (is_only_prepared or terms.NOT_AGAINST_CANCER.search(name)):
            if terms.RADIOTHERAPY.search(part):
                yield ProcedureKind.RADIOTHERAPY
            if terms.CHEMOTHERAPY.search(part):
                yield ProcedureKind.CHEMOTHERAPY
        for step in re.split(r"(?i)(?<!head) and |/", part):
            yield from _surgical(step)
    if _NO_TREATMENT.search(name) or terms.NOT_AGAINST_CANCER.search(name):
        yield ProcedureKind.NO_TREATMENT


def _surgical(step: str) -> Iterator[ProcedureKind]:
    if re.search(r"(?i)consult|referral|educat|counsel|consent|discuss|planning|\bpre-?op", step):
        return
    if terms.CANCER_SURGERY.search(step):
        yield ProcedureKind.CANCER_SURGERY
    elif _SAMPLING.search(re.sub(r"(?i)biopsy[- ](?:proven|confirmed|site|scar)", "", step)):
        return
    elif terms.REMOVAL.search(step):
        yield ProcedureKind.REMOVAL
    elif _MAY_TREAT.search(step) and not re.search(r"(?-i:\b(?:CT|PET|MRI?)\b)", step):
        yield ProcedureKind.MAY_TREAT
    elif re.search(r"(?i)surg(?:ery|ical)|operation", step):
        yield ProcedureKind.OPERATION
