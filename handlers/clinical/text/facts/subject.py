"""Keeps the passages that are about the present head-and-neck cancer."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from enum import Enum, auto
from functools import cache
from itertools import groupby

from handlers.clinical import terms
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.context import is_of_others
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.anatomy import parts_in, places_in
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.location import CANCER_WORD, TUMOUR_WORD, primaries_in
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.tense import happened_by

LONG_AGO = timedelta(2 * 365)
"""A cancer from before this is told as history, and may not be the present one."""


class _Subject(Enum):
    OURS = auto()
    EARLIER = auto()
    """A head-and-neck cancer that is told as history. In a follow-up note it is ours."""
    ANOTHER = auto()
    UNKNOWN = auto()


_OTHER_ORGAN = pattern(
    r"\b(?:skin|cutaneous|scalp|ear|pinna|forehead|temple|eyelid|nose|lungs?|bronch\w+|breast|liver"
    r"|cervix|colon|rectum|anus|anal|prostate|bladder|kidney|stomach|o?esophag\w+|vulva|uterus"
    r"|endometri\w+|ovar\w+|pancrea\w+|bowel"
    r"|(?:para)?thyroid(?! cartilage| lamina| ala)(?:ectomy)?|lobectomy|mastectomy|colectomy"
    r"|hysterectomy|prostatectomy|nephrectomy|(?:upper|middle|lower) lobe|leg|arm"
    r"|forearm(?! (?:free )?flap)"
    r"|colonoscopy|gyn\w*|leep|colposcopy|(?:the|his|her|upper|lower|mid|left|right) back(?! of)"
    r"|back(?=, \w+:))\b"
)
_OTHER_CANCER = pattern(
    terms.OTHER_PRIMARY.pattern,
    r"papillary (?:thyroid )?(?:micro)?carcinoma|\bmohs\b|\bpap (?:smear|test)|\bCIN ?[1-3I]",
    r"cervical (?:screen|smear|dysplasia|cytology)|\bcSCC\b|\bPTC\b",
    r"(?-i:\b(?:IDC|DCIS|RCC|TCC|CRC|GIST|NHL|PDAC)\b)|gleason|breslow|merkel",
    r"\b(?:scalp|skin|cutaneous|lung|breast|renal|thyroid) (?:primary|origin)",
    rf"(?:{terms.CANCER.pattern})\w*,? (?:(?:of|on|from|the|left|right|[LR]|excised"
    rf"|removed) ){{0,5}}"
    r"(?:scalp|ear|pinna|forehead|temple|cheek|nose|forearm|arm|hand|leg|back|shoulder|anus"
    r"|vulva|(?:neck|facial) skin)\b(?! (?:free )?flap)",
)
_NOT_A_CARCINOMA = pattern(r"lymphoma|melanoma|sarcoma")
_A_STAGE = pattern(r"(?-i:\b[yr]?[cp]?T[1-4][a-d]?(?: ?[cp]?N[0-3X]|\b))|\bstage (?:I|[1-4])")
_IS_CLEAR = pattern(r"\b(?:no|clear|normal|negative)\b")
_MAY_NAME_A_CANCER = re.compile(
    r"canc|oma|scc|\bca\b|tumo|cc\b|clc|mohs|pap |cin ?[1-3i]|cervical|ptc|leuk|cll|t[0-4]"
    r"|idc|dcis|crc|gist|nhl|pdac|gleason|breslow|merkel"
)
_EARLIER = pattern(
    r"(?<!-year )(?<!smoking )(?<!month )(?<!week )\b(?:history|hx) of(?! present)|\bh/o\b",
    r"\b(?:previous(?!ly)|prior(?! to)|remote|earlier|past)\b(?! (?:biops|smok|tobacco|imag|scan))",
)
_EARLIER_TUMOUR = pattern(r"(?:previous|prior|earlier) (?:tumou?r|primary)")
_YEARS_AGO = pattern(r"\b(?:19|20)\d\d\b|years ago")
_PRESENT = pattern(r",? (?:(?:who|and|but) )?(?:now|currently|present(?:s|ed|ing))\b")
_AND_ALSO = pattern(
    r",? (?:and|with|who)(?: (?:also|has|had|was|an?))* (?:history|hx|h/o|prior|previous|new|recent"
    r"|diagnosed|remote)"
)
_OF_A_SPECIMEN = pattern(r"margin|biops|excis|patholog|polyp|ectomy|lesion")
_OF_THE_RESECTION = pattern(r"(?:skin|esophageal) margin|into the skin")
_NEW = pattern(r"\bnew(?:ly)?\b|second primary|metachronous|\bnow (?:with|has|presents)")
_IMAGING = pattern(
    r"\b(?:(?-i:CT|MRI?|PET|US)|imaging|scan|radiolog\w+|radiograph\w+|\w*sonograph\w+"
    r"|ultrasound)\b"
)
_TISSUE = pattern(r"patholog|\bpath\b|histolog|biops|specimen|resect|ectomy|exam|scop[ey]|\bpT")


def about_our_cancer(
    passages: Sequence[Passage],
    written: date | None,
    sites: Collection[Site],
    has_another_cancer: bool,
) -> list[Passage]:
    is_report = any(each.is_in_a_report for each in passages)
    if is_report:
        return list(_of_our_specimens(passages, has_another_cancer))
    told = list(_subjects(passages, written, sites))
    present = [each for each, subject in told if subject == _Subject.OURS]
    earlier = [each for each, subject in told if subject == _Subject.EARLIER]
    kept = {_Subject.OURS}
    if earlier and not _is_a_second_cancer(present, earlier, passages):
        kept.add(_Subject.EARLIER)
    names_another = any(subject == _Subject.ANOTHER for _, subject in told)
    names_ours = present or _Subject.EARLIER in kept
    if names_ours or not (names_another or has_another_cancer):
        kept.add(_Subject.UNKNOWN)
    return [each for each, subject in told if subject in kept]


def _of_our_specimens(passages: Sequence[Passage], has_another_cancer: bool) -> Iterator[Passage]:
    """A part is another cancer's if it is of another organ, and names no site of ours."""
    parts = [list(part) for _, part in groupby(passages, lambda each: each.part)]
    names = [_names_of(part) for part in parts]
    is_ours = [bool(places_in(name) or parts_in(name)) and not _is_skin(name) for name in names]
    is_foreign = [
        not ours and bool(_OTHER_ORGAN.search(name) or _OTHER_CANCER.search(name))
        for name, ours in zip(names, is_ours, strict=True)
    ]
    if not any(is_ours):
        is_named = any(primaries_in(each) for each in passages)
        words = " ".join({each.whole for each in passages})
        is_elsewhere = _OTHER_ORGAN.search(words) and not terms.HEAD_AND_NECK.search(words)
        if any(is_foreign) or is_elsewhere or (has_another_cancer and not is_named):
            return
    for part, ours, foreign in zip(parts, is_ours, is_foreign, strict=True):
        if not foreign:
            yield from _of_our_tumour(part, ours)
        elif part[0].specimen:
            yield from _kept_of_another_organ(part)


def _kept_of_another_organ(part: list[Passage]) -> Iterator[Passage]:
    words = " ".join(each.whole for each in part)
    if "node" not in words.lower():
        # Its letter shows that no specimen with nodes has been missed.
        yield replace(part[0], text="", specimen=part[0].specimen.split()[0])
    if not terms.TUMOUR.search(words):
        # A report's stage follows its last specimen, whichever that is.
        yield from (replace(each, specimen="") for each in part if each.label == Item.STAGE)


def _of_our_tumour(part: list[Passage], is_of_our_site: bool) -> Iterator[Passage]:
    """What follows another cancer's diagnosis describes that one, until ours is named again."""
    is_of_another = False
    for passage in part:
        text = passage.text
        if _MAY_NAME_A_CANCER.search(text.lower()) and terms.CANCER.search(text):
            is_of_another = _names_another(text)
            if is_of_our_site and _NOT_A_CARCINOMA.search(text):
                is_of_another = False
        is_earlier = not (passage.label or passage.is_correction) and _EARLIER.search(text)
        if not (is_of_another or is_earlier):
            yield passage


def _names_of(part: list[Passage]) -> str:
    labels = (Item.PROCEDURE, Item.SITE, Item.HISTOLOGY)
    return "; ".join([part[0].specimen, *(each.text for each in part if each.label in labels)])


def _is_skin(name: str) -> bool:
    return bool(re.match(r"(?i)\W*(?:\w{1,2}\W+)?skin\b(?!.*(?:ectomy|composite))", name))


def _names_another(text: str) -> bool:
    """ "Tumor invades the thyroid cartilage" and "soft tissue and skin" name no other cancer."""
    found = _OTHER_CANCER.search(text)
    return bool(
        found
        and not re.search(r"(?i)cartilage|invol|invad|free|negative|\b(?:no|by|for)\b", found[0])
    )


def _subjects(
    passages: Sequence[Passage], written: date | None, sites: Collection[Site]
) -> Iterator[tuple[Passage, _Subject]]:
    """A sentence that names no cancer has the subject of the one before it."""
    known: dict[tuple[str, Section], _Subject | None] = {}
    opening, names_a_scan = _Subject.UNKNOWN, cache(_names_a_scan)
    for _, paragraph in groupby(passages, lambda each: (each.paragraph, each.part)):
        subject, is_imaging = opening, False
        for whole in paragraph:
            if (is_named := names_a_scan(whole.whole)) is not None:
                is_imaging = is_named
            is_of_a_scan = is_imaging or whole.section == Section.IMAGING
            for passage in _clauses(replace(whole, is_imaging=True) if is_of_a_scan else whole):
                if (key := (passage.whole, passage.section)) not in known:
                    known[key] = _subject_of(passage, written, sites)
                subject = known[key] or subject
                if known[key] == _Subject.OURS:
                    opening = _Subject.UNKNOWN
                elif known[key] == _Subject.ANOTHER and _is_a_present_illness(passage):
                    opening = _Subject.ANOTHER
                yield passage, subject


def _names_a_scan(sentence: str) -> bool | None:
    """False if it names a specimen or an examination, and None if it names no source at all."""
    if _TISSUE.search(sentence):
        return False
    return True if _IMAGING.search(sentence) else None


def _clauses(passage: Passage) -> list[Passage]:
    """Parts "history of breast cancer, now with a tonsil cancer"."""
    text = passage.text
    if passage.label or not _MAY_NAME_A_CANCER.search(text.lower()):
        return [passage]
    cancers = list(terms.CANCER.finditer(text))
    turn = cancers and _PRESENT.search(text, cancers[0].end())
    if not turn and len(cancers) > 1 and _names_another(text):
        turn = _AND_ALSO.search(text, cancers[0].end(), cancers[-1].start())
    if not turn:
        return [passage]
    texts = text[: turn.start()], text[turn.start() :].lstrip(", ")
    return [replace(passage, text=each) for each in texts]


def _is_a_present_illness(passage: Passage) -> bool:
    """The paragraphs after it may go on about it, which they do not after a past illness."""
    text = passage.text
    is_past = passage.section == Section.PAST or _EARLIER.search(text) or _YEARS_AGO.search(text)
    return not is_past and bool(terms.CANCER.search(text)) and not _is_a_relatives(passage)


def _is_a_relatives(passage: Passage) -> bool:
    cancer = CANCER_WORD.search(passage.text)
    return bool(cancer and is_of_others(passage.span(cancer)))


def _subject_of(passage: Passage, written: date | None, sites: Collection[Site]) -> _Subject | None:
    text = passage.text
    if passage.label in (Item.SITE, Item.PROCEDURE) and not terms.HEAD_AND_NECK.search(text):
        return _Subject.ANOTHER if _OTHER_ORGAN.search(text) else None
    is_elsewhere = _OTHER_ORGAN.search(text) and not terms.HEAD_AND_NECK.search(text)
    if (
        is_elsewhere
        and not passage.is_imaging
        and _OF_A_SPECIMEN.search(text)
        and not _OF_THE_RESECTION.search(text)
    ):
        return _Subject.ANOTHER
    if _is_anothers_stage(passage):
        return _Subject.ANOTHER
    if _MAY_NAME_A_CANCER.search(text.lower()):
        is_another = _names_another(text) or (is_elsewhere and terms.CANCER.search(text))
        if is_another or _is_a_relatives(passage):
            return _Subject.ANOTHER
    if not (places := primaries_in(passage)):
        cancer = CANCER_WORD.search(text) or _EARLIER_TUMOUR.search(text)
        is_past = passage.section == Section.PAST or _EARLIER.search(text)
        if cancer and is_past and assertion.is_affirmed(passage.span(cancer)):
            return _Subject.ANOTHER
        if _OF_A_SPECIMEN.search(text) and _is_long_ago(text, written):
            return _Subject.EARLIER
        return _Subject.OURS if _is_of_the_neck(text) else None
    named = {each.site for each in places}
    is_history = _EARLIER.search(text[: places[0].start]) or passage.section == Section.PAST
    if not (is_history or _is_long_ago(text, written)):
        return _Subject.OURS
    is_another_site = sites and Site.OTHER not in sites and not named & set(sites)
    return _Subject.ANOTHER if is_another_site else _Subject.EARLIER


def _is_anothers_stage(passage: Passage) -> bool:
    """For "breast IDC, T1c N1", and for a stage in the past history that names no site of ours."""
    text = passage.text
    if not (stage := _A_STAGE.search(text)) or terms.HEAD_AND_NECK.search(text):
        return False
    is_past = passage.section == Section.PAST and not places_in(text)
    lead = text[: stage.start()]
    return is_past or bool(_OTHER_ORGAN.search(lead) and not _IS_CLEAR.search(lead))


def _is_long_ago(text: str, written: date | None) -> bool:
    day = happened_by(text, written) if _YEARS_AGO.search(text) else None
    return bool(day and written and written - day > LONG_AGO)


def _is_of_the_neck(text: str) -> bool:
    return bool(re.search(r"(?i)laryngoscop|nas\w*endoscop|vocal|\bcords?\b|\bTV[CF]", text))


def _is_a_second_cancer(
    present: Sequence[Passage], earlier: Sequence[Passage], passages: Sequence[Passage]
) -> bool:
    """Whether the cancer that is told as history is not the one that the note is about."""
    if any(_NEW.search(text) and TUMOUR_WORD.search(text) for text in {e.text for e in passages}):
        return True
    now, then = _description(present), _description(earlier)
    return any(now[part] and then[part] and now[part] != then[part] for part in now)


def _description(passages: Sequence[Passage]) -> dict[str, set[object]]:
    distinct = {each.whole: each for each in passages}
    places = [place for each in distinct.values() for place in primaries_in(each)]
    return {
        "site": {each.site for each in places},
        "subsite": {each.subsite for each in places if each.subsite},
        "side": {each.side for each in places if each.side},
        "t": set(re.findall(r"T[0-4]", " ".join(distinct))),
    }
