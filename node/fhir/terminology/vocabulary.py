"""What an observation's codes mean: the standard codes, and the hospital's own from the config."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Any, get_args

from handlers.clinical.chart import StagePart
from handlers.clinical.measures import NEGATIVE, POSITIVE, SQUAMOUS, ChartField, Measure
from handlers.clinical.terms import pattern
from node.config.fhir import STAGE_MEANINGS, LocalCode
from node.fhir.resources import LOINC, SNOMED, codes, wording, words
from node.fhir.terminology.stage_codes import STAGE_VALUES

NCIT = "http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl"

PREFIXES = Y_PREFIX, R_PREFIX, DESCRIPTOR = "y prefix", "r prefix", "stage descriptor"
DISTANT_SPREAD = "distant spread"


class StageKind(StrEnum):
    """Which classification a stage's code names. OTHER is, for example, that of a recurrence."""

    CLINICAL = "clinical"
    PATHOLOGIC = "pathologic"
    UNSTATED = "any"
    OTHER = "other"


STAGE_QUESTIONS: dict[str | None, tuple[StagePart, StageKind]] = {
    f"{kind} {part}": (part, kind) for kind in StageKind for part in get_args(StagePart)
}
_QUESTIONS: dict[str, str] = {
    **{"any stage": "399390009 385356007 42100-8", "other stage": "21914-7"},
    **{"any t": "78873005", "any n": "277206009", "any m": "277208005 42098-4"},
    **{"other t": "21911-3", "other n": "21912-1", "other m": "21913-9"},
    **{Y_PREFIX: "101658-3", R_PREFIX: "101659-1", DESCRIPTOR: "21909-7 21903-0"},
    DISTANT_SPREAD: "1287652008 1098951000119108 399409002",
    "clinical stage": "21908-9 399537006",
    "clinical t": "21905-5 399504009",
    "clinical n": "21906-3 399534004",
    "clinical m": "21907-1 399387003",
    "pathologic stage": "21902-2 399588009",
    "pathologic t": "21899-0 384625004",
    "pathologic n": "21900-6 371494008",
    "pathologic m": "21901-4 371497001",
    Measure.HISTOLOGY: "31206-6 59847-4",
    Measure.GRADE: "33732-9 371469007 C18000",
    Measure.ECOG: "89247-1 89262-0 423740007",
    Measure.SMOKING: "72166-2",
    Measure.PACK_YEARS: "401201003",
    Measure.MARGIN: "44669-0 372249001 396631001",
    Measure.PERINEURAL_INVASION: "92837-4",
    Measure.LYMPHOVASCULAR_INVASION: "59544-7 33739-4 371512006",
    Measure.POSITIVE_NODES: "21893-3",
}
QUESTIONS = {
    (LOINC if "-" in code else NCIT if code.startswith("C") else SNOMED, code): meaning
    for meaning, listed in _QUESTIONS.items()
    for code in listed.split()
}

_ANSWERS = {
    **STAGE_VALUES,
    **{"G1": "1228848004 54102005", "G2": "1228850007 1663004 1286893008"},
    **{"G3": "1228851006 61026006", "G4": "258245003"},
    **{"ECOG 0": "LA9622-7 425389002", "ECOG 1": "LA9623-5 422512005"},
    **{"ECOG 2": "LA9624-3 422894000", "ECOG 3": "LA9625-0 423053003", "ECOG 4": "LA9626-8"},
    **{"never": "266919005", "former": "8517006"},
    "current": "77176002 449868002 428041000124106 428061000124105 428071000124103",
    POSITIVE: "10828004 52101004 373066001 LA6576-8",
    NEGATIVE: "260385009 2667000 272519000 260415000 LA27151-2",
    SQUAMOUS: "1162767002 28899001",
}
ANSWERS = {
    (LOINC if "-" in code else SNOMED, code): answer
    for answer, listed in _ANSWERS.items()
    for code in listed.split()
}

# Hospitals have no common code for these, so they are known by name.
_NAMES: dict[str, str] = {
    Measure.HPV: r"\bp16|\bhpv\b|human papilloma",
    Measure.EXTRANODAL_EXTENSION: r"extra-?(nodal|capsular) (extension|spread)",
    Measure.DEPTH_MM: r"depth of (tumou?r )?invasion|invasion depth",
    Measure.PERINEURAL_INVASION: r"perineural invasion",
    Measure.LYMPHOVASCULAR_INVASION: r"lymph(o|-)vascular invasion",
    Measure.MARGIN: r"margin status|(surgical|resection) margins?($|;)",
    Measure.PACK_YEARS: r"pack[- ]years",
    **{f"any {part}": rf"(?-i:\b[cp]?{part.upper()})[- ](category|stage)\b" for part in "tnm"},
    "any stage": r"(tnm|ajcc|uicc|cancer|tumou?r) (\w+ )?stag(e|ing)( group)?($|;)"
    r"|^tnm$|stage group",
    DISTANT_SPREAD: r"distant (metasta|spread)|history of .*metasta|^metasta\w+( disease)?$",
}
NAMES_SOUGHT = (
    "p16,HPV,Human papilloma,Extranodal,Extracapsular,Depth of,Perineural,Lymphovascular,"
    "TNM,AJCC,UICC,Stage group,Cancer stag,Distant,Metasta"
)
_NAMED = {meaning: pattern(how) for meaning, how in _NAMES.items()}
_NOT_OF_THE_TUMOUR = pattern(
    r"cervi(x|cal(?! (lymph|node)))|vagin|\banal\b|genital|vaccin|\bpap\b|serum|antibod|delet|mutat"
)
_SNOMED_WORDING = re.compile(
    r"^(American Joint Committee on Cancer|Union for International Cancer Control) "
    r"| \((qualifier value|finding)\)$"
)


class Vocabulary:
    """Looks up what a concept means. The hospital's own codes outrank the standard ones."""

    def __init__(self, local: Sequence[LocalCode] = ()) -> None:
        self._meanings = {(each.system, each.code): each.means for each in local if each.means}
        self._answers = {(each.system, each.code): each.answer for each in local if each.answer}

    @property
    def questions(self) -> list[tuple[str, str]]:
        """The (system, code) of each observation that is worth searching for."""
        observed = (*STAGE_MEANINGS, *Measure, *ChartField)
        own = [code for code, means in self._meanings.items() if means in observed]
        return [*QUESTIONS, *own]

    def local_meaning(self, concept: Any) -> str | None:
        return _first(self._meanings, concept)

    def question(self, concept: Any) -> str | None:
        """What an observation with this code reports, by its code or else by its name."""
        if meaning := self.local_meaning(concept) or _first(QUESTIONS, concept):
            return meaning
        name = wording(concept)
        named = (meaning for meaning, how in _NAMED.items() if how.search(name))
        return None if _NOT_OF_THE_TUMOUR.search(name) else next(named, None)

    def spellings(self, concept: Any) -> list[str]:
        """Each way in which a coded answer can be written, the most reliable first."""
        known = (_first(self._answers, concept), _first(ANSWERS, concept))
        # A hospital's own code 1 or 2 may stand for anything, so its words come first.
        bare = [code for _, code in sorted(codes(concept)) if not code.isdigit()]
        written = (_SNOMED_WORDING.sub("", each) for each in words(concept))
        stages = [code for system, code in sorted(codes(concept)) if "cancerstaging" in system]
        return list(filter(None, (*known, *stages, *bare, *written)))


def _first(table: dict[tuple[str, str], str], concept: Any) -> str | None:
    return next((table[code] for code in sorted(codes(concept)) if code in table), None)
