"""What the codes in an observation mean: the standard ones, and the site's own from its config."""

import re
from collections.abc import Sequence
from typing import Any

from handlers.contract.measures import NEGATIVE, POSITIVE, SQUAMOUS, Answer, Measure
from node.fhir.resources import LOINC, SNOMED, codes, wording, words
from node.fhir.settings import STAGE_MEANINGS, LocalCode

NCIT = "http://ncicb.nci.nih.gov/xml/owl/EVS/Thesaurus.owl"

_QUESTIONS: dict[str, str] = {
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
    **{"cTX": "1222604002", "cT0": "1228882005", "cTis": "1228884006", "cT1": "1228889001"},
    **{"cT1a": "1228892002", "cT1b": "1228895000", "cT2": "1228929004", "cT3": "1228938002"},
    **{"cT4": "1228944003", "cT4a": "1228945002", "cT4b": "1228946001"},
    **{"cNX": "1229966003", "cN0": "1229967007", "cN1": "1229973008", "cN2": "1229978004"},
    **{"cN2a": "1229981009", "cN2b": "1229982002", "cN3": "1229984001", "cN3a": "1229985000"},
    **{"cN3b": "1229986004", "cM0": "1229901006", "cM1": "1229903009", "pM1": "1229916009"},
    **{"pTX": "1228950008", "pTis": "1228953005", "pT1": "1228957006", "pT1a": "1228959009"},
    **{"pT1b": "1228962007", "pT2": "1229852009", "pT3": "1229859000", "pT4": "1229864001"},
    **{"pT4a": "1229865000", "pT4b": "1229866004"},
    **{"pNX": "1229945006", "pN0": "1229947003", "pN1": "1229951001", "pN2": "1229957002"},
    **{"pN2a": "1229959004", "pN2b": "1229960009", "pN3": "1229962001"},
    **{"stage 0": "1222605001", "stage I": "1222723001", "stage II": "1222765007"},
    **{"stage IIB": "1222769001", "stage III": "1222801008", "stage IIIC": "1222806003"},
    **{"stage IV": "1222837003", "stage IVA": "1222838008", "stage IVB": "1222841004"},
    "stage IVC": "1222842006",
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
NAMED = {
    Measure.HPV: r"\bp16|\bhpv\b|human papilloma",
    Measure.EXTRANODAL_EXTENSION: r"extra-?(nodal|capsular) (extension|spread)",
    Measure.DEPTH_MM: r"depth of (tumou?r )?invasion|invasion depth",
    Measure.PERINEURAL_INVASION: r"perineural invasion",
    Measure.LYMPHOVASCULAR_INVASION: r"lymph(o|-)vascular invasion",
    Measure.MARGIN: r"margin status|(surgical|resection) margins?($|;)",
    Measure.PACK_YEARS: r"pack[- ]years",
}
NAMES_SOUGHT = "p16,HPV,Human papilloma,Extranodal,Extracapsular,Depth of,Perineural,Lymphovascular"
_NOT_OF_THE_TUMOUR = re.compile(
    r"cervi(x|cal(?! (lymph|node)))|vagin|\banal\b|genital|vaccin"
    r"|\bpap\b|serum|antibod|delet|mutat",
    re.IGNORECASE,
)
_SNOMED_WORDING = re.compile(r"^American Joint Committee on Cancer | \(qualifier value\)$")


class Vocabulary:
    def __init__(self, local: Sequence[LocalCode] = ()) -> None:
        self._meanings = {(each.system, each.code): each.means for each in local if each.means}
        self._answers = {(each.system, each.code): each.answer for each in local if each.answer}

    @property
    def questions(self) -> list[tuple[str, str]]:
        observed = (*STAGE_MEANINGS, *Measure, *Answer)
        own = [code for code, means in self._meanings.items() if means in observed]
        return [*QUESTIONS, *own]

    def local_meaning(self, concept: Any) -> str | None:
        return _first(self._meanings, concept)

    def question(self, concept: Any) -> str | None:
        if meaning := self.local_meaning(concept) or _first(QUESTIONS, concept):
            return meaning
        name = wording(concept)
        named = (measure for measure, how in NAMED.items() if re.search(how, name, re.IGNORECASE))
        return None if _NOT_OF_THE_TUMOUR.search(name) else next(named, None)

    def spellings(self, concept: Any) -> list[str]:
        """Every way in which a coded answer may be read, the surest first."""
        known = (_first(self._answers, concept), _first(ANSWERS, concept))
        # A hospital's own code 1 or 2 may stand for anything, so its words come first.
        bare = [code for _, code in sorted(codes(concept)) if not code.isdigit()]
        written = (_SNOMED_WORDING.sub("", each) for each in words(concept))
        stages = [code for system, code in sorted(codes(concept)) if "cancerstaging" in system]
        return list(filter(None, (*known, *stages, *bare, *written)))


def _first(table: dict[tuple[str, str], str], concept: Any) -> str | None:
    return next((table[code] for code in sorted(codes(concept)) if code in table), None)
