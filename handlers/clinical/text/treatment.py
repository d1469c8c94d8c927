"""Finds mentions of treatment that the head-and-neck cancer has already had."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cache

from handlers.clinical import terms
from handlers.clinical.chart import RECURRENCE, Fact, Therapy
from handlers.clinical.terms import at_word_starts, pattern
from handlers.clinical.text.context import Context, context_of
from handlers.clinical.text.sentences import Mention, Sentences, Span
from handlers.clinical.text.tense import Tense, happened_by, tense_of
from handlers.clinical.text.tnm import TnmRun

EARLIER_ILLNESS = timedelta(365)

_TERM = at_word_starts(
    rf"(?P<radiotherapy>{terms.RADIOTHERAPY.pattern}"
    r"|(?-i:\b\d\d(?:[.,]\d+|\d\d)? ?c?Gy\b)(?!.?cm))",
    rf"(?P<chemotherapy>{terms.CHEMOTHERAPY.pattern})",
    rf"(?P<surgery>{terms.CANCER_SURGERY.pattern})",
    rf"(?P<operation>{terms.REMOVAL.pattern}|\bsurgery\b|\boperat(?:ion|ed)\b|\bremoved\b"
    r"|surgical(?:ly)? (?:treat|therap|remov)\w+|free flap)",
    r"(?P<recurrence>\brecurr(?:ence|ent|ed)\b|\brelapsed?\b|\bremission\b|(?-i:\bNED\b)"
    r"|(?:came|come) back)",
    r"(?P<shorthand>(?:fraction|fx|#) ?#?\d\d? ?(?:of|/) ?(?:[23]\d|1[05])\b"
    r"|on[- ]treatment (?:visit|review)"
    r"|seen on (?:set|treatment)|(?<=#)\d\d? ?(?:of|/) ?[23]\d\b|missed(?: [\w']+){0,2} fractions?"
    r"|larynx is surgically absent|surgical(?:ly)? absen\w+ (?:of the )?larynx"
    r"|lasered|(?-i:OTV\b)|cycles? of induction|(?:s/p|post|had|underwent) (?-i:TL\b)"
    r"|(?:voice ?box|larynx) (?:was |has been )?(?:removed|taken out))",
    r"(?P<sequel>salvage\b|(?:persistent|residual) (?:disease|tumou?r|cancer|carcinoma)"
    r"|confluent mucositis|adjuvant (?=radi|RT|chemo-?rad|CRT))",
    r"(?P<treatment>\btreat(?:ed|ments?)\b|\btherapy\b|\bsurveillance\b|\bsurvivor)",
    r"(?P<cancer>cancer|carcinoma|(?-i:\bSCC\b))",
)
_NO_THERAPY_BEFORE = pattern(r"\b(?:ioni[sz]ing|pain,? (?:with|without|no)|otalgia with) $")
_NO_THERAPY_AFTER = pattern(
    r"(?: therapy)?[ -](?:oncolog|therapist|physic|department|dept|clinic|unit|cent(?:er|re)|team"
    r"|nurs|service|suite|dosimetr|(?:or|and) medical onc"
    r"|exposure|safety|protection|planning|simulation|sim\b|mask"
    r"|consult|referral|appointment|education|teach|class|information|leaflet|PCR|of (?:the )?pain"
    r"|(?:in)?to (?:the |his |her )?(?:left |right )?(?:ear|arm|shoulder|back)\b)"
)
_RIGHT = pattern(rf" (?:side|ear|level|upper|lower|{terms.HEAD_AND_NECK.pattern})")
_NEOADJUVANT = pattern(r"neo-?adjuv|induction|pre-?operative(?:ly)? (?:chemo|radi)|salvage")
_DIAGNOSTIC = pattern(
    r"biops|diagnostic|polyp|benign|\bcyst|papillom|itis\b|apno?ea|nodule|abscess"
)
_OF_A_CANCER_TREATMENT = pattern(
    r"(?:cancer|oncologic(?:al)?|definitive|curative|radical|adjuvant|neo-?adjuv\w+|induction"
    r"|salvage|palliative|laser|robotic|post|multimodal\w*|tumou?r)[ -]$"
)
_IF_NEEDED = pattern(
    r"\b(?:if|would|may|might|could|should|can|reserv\w+|depend\w+|possib\w+|likely|risk|rates?|case"
    r"|event|any|assess\w*|need(?:ed)?|without)\b|\+/-|\u00b1|\d ?%"
)
_UNCONFIRMED = pattern(
    r"\bwould be\b|\bif (?:\w+ ){0,2}(?:confirm|prove|recurr)|(?:suspected|possible) recurr"
)
_ONLY_A_RECURRENCE = pattern(
    r"(?:\W|\b(?:no|evidence|signs?|of|for|concern\w*|suspic\w+|suspected|possible|likely|early"
    r"|in|complete|has|he|she|is|now|remains|confirmed|first|second)\b)*"
)
_RECORDS = pattern(
    r"\b(?:had|was|were|got|did|took|went)\b|(?-i:\bat (?:the )?[A-Z])",
    r"(?-i:\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:[a-z]{0,4}(?:ry|ch|il|st|er)|[ey])?\b)",
)
_DESCRIBES = pattern(
    r"\b(?:is|are|offers|gives|means|involves|takes|causes|carries|preserves|requires|works|lasts)\b"
)
_COMPLETED = pattern(r"(?:completed|finished|end of|completion of)(?: his| her)? $")
_SPECIMEN_REPORT = pattern(r"gross description|final diagnosis|specimens?\b|resection margin")
_OBJECT = re.compile(r"(?i)(?: therapy)? (?:to|of|for|on|from) ((?:[\w'-]+ ?){1,6})")
_AWAY_OR_RECENT = pattern(
    r"outside|elsewhere|another hospital|abroad|last (?:week|month)|(?:weeks|months) ago"
)
_NOT_A_NAME = pattern(
    r"\b(?:and|or|with|then|in|after|but|at|had|has|underwent|s/p|prior|previous|despite|since"
    r"|following|during)\b"
)


@dataclass(frozen=True)
class _Found:
    span: Span
    value: str
    tense: Tense
    start: int = 0


def treatments_in(
    sentences: Sentences, runs: Sequence[TnmRun], written: date | None
) -> list[Mention]:
    is_pathology = bool(_SPECIMEN_REPORT.search(sentences.text))
    read = cache(_read)  # notes are often copied forward
    found = [
        replace(each, start=term.start())
        for term in _TERM.finditer(sentences.text)
        if (each := read(str(term.lastgroup), sentences.span(*term.span()), written, is_pathology))
    ]
    # A note that proposes a treatment often goes on to describe it and its effects, with no cue.
    # The first plan of each kind explains all that a later one does.
    plans = (each for each in reversed(found) if each.tense == Tense.PLANNED)
    planned = {(each.value, _is_a_second_course(each)): each for each in plans}.values()
    told = [
        _mention(each.span, each.value, each.tense in (Tense.DONE, Tense.IMPLIED), written)
        for each in found
        if each.tense != Tense.PLANNED and not any(_explains(plan, each) for plan in planned)
    ]
    return [*told, *_by_stage(runs, written)]


def _explains(plan: _Found, other: _Found) -> bool:
    """Whether `other` only describes the planned treatment, and cannot be a record of one."""
    sentence = other.span.sentence
    if other.tense == Tense.UNCUED:
        agree_on_surgery = (plan.value == Therapy.SURGERY) == (other.value == Therapy.SURGERY)
        is_alike = agree_on_surgery or other.value == Therapy.UNSPECIFIED
        describes = is_alike and (plan.start < other.start or bool(_DESCRIBES.search(sentence)))
    else:
        is_the_same = other.value in (plan.value, Therapy.UNSPECIFIED)
        describes = other.tense == Tense.IMPLIED and is_the_same and not _is_a_second_course(plan)
    return describes and not (_RECORDS.search(sentence) or happened_by(sentence, date.max))


def _is_a_second_course(plan: _Found) -> bool:
    return bool(re.match(r"(?i)re-?irr", plan.span.text))


def _read(kind: str, span: Span, written: date | None, is_pathology: bool) -> _Found | None:
    if kind == "cancer" and not _is_an_earlier_cancer(span, written):
        return None
    context = context_of(span)
    if context.is_of_others or context.is_unanswered or _is_for_something_else(span):
        return None
    tense = tense_of(span, written)
    if kind == "recurrence":
        return _recurrence(span, context, tense)
    if context.is_denied:
        return None
    if kind == "cancer":
        return _Found(span, Therapy.UNSPECIFIED, Tense.MIXED)
    is_doubted = context.is_hedged and re.search(r"(?i)\b(?:had|have|if)\b", span.before)
    if tense == Tense.DONE and is_doubted:
        tense = Tense.MIXED
    if kind in ("shorthand", "sequel"):
        return _shorthand_or_sequel(span, tense, is_sequel=kind == "sequel")
    if kind == "operation":
        return _operation(span, tense, is_pathology)
    if kind == "treatment":
        return _unnamed_treatment(span, tense)
    if span.text.lower() == "irradiated" and tense == Tense.UNCUED:
        tense = Tense.IMPLIED
    if kind == "surgery":
        is_specimen = tense == Tense.UNCUED and is_pathology
        return _Found(span, Therapy.SURGERY, Tense.DONE if is_specimen else tense)
    return None if _is_no_therapy(span) else _Found(span, Therapy(kind), tense)


def _recurrence(span: Span, context: Context, tense: Tense) -> _Found | None:
    """A denied recurrence, or a remission, also implies that there was treatment."""
    is_feared = tense == Tense.PLANNED and not terms.HEAD_AND_NECK.search(span.after[:40])
    if context.is_hypothetical or is_feared or not _is_of_a_tumour(span):
        return None
    is_plain = not (context.is_denied or context.is_hedged)
    has_recurred = is_plain and span.text.lower() not in ("remission", "ned")
    value = RECURRENCE if has_recurred else Therapy.UNSPECIFIED
    return _Found(span, value, Tense.DONE if is_plain else Tense.MIXED)


def _shorthand_or_sequel(span: Span, tense: Tense, is_sequel: bool) -> _Found | None:
    """A treatment's shorthand; or a word, such as "salvage", for what follows an earlier one."""
    if not is_sequel:
        is_planned = tense == Tense.PLANNED and not re.search(r"\d", span.text)
        return None if is_planned else _Found(span, Therapy.UNSPECIFIED, Tense.DONE)
    if _IF_NEEDED.search(span.sentence):
        return None
    # Radiotherapy is adjuvant to an operation, which the same note may only be proposing.
    is_adjuvant = span.text.lower().startswith("adjuvant")
    return _Found(span, Therapy.SURGERY, Tense.UNCUED if is_adjuvant else Tense.MIXED)


def _is_no_therapy(span: Span) -> bool:
    near = f"{span.before[-40:]}{span.text}{span.after[:40]}"
    return bool(
        _NO_THERAPY_BEFORE.search(span.before)
        or _NO_THERAPY_AFTER.match(span.after)
        or terms.NOT_AGAINST_CANCER.search(near)
        or (span.text.lower() == "radiation" and span.after.lower().startswith(" dose"))
        or (span.text == "RT" and _RIGHT.match(span.after))
        or (span.text == "CRT" and re.match(r"-[DP]\b|\W{0,3}\d ?s", span.after))
    )


def _operation(span: Span, tense: Tense, is_pathology: bool) -> _Found | None:
    """Most operations in a note are for something else, so this one must name what it was for."""
    name = _name(span)
    if tense == Tense.PLANNED:
        return _Found(span, Therapy.SURGERY, tense)
    if _DIAGNOSTIC.search(name) or re.match(r"(?i) (?:margin|specimen)", span.after):
        return None
    tense = Tense.DONE if tense == Tense.IMPLIED and "ectom" in span.text else tense
    surgery, is_resection = _Found(span, Therapy.SURGERY, tense), "resect" in span.text.lower()
    if "tonsillectom" in span.text.lower():
        rest = span.before + span.after
        has_tonsil_tumour = terms.TUMOUR.search(rest) and re.search(r"(?i)tonsil|oropharyn", rest)
        is_for_cancer = terms.TUMOUR.search(name) or has_tonsil_tumour
        return surgery if is_for_cancer and tense == Tense.DONE else None
    if terms.TUMOUR.search(name) or _OF_A_CANCER_TREATMENT.search(span.before):
        return surgery if tense != Tense.UNCUED or is_resection else None
    if is_pathology and tense == Tense.UNCUED and _names_a_specimen(span):
        return _Found(span, Therapy.SURGERY, Tense.MIXED)
    if "flap" in span.text.lower():
        return surgery
    if tense in (Tense.DONE, Tense.IMPLIED) and terms.HEAD_AND_NECK.search(name):
        is_sure = is_resection or terms.TUMOUR.search(span.sentence)
        return _Found(span, Therapy.SURGERY, tense if is_sure else Tense.MIXED)
    is_unnamed = not re.search(r"(?i)ectom", span.text) and not _OBJECT.match(span.after)
    may_be_ours = is_resection or _names_ours(span.sentence) or _AWAY_OR_RECENT.search(span.after)
    is_in_doubt = tense == Tense.DONE and is_unnamed and may_be_ours
    return _Found(span, Therapy.SURGERY, Tense.MIXED) if is_in_doubt else None


def _names_a_specimen(span: Span) -> bool:
    """As in "Tongue, excision:". A node that is taken out alone is a biopsy."""
    is_of_a_node = re.search(r"(?i)\bnode\b|\bskin\b|\bmass\b", span.sentence)
    is_ours = terms.HEAD_AND_NECK.search(span.sentence) and not _DIAGNOSTIC.search(span.sentence)
    return bool(is_ours and terms.REMOVAL.fullmatch(span.text)) and not is_of_a_node


def _unnamed_treatment(span: Span, tense: Tense) -> _Found | None:
    """The bare words "treated", "treatment" and "therapy" count only beside a cancer."""
    word, name, has_object = span.text.lower(), _name(span), _OBJECT.match(span.after)
    if word == "treated":
        # "Treated with ..." names its treatment, which is read separately.
        is_named = re.match(r"(?i)(?: \w+ly)? (?:with(?! curative)|by|as|empiric)", span.after)
        is_future = re.search(r"(?i)\b(?:be|being|usually|often|best) $", span.before)
        is_earlier = re.search(r"(?i)(?:previously|already) (?:been )?$", span.before)
        is_ours = _names_ours(span.before[-50:] + name) or (is_earlier and not has_object)
        told = Tense.DONE if is_ours and not (is_named or is_future) else None
    elif tense == Tense.PLANNED or _NO_THERAPY_AFTER.match(span.after):
        told = None
    elif word in ("surveillance", "survivor"):
        told = Tense.MIXED if _names_ours(name) else None
    elif _OF_A_CANCER_TREATMENT.search(span.before) or _names_ours(name):
        told = tense if tense in (Tense.DONE, Tense.IMPLIED) else None
    else:
        told = Tense.UNCUED if _COMPLETED.search(span.before) and not has_object else None
    return told and _Found(span, Therapy.UNSPECIFIED, told)


def _is_of_a_tumour(span: Span) -> bool:
    """False for "recurrent laryngeal nerve", "recurrent tonsillitis" and "recurrence of gout"."""
    if span.text.lower().endswith(("back", "remission")) and span.before.strip():
        subject = " ".join(re.split(r"[,;]|\band\b", span.before.rstrip(" ,"))[-1].split()[-8:])
        is_a_test = re.search(r"(?i)biops|patholog|result", subject)
        is_named = terms.TUMOUR.search(subject) and not is_a_test
        is_a_result = re.match(r"(?i) (?:as|positive|negative|showing|with)\b", span.after)
        return bool(is_named or _ONLY_A_RECURRENCE.fullmatch(span.before)) and not is_a_result
    if span.text.lower() == "recurrent":
        phrases = re.split(r"(?i)[,.(]|\b(?:and|with|nerves?|in|for|due|from|by)\b", span.after)
        noun = phrases[0][:70]
        return bool(terms.TUMOUR.search(noun) or re.match(r"(?i)(?:\W+\w+){0,2} disease", noun))
    if of := re.match(r"(?i) of (.{0,60})", span.after):
        return bool(terms.TUMOUR.search(of[1]) or re.match(r"(?i)(?:\w+ )?disease", of[1]))
    is_staged = re.search(r"(?i)(?:local|regional|nodal|disease|neck|stomal) $", span.before)
    is_alone = _ONLY_A_RECURRENCE.fullmatch(span.before + span.after)
    return bool(is_staged or terms.TUMOUR.search(span.sentence) or is_alone)


def _is_an_earlier_cancer(span: Span, written: date | None) -> bool:
    """A head-and-neck cancer that is dated long before the note has surely been treated."""
    dated = re.match(
        r"(?i)(?: of(?: \w+){1,4}?)?,? \(?(?:diagnosed |in |from )*(.{0,16})", span.after
    )
    day = dated and dated[1][:1].isalnum() and happened_by(dated[1], written)
    is_old = day and written and written - day > EARLIER_ILLNESS
    return bool(is_old and terms.HEAD_AND_NECK.search(_name(span)))


def _is_for_something_else(span: Span) -> bool:
    """Decided by the treatment's name and object, or else by the nearest cancer before it."""
    name = _name(span)
    if terms.HEAD_AND_NECK.search(name) or terms.CANCER_SURGERY.fullmatch(span.text):
        return False
    if terms.ELSEWHERE.search(name) or terms.OTHER_PRIMARY.search(name):
        return True
    others = list(terms.OTHER_PRIMARY.finditer(span.before))
    if not others or terms.HEAD_AND_NECK.search(span.before[others[-1].start() :]):
        return False
    since = span.before[others[-1].end() :]
    return not re.search(r"(?i)\b(?:now|currently|recently|just)\b", since)


def _name(span: Span) -> str:
    """A term with its own adjectives and object: "knee surgery", "radiotherapy to the breast"."""
    lead = _NOT_A_NAME.split(re.split(r"[,;:(.]", span.before)[-1])[-1].split()[-3:]
    target = _OBJECT.match(span.after)
    words = _NOT_A_NAME.split(target[1].replace("head and neck", "neck"))[0] if target else ""
    return " ".join([*lead, span.text, words, *re.findall(r"(?i)^ biops", span.after)])


def _names_ours(text: str) -> bool:
    return bool(terms.CANCER.search(text)) and not terms.OTHER_PRIMARY.search(text)


def _by_stage(runs: Sequence[TnmRun], written: date | None) -> Iterator[Mention]:
    """A pathologic T or N comes from an operation, and a `y` or an `r` from after treatment."""
    for run in runs:
        if run.context.says_nothing or run.is_of_another_organ:
            continue
        values = [value for part, value in run.categories.items() if part != "m"]
        is_certain = not run.context.is_hedged
        if run.is_after_treatment:
            value = RECURRENCE if "r" in run.prefix else Therapy.UNSPECIFIED
            is_certain = is_certain and not _UNCONFIRMED.search(run.span.sentence)
            yield _mention(run.span, value, is_certain, written, is_neoadjuvant=True)
        elif run.is_pathologic and any(not value.endswith("X") for value in values):
            yield _mention(run.span, Therapy.SURGERY, is_certain, written)


def _mention(
    span: Span, value: str, is_certain: bool, written: date | None, is_neoadjuvant: bool = False
) -> Mention:
    opening = re.match(r"(?i)\W*(?:in )?[\w/. -]{0,12}\d{4}\b", span.before)
    day = happened_by(span.after.split(" now ")[0][:100], written)
    site = terms.HEAD_AND_NECK.search(span.sentence) or terms.CANCER_SURGERY.search(span.sentence)
    return Mention(
        fact=Fact.TREATMENT,
        value=value,
        is_certain=is_certain,
        quotation=span.quotation,
        happened_by=day or (happened_by(opening[0], written) if opening else None),
        names_the_site=bool(site),
        follows_another_cancer=bool(terms.OTHER_PRIMARY.search(span.previous)),
        is_neoadjuvant=is_neoadjuvant or bool(_NEOADJUVANT.search(span.before[-30:] + span.text)),
    )
