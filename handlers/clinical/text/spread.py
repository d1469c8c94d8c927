"""Finds mentions of spread to distant sites. Nodes in the neck are not distant."""

import re
from collections.abc import Iterator, Sequence

from handlers.clinical import terms, tnm
from handlers.clinical.chart import METASTASIS, Fact
from handlers.clinical.terms import at_word_starts, pattern
from handlers.clinical.text.context import clause_of, context_of
from handlers.clinical.text.sentences import Mention, Sentences, Span
from handlers.clinical.text.tnm import TnmRun

NEARBY = 300
"""How many characters before a mention are searched for a pathology specimen's name."""

_TERM = at_word_starts(
    r"(?P<distant>carcinomatos[ia]s?|oligometasta\w+|malignant (?:pleural )?(?:effusion|ascites)"
    r"|(?:disseminated|distant) (?:disease|spread|failure|relapse|recurrence|cancer|carcinoma"
    r"|malignan\w+))",
    r"(?P<metastasis>\b\w{0,12}m[eé]t[aá]sta[sdtz]\w*|\bmets\b(?<!(?-i:METs))|\bsecondaries\b"
    r"|secondary[- ](?:malignan|cancer|neoplas|tumou?r|deposit|carcinoma)\w*)",
    r"(?P<reach>\bspread(?:ing)?(?= (?:in)?to\b)|\bdeposits?\b|\binvolvement\b"
    r"|(?:reached|(?:gone|travell?ed|moved|got) (?:in)?to)(?= (?:the|his|her|both) ))",
    r"(?P<sign>incurable|sites of disease(?=.{0,60}(?:lung|liver|bone))"
    r"|cannon-?ball|(?-i:R/M\b)|T\W{0,3}N\W{0,3}M\W+[0-4X][ab]?\W+[0-3X][abc]?\W+1\b)",
    r"(?P<suspect>\b(?:suspicious|concerning|worrisome|malignant|hypermetabolic|FDG[- ]avid)\b)",
    r"(?P<biopsy>\bbiops(?:y|ies)\b|\bFNA\b|\bcytology\b|\bEBUS\b)",
    r"(?:stage:?|(?:up|re)staged (?:to|as)) (?:group:? )?[cp]?(?P<group>(?:IV|4) ?[ABC]?)\b",
)
_NOT_OF_ITS_PLACE = pattern(
    r"\b(?:no|not|without|negative|clear|normal|unremarkable|CT|PET|MRI|pending|COPD|emphysema"
    r"|history|function|disease(?<=\w{5} disease)(?<!metastatic disease))\b"
)
_FAR_ORGAN = pattern(
    r"\blungs?\b|pulmonary|pleura|\bliver\b|hepatic|adrenal|vertebr|\bribs?\b|osseous"
    r"|\bspine\b|\bbones\b|\bbrain\b|mediastin|\bEBUS\b|\blytic|femur|iliac|sacrum"
)
STAGED_OTHERWISE = pattern(
    r"kidney|\bCKD\b|renal (?:d|f|i)|ulcer|pressure|sore|COPD|\bGOLD\b|heart|fibrosis|cirrho|sleep",
    r"endometriosis|parkinson|sarcoid|prolapse|arthritis",
)
_SPECIMEN = pattern(r"carcinoma|focus|deposit|largest|size|\bcm\b|\bmm\b")
_NO_DISTANT_SITE = pattern(
    r"\W*(?:distant site\S* involved(?:, if applicable)?|pM category)\W+not applicable\b"
)
_M_LABEL = re.compile(r"[\w ]{0,12} ?\([cp]?M\)|.{0,12}[cp]?M ?[0OXx]\b")


def spread_in(sentences: Sentences, runs: Sequence[TnmRun]) -> Iterator[Mention]:
    for run in runs:
        if run.categories.get("m", "").startswith("M1") and not run.context.says_nothing:
            is_open = run.context.is_hedged or re.search(r"M0 ?(?:/|or|-) ?$", run.span.before)
            yield _mention(run.span, METASTASIS, not is_open)
    for term in _TERM.finditer(sentences.text):
        span, kind = sentences.span(*term.span()), term.lastgroup
        if kind in ("reach", "suspect", "biopsy") and not _FAR_ORGAN.search(span.sentence):
            continue
        context = context_of(span)
        if context.says_nothing:
            continue
        if kind == "group":
            if _is_a_cancers_stage(span):
                is_another = terms.OTHER_PRIMARY.search(span.before[-40:] + span.after[:40])
                group = METASTASIS if is_another else str(tnm.parse("stage", term["group"]))
                yield _mention(span, group, not (context.is_hedged or is_another))
        elif kind == "sign":
            yield _mention(span, METASTASIS, False)
        elif kind in ("suspect", "biopsy"):
            if _may_be_a_distant_tumour(span, is_biopsy=kind == "biopsy"):
                yield _mention(span, METASTASIS, False)
        elif _M_LABEL.match(span.after) or re.search(r"M ?[0OXx]\W+(?:\w+ )?$", span.before):
            continue  # a label or a definition; its M category is read separately
        elif _heads_an_empty_section(span):
            continue
        elif kind == "distant" or terms.DISTANT.search(_place(span)):
            yield _mention(span, METASTASIS, not context.is_hedged and not _is_a_bare_label(span))
        elif kind == "reach" and "deposit" in span.text and terms.TUMOUR.search(span.sentence):
            yield _mention(span, METASTASIS, False)
        elif kind == "metastasis":
            lead = sentences.text[max(0, term.start() - NEARBY) : term.start()]
            if not _is_regional(span, lead):
                yield _mention(span, METASTASIS, False)


def _is_a_cancers_stage(span: Span) -> bool:
    if STAGED_OTHERWISE.search(span.before[-30:] + span.after[:30]):
        return False
    other_words = re.sub(r"(?i)disease|clinical|overall|ajcc", "", span.before + span.after)
    is_alone = not re.search(r"[a-z]{4}", other_words)
    is_lettered = span.text[-1].upper() in "ABC"
    names_a_tumour = terms.TUMOUR.search(span.sentence) or re.search(r"T[0-4]", span.sentence)
    return is_alone or is_lettered or bool(names_a_tumour)


def _place(span: Span) -> str:
    """The words that say where: those of its own phrase, and of a list of places after it."""
    before, after = clause_of(span)
    lead = _NOT_OF_ITS_PLACE.split(re.split(r"[,:;]", before)[-1])[-1].split()[-6:]
    own, *listed = after.split(",")
    parts = [_NOT_OF_ITS_PLACE.split(own)[0]]
    for part in listed:
        if len(part.split()) > 5 or _NOT_OF_ITS_PLACE.search(part):
            break
        parts.append(part)
    return " ".join(lead) + f" {span.text}" + " and".join(parts)


def _is_regional(span: Span, lead: str) -> bool:
    """A metastasis with no stated place is regional only if the text is about nodes alone."""
    if any(_is_affirmed(organ, span.sentence) for organ in terms.DISTANT.finditer(span.sentence)):
        return False
    is_of_a_biopsy = re.search(r"(?i)biops|\bFNAC?\b|cytolog", span.before)
    if terms.REGIONAL.search(span.sentence + (span.previous if is_of_a_biopsy else "")):
        return True
    nearby = lead + span.following
    is_of_nodes = re.search(r"(?i)lymph|\bnodes?\b|neck dissection|\blevel\b", nearby)
    is_a_specimen = _SPECIMEN.search(span.sentence)
    return bool(is_of_nodes and is_a_specimen) and not _FAR_ORGAN.search(nearby)


def _is_affirmed(organ: re.Match[str], sentence: str) -> bool:
    """False for "the lungs are clear" and for "no liver lesion"."""
    phrase = sentence[: organ.start()].split(",")[-1] + sentence[organ.start() :].split(",")[0]
    return not _NOT_OF_ITS_PLACE.search(phrase)


def _may_be_a_distant_tumour(span: Span, is_biopsy: bool) -> bool:
    before, after = clause_of(span)
    if is_biopsy:
        organ = _FAR_ORGAN.search(before[-30:] + span.text + after[:30])
        tumour = terms.CANCER.search(after)
        is_found = tumour and not _NOT_OF_ITS_PLACE.search(after[: tumour.start()])
        return bool(organ and is_found) and not terms.OTHER_PRIMARY.search(span.sentence)
    if re.match(r"(?i) (?:for|of) ", after) and not terms.TUMOUR.search(after[:40]):
        return False
    phrases = before.split(",")
    # In "nodules in the lung, suspicious for ...", the subject is the phrase before.
    is_dangling = len(phrases[-1].split()) <= 1 and re.match(r"(?i) (?:for|of) |\W*$", after)
    phrase = " ".join(phrases[-2:] if is_dangling else phrases[-1:]) + after.split(",")[0]
    is_a_lesion = re.search(r"(?i)nodul|lesion|mass|uptake|foc(?:us|i)|opacit", phrase)
    return bool(_FAR_ORGAN.search(phrase) and is_a_lesion) and not terms.REGIONAL.search(phrase)


def _heads_an_empty_section(span: Span) -> bool:
    """For a checklist's heading, when the question under it has "Not applicable" as its answer."""
    is_a_heading = re.fullmatch(r"(?i)\W*distant\s", span.before)
    return bool(is_a_heading and _NO_DISTANT_SITE.match(f"{span.after} {span.following}"))


def _is_a_bare_label(span: Span) -> bool:
    """Whether it is the label "Distant metastasis:" on a form, with no readable answer."""
    is_alone = span.before.strip().lower() == "distant" and span.after.strip() in (":", "")
    is_label = is_alone and span.text.lower().endswith("is")
    return is_label and not re.match(r"(?i)\W*(?:yes|present)", span.following)


def _mention(span: Span, value: str, is_certain: bool) -> Mention:
    return Mention(fact=Fact.SPREAD, value=value, is_certain=is_certain, quotation=span.quotation)
