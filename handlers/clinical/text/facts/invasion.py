"""Reads perineural, lymphovascular, extranodal and cartilage invasion."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.measures import NEGATIVE, POSITIVE
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.assertion import Assertion
from handlers.clinical.text.facts.checklist import Item
from handlers.clinical.text.facts.claims import Claim, settle
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.results import is_a_result
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.sentences import Span

_NERVES = r"(?:peri-? ?neur[ai]a?l|intra-?neural|neural)(?: space)?"
_VESSELS = (
    r"(?:lymph(?:o|atic)?[ /-]{0,2}vascular|angio-? ?lymphatic|vascular[ /]lymphatic|lymphatic"
    r"|(?<!peri)vascular|venous"
    r"|(?:blood |lymphatic )?vessel)(?: space| channel)?"
)
_INVASION = r"(?:tumou?r )?(?:invasion|infiltration|permeation|involvement|emboli)"
# The noun may be shared: "perineural and lymphovascular invasion".
_SHARED = (
    rf"(?: ?{_INVASION}|(?=(?:(?:,|,? and|,? n?or| and/or| ?/) ?(?:{_NERVES}|{_VESSELS}|bone"
    rf"|cartilage)){{1,3}} {_INVASION}))"
)
_CARTILAGE = (
    r"(?:(?:thyroid|cricoid|arytenoid|epiglottic|laryngeal|tracheal)(?: (?:and"
    r"|or) (?:the )?\w+)? )?cartilages?"
)
_FINDING = pattern(
    rf"\b(?:(?P<perineural_invasion>{_NERVES}{_SHARED}|perineural (?:spread|growth)|pni\b)"
    rf"|(?P<lymphovascular_invasion>{_VESSELS}{_SHARED}|angio-?invasion|a?lvs?i\b"
    r"|tumou?r emboli\b)"
    r"|(?P<extranodal_extension>extra-? ?(?:nodal|capsular) ?(?:tumou?r |nodal "
    r"|soft tissue )?(?:extension|spread|invasion"
    r"|growth|involvement|disease)|(?:ene|ece|ecs)\b)"
    rf"|(?P<cartilage_invasion>(?:{_CARTILAGE}|cricoid) (?:invasion|involvement|erosion"
    r"|destruction|infiltration|penetration)))"
)
_LABELS = {
    Item.PERINEURAL: FactName.PERINEURAL_INVASION,
    Item.LYMPHOVASCULAR: FactName.LYMPHOVASCULAR_INVASION,
    Item.EXTRANODAL: FactName.EXTRANODAL_EXTENSION,
    Item.CARTILAGE: FactName.CARTILAGE_INVASION,
}
_TOPICS = {
    FactName.PERINEURAL_INVASION: pattern(r"\bnerves?\b"),
    FactName.LYMPHOVASCULAR_INVASION: pattern(r"\b(?:vessels?|lymphatics?|veins?|vascular)\b"),
    FactName.EXTRANODAL_EXTENSION: pattern(r"capsule|perinodal"),
    FactName.CARTILAGE_INVASION: pattern(r"cartilage"),
}
"""An addendum with one of these words may change the finding without naming it."""
_UICC = re.compile(r"(?<![A-Za-z])(Pn|L|V) ?([012])(?![\da-z./-]\w)")
_BONE_OR = pattern(r"\bbon[ey] ?(?:/|or) ?$")
_CARTILAGE_NAMED = pattern(rf"\b{_CARTILAGE}\b")
_INVADES = pattern(
    r"\b(?:inva(?:d\w+|sion)|infiltrat\w+|ero(?:d\w+|sion)|destr\w+|penetrat\w+|involv\w+"
    r"|(?:exten\w+|grow\w+|br[eo]\w+|pass\w+|tumou?r|and) ?through"
    r"|exten\w+ into|transgress\w+)\b"
)
_STOPS_SHORT = pattern(
    r"\b(?:abut\w*|up to|close|near|adjacent|spar\w+|perichondri\w+|to the|level of|around|behind"
    r"|surround\w*|displac\w+|contact\w*|but|\w+ior to|overlying|between|margin)\b"
)
_ANOTHER_OBJECT = pattern(
    r"\b(?:over|at|from|on|along|above|below|beneath|under|against|towards?"
    r"|direction|reach\w*)\b"
)
_CARTILAGE_AFTER = pattern(
    r"(?: (?:is|are|was|were|appears?|remains?)|:|,)* (?:(?P<no>not (?:\w+ly )?(?:involved|invaded"
    r"|infiltrated|eroded|breached)|uninvolved|intact|normal"
    r"|unremarkable|free\b(?! of mucosa)|spared|negative for)"
    r"|(?P<yes>(?:\w+ly )?(?:involved|invaded|infiltrated|eroded|destroyed)))"
)


def read(passages: Sequence[Passage]) -> Iterator[TextFact | None]:
    rules = {
        FactName.PERINEURAL_INVASION: _in_any_specimen,
        FactName.LYMPHOVASCULAR_INVASION: _in_any_specimen,
        FactName.EXTRANODAL_EXTENSION: _in_any_node,
        FactName.CARTILAGE_INVASION: _in_any_cartilage,
    }
    claims: dict[FactName, list[Claim]] = {name: [] for name in rules}
    for passage in (each for each in passages if each.section != Section.GROSS):
        own = list(_claims(passage))
        for name, claim in own:
            # A scan cannot show what the microscope means by these words.
            if name == FactName.CARTILAGE_INVASION or (
                not passage.is_imaging and is_a_result(passage)
            ):
                claims[name].append(claim)
            elif passage.is_correction:
                claims[name].append(replace(claim, value=None))
        if passage.is_added and not own:
            for name, topic in _TOPICS.items():
                claims[name] += [Claim(None, passage)] if topic.search(passage.text) else []
    for name, rule in rules.items():
        yield settle(name, claims[name], rule)


def _claims(passage: Passage) -> Iterator[tuple[FactName, Claim]]:
    text, prose = passage.text, replace(passage, label=None)
    if passage.label in _LABELS:
        name, said = _LABELS[passage.label], assertion.of_answer(text)
        detail = _cartilages(passage.whole) if passage.label == Item.CARTILAGE else ""
        is_of_another = (named := _FINDING.search(text.split(",")[0])) and named.lastgroup != name
        if not is_of_another and (said != Assertion.DOUBTFUL or not _FINDING.search(text)):
            yield from ((name, claim) for claim in said.claims(passage, detail))
            prose = replace(prose, question="", text=text.partition(",")[2])
    for found in _FINDING.finditer(prose.text):
        name = FactName(str(found.lastgroup))
        said = assertion.of_finding(prose.span(found), _FINDING)
        detail = _cartilages(found[0]) if name == FactName.CARTILAGE_INVASION else ""
        if said == Assertion.PRESENT and _BONE_OR.search(prose.span(found).before):
            said = Assertion.DOUBTFUL
        yield from ((name, claim) for claim in said.claims(prose, detail))
    codes = dict(_UICC.findall(text))
    if "Pn" in codes or (codes and re.search(r"\bpT[0-4]|\bR[012]\b", text)):
        yield from _uicc(codes, prose)
    if passage.label != Item.CARTILAGE:
        source = passage if passage.label == Item.EXTENT else prose
        for found in _CARTILAGE_NAMED.finditer(text):
            if not _FINDING.match(text, found.start()):
                said = _of_a_cartilage(passage.span(found), passage.label == Item.EXTENT)
                for claim in said.claims(source, _cartilages(found[0])):
                    yield FactName.CARTILAGE_INVASION, claim


def _uicc(codes: dict[str, str], passage: Passage) -> Iterator[tuple[FactName, Claim]]:
    """Pn is perineural, L lymphatic and V venous invasion. L0 alone leaves the veins open."""
    if "Pn" in codes:
        yield (
            FactName.PERINEURAL_INVASION,
            Claim(NEGATIVE if codes["Pn"] == "0" else POSITIVE, passage),
        )
    vessels = [codes[letter] for letter in "LV" if letter in codes]
    if vessels == ["0", "0"] or set(vessels) - {"0"}:
        value = NEGATIVE if vessels == ["0", "0"] else POSITIVE
        yield FactName.LYMPHOVASCULAR_INVASION, Claim(value, passage)


def _of_a_cartilage(span: Span, is_listed_as_invaded: bool) -> Assertion:
    """For "invades the thyroid cartilage" and "the thyroid cartilage is intact"."""
    if assertion.is_unreal(span) or re.search(
        r"and/or|(?:chondro|radio)necrosis", span.sentence.lower()
    ):
        return Assertion.NOTHING
    if after := _CARTILAGE_AFTER.match(span.after):
        if assertion.is_hedged(span):
            return Assertion.DOUBTFUL
        return Assertion.ABSENT if after["no"] else Assertion.PRESENT
    verbs = list(_INVADES.finditer(span.before))
    if not verbs:
        is_plain = (
            is_listed_as_invaded
            and not _STOPS_SHORT.search(span.before)
            and assertion.is_affirmed(span)
        )
        return Assertion.PRESENT if is_plain else Assertion.NOTHING
    verb = verbs[-2] if len(verbs) > 1 and verbs[-1].start() - verbs[-2].end() < 10 else verbs[-1]
    lead, gap = span.before[: verb.start()], span.before[verb.end() :]
    phrase = re.split(r"[,;]|\b(?:but|with|and)\b", lead)[-1]
    has_its_own_verb = re.match(r"(?i) (?:is|are|was|were|appears?|shows?)\b", span.after)
    if has_its_own_verb and re.search(r"(?i),|\band\b", gap):
        return Assertion.NOTHING
    if len(gap.split()) > 12 or _STOPS_SHORT.search(gap) or _ANOTHER_OBJECT.search(gap):
        return Assertion.NOTHING
    if re.search(r"(?i)\b(?:no|not|without)\b", gap):
        return Assertion.DOUBTFUL
    if assertion.DOUBT.search(phrase + gap + span.after.split(",")[0]):
        return Assertion.DOUBTFUL
    if re.search(r"(?i)\b(?:no|not|without|negative for|nor)\b", phrase):
        # A tumour that is not through the cartilage may still be in it.
        is_partial = re.search(
            r"(?i)through|outer|full|penetrat|transgress|destr", phrase + verb[0] + gap
        )
        return Assertion.NOTHING if is_partial else Assertion.ABSENT
    if re.match(r"(?i)(?: (?:is|was))?:? (?:not|absent|no\b)", span.after):
        return Assertion.ABSENT
    return Assertion.PRESENT


def _cartilages(words: str) -> str:
    names = [
        name
        for name in ("thyroid", "cricoid", "arytenoid", "epiglottic", "tracheal")
        if name in words.lower()
    ]
    return " and ".join(f"{name} cartilage" for name in names)


def _in_any_specimen(claims: Sequence[Claim]) -> Claim | None:
    """Invasion in one specimen is not contradicted by its absence from another."""
    positive = [each for each in claims if each.value == POSITIVE]
    if not positive:
        return claims[0] if all(each.value for each in claims) or _is_answered(claims) else None
    found_in = {each.passage.specimen for each in positive}
    for other in claims:
        is_elsewhere = (
            other.passage.specimen and other.passage.specimen not in found_in and any(found_in)
        )
        is_of_other_vessels = _vessels(other) and _vessels(other) != _vessels(positive[0])
        is_against = other.value == NEGATIVE or (other.value is None and other.passage.label)
        if is_against and not is_of_other_vessels and (other.passage.label or not is_elsewhere):
            return None
    return positive[0]


def _is_answered(claims: Sequence[Claim]) -> bool:
    """A checklist's answer stands beside a sentence that only could not be understood."""
    doubts = [each.passage for each in claims if each.value is None]
    return claims[0].is_synoptic and not any(
        e.label or e.is_added or assertion.DOUBT.search(e.text) for e in doubts
    )


def _vessels(claim: Claim) -> str:
    """Some laboratories answer for lymphatics and for blood vessels separately."""
    found = re.match(r"(?i)\W*(lymphatic|vascular|venous) invasion", claim.passage.whole)
    return found[1].lower() if found else ""


def _in_any_node(claims: Sequence[Claim]) -> Claim | None:
    """A report describes each group of nodes, and may have a checklist for each side."""
    positive = [each for each in claims if each.value == POSITIVE]
    answers = {each.value for each in claims if each.passage.label}
    if positive and positive[0].passage.is_in_a_report and (not answers or POSITIVE in answers):
        is_of_the_same = any(
            each.value == NEGATIVE
            and not each.passage.label
            and each.passage.specimen
            and {other.passage.specimen for other in claims} <= {each.passage.specimen, ""}
            and not re.search(r"(?i)level|left|right", each.passage.text)
            for each in claims
        )
        return None if is_of_the_same else positive[0]
    return _in_any_specimen(claims)


def _in_any_cartilage(claims: Sequence[Claim]) -> Claim | None:
    invaded = [each for each in claims if each.value == POSITIVE]
    if not invaded:
        if not all(each.value for each in claims):
            return None
        names = " ".join(each.detail for each in claims) if all(e.detail for e in claims) else ""
        return replace(claims[0], detail=_cartilages(names))
    names = _cartilages(" ".join(each.detail for each in invaded))
    thyroid = [each for each in claims if each.value == NEGATIVE and "thyroid" in each.detail]
    if thyroid and all(each.detail == "epiglottic cartilage" for each in invaded):
        # The epiglottis does not change the stage, and must not hide the result that does.
        return _in_any_cartilage([each for each in claims if each.value != POSITIVE])
    for spared in (each for each in claims if each.value == NEGATIVE):
        if (
            not spared.detail
            or not names
            or set(spared.detail.split(" and ")) & set(names.split(" and "))
        ):
            return None
    return replace(invaded[0], detail=names)
