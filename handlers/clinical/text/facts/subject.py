"""Keeps the passages that are about the present head-and-neck cancer."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from enum import Enum, auto
from itertools import groupby

from handlers.clinical import terms
from handlers.clinical.sites import Site
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts.anatomy import parts_in, places_in
from handlers.clinical.text.facts.checklist import Label
from handlers.clinical.text.facts.location import TUMOUR_WORD, primaries_in
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.tense import happened_by

LONG_AGO = timedelta(5 * 365)
"""A cancer from before this is taken for an earlier one."""


class _Subject(Enum):
    OURS = auto()
    EARLIER = auto()
    """A head-and-neck cancer that is told as history. In a follow-up note it is ours."""
    ANOTHER = auto()
    UNKNOWN = auto()


_OTHER_ORGAN = pattern(
    r"\b(?:skin|cutaneous|scalp|ear|pinna|forehead|temple|eyelid|nose|lungs?|bronch\w+|breast|liver"
    r"|cervix|colon|rectum|anus|anal|prostate|bladder|kidney|stomach|o?esophag\w+|vulva|uterus"
    r"|(?:para)?thyroid(?! cartilage| lamina| ala)(?:ectomy)?|lobectomy|mastectomy|colectomy"
    r"|hysterectomy|prostatectomy|nephrectomy|(?:upper|middle|lower) lobe|forearm|leg|arm|back)\b"
)
_OTHER_CANCER = pattern(
    terms.OTHER_PRIMARY.pattern,
    r"papillary (?:thyroid )?(?:micro)?carcinoma|\bmohs\b|\bpap (?:smear|test)|\bCIN ?[1-3I]",
    r"cervical (?:screen|smear|dysplasia|cytology)|\bcSCC\b|\bPTC\b",
    rf"(?:{terms.CANCER.pattern})\w*,? (?:(?:of|on|from|the|left|right|[LR]|excised|removed) ){{0,5}}"
    r"(?:scalp|ear|pinna|forehead|temple|cheek|nose|forearm|arm|hand|leg|back|shoulder|anus|vulva)\b",
)
_NOT_A_CARCINOMA = pattern(r"lymphoma|melanoma|sarcoma")
_MAY_NAME_A_CANCER = re.compile(
    r"canc|oma|scc|\bca\b|tumo|cc\b|clc|mohs|pap |cin ?[1-3i]|cervical|ptc|leuk|cll|t[0-4]"
)
_EARLIER = pattern(
    r"(?<!-year )(?<!smoking )(?<!month )(?<!week )\b(?:history|hx) of(?! present)|\bh/o\b",
    r"\b(?:previous(?!ly)|prior(?! to)|remote|earlier|past)\b(?! (?:biops|smok|tobacco|imag|scan))",
)
_YEARS_AGO = pattern(r"\b(?:19|20)\d\d\b|years ago")
_PRESENT = pattern(r",? (?:(?:who|and|but) )?(?:now|currently|presents?|presenting)\b")
_NEW = pattern(r"\bnew(?:ly)?\b|second primary|metachronous|\bnow (?:with|has|presents)")
_IMAGING = pattern(
    r"\b(?:(?-i:CT|MRI?|PET|US)|imaging|scan|radiolog\w+|radiograph\w+|\w*sonograph\w+|ultrasound)\b"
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
    if (present or kept != {_Subject.OURS}) if names_another else not has_another_cancer:
        kept.add(_Subject.UNKNOWN)
    if has_another_cancer and present and not names_another:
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
        if any(is_foreign) or (has_another_cancer and not is_named):
            return
    is_after_another = False
    for part, ours, foreign in zip(parts, is_ours, is_foreign, strict=True):
        has_a_checklist = any(each.label == Label.HISTOLOGY for each in part)
        is_after_another = foreign and has_a_checklist
        if foreign:
            continue
        is_after_another = False
        for passage in part:
            if _MAY_NAME_A_CANCER.search(passage.text.lower()) and TUMOUR_WORD.search(passage.text):
                is_of_the_site = ours and _NOT_A_CARCINOMA.search(passage.text)
                if _names_another(passage.text) and not is_of_the_site:
                    is_after_another = True
                elif terms.CANCER.search(passage.text):
                    is_after_another = False
            if not is_after_another and not (
                _EARLIER.search(passage.text) and not passage.label and not passage.is_correction
            ):
                yield passage


def _names_of(part: list[Passage]) -> str:
    labels = (Label.PROCEDURE, Label.SITE, Label.HISTOLOGY)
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
    """A sentence that names no cancer has the subject of the one before it, in its paragraph."""
    known: dict[tuple[str, Section], _Subject | None] = {}
    for _, paragraph in groupby(passages, lambda each: (each.paragraph, each.part)):
        subject, is_imaging = _Subject.UNKNOWN, False
        for whole in paragraph:
            if _IMAGING.search(whole.text) or _TISSUE.search(whole.whole):
                is_imaging = not _TISSUE.search(whole.whole)
            is_of_a_scan = is_imaging or whole.section == Section.IMAGING
            for passage in _clauses(replace(whole, is_imaging=True) if is_of_a_scan else whole):
                if (key := (passage.whole, passage.section)) not in known:
                    known[key] = _subject_of(passage, written, sites)
                subject = known[key] or subject
                yield passage, subject


def _clauses(passage: Passage) -> list[Passage]:
    """Parts "history of breast cancer, now with a tonsil cancer"."""
    turn = _PRESENT.search(passage.text)
    if not turn or passage.label or not terms.CANCER.search(passage.text, 0, turn.start()):
        return [passage]
    texts = passage.text[: turn.start()], passage.text[turn.start() :].lstrip(", ")
    return [replace(passage, text=text) for text in texts]


def _subject_of(passage: Passage, written: date | None, sites: Collection[Site]) -> _Subject | None:
    text = passage.text
    if passage.label in (Label.SITE, Label.PROCEDURE) and not terms.HEAD_AND_NECK.search(text):
        return _Subject.ANOTHER if _OTHER_ORGAN.search(text) else None
    if _MAY_NAME_A_CANCER.search(text.lower()):
        is_elsewhere = _OTHER_ORGAN.search(text) and not terms.HEAD_AND_NECK.search(text)
        if _names_another(text) or (is_elsewhere and terms.CANCER.search(text)):
            return _Subject.ANOTHER
    if not (places := primaries_in(passage)):
        is_earlier = terms.CANCER.search(text) and _EARLIER.search(text)
        if is_earlier or (passage.section == Section.PAST and terms.CANCER.search(text)):
            return _Subject.ANOTHER
        return _Subject.OURS if _is_of_the_neck(text) else None
    named = {each.site for each in places}
    is_history = _EARLIER.search(text[: places[0].start]) or passage.section == Section.PAST
    day = happened_by(text, written) if _YEARS_AGO.search(text) else None
    is_elsewhere_in_the_neck = sites and Site.OTHER not in sites and not named & {*sites, None}
    if day and written and written - day > LONG_AGO:
        return _Subject.ANOTHER if is_elsewhere_in_the_neck else _Subject.EARLIER
    if is_history:
        return _Subject.ANOTHER if is_elsewhere_in_the_neck else _Subject.EARLIER
    return _Subject.OURS


def _is_of_the_neck(text: str) -> bool:
    return bool(re.search(r"(?i)laryngoscop|nas\w*endoscop|vocal|\bcords?\b|\bTV[CF]", text))


def _is_a_second_cancer(
    present: Sequence[Passage], earlier: Sequence[Passage], passages: Sequence[Passage]
) -> bool:
    """Whether the cancer that is told as history is not the one that the note is about."""
    if any(_NEW.search(each.text) and TUMOUR_WORD.search(each.text) for each in passages):
        return True
    now, then = (
        [place for each in set(group) for place in primaries_in(each)]
        for group in (present, earlier)
    )
    return any(
        len({value for place in (*now, *then) if (value := getattr(place, part))}) > 1
        for part in ("site", "subsite", "side")
    ) and bool(now)
