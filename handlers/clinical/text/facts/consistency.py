"""Takes the values from facts that cannot all be true of one tumour."""

from collections.abc import Mapping, Sequence

from handlers.clinical import terms, tnm
from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import assertion
from handlers.clinical.text.facts.location import names_two_cancers
from handlers.clinical.text.facts.passages import Passage

_MORE_THAN_A_LESION = pattern(rf"(?:{terms.TUMOUR.pattern})\w*", r"scc|\bmass\b|T[1-4]")
_SECOND_TUMOUR = pattern(
    r"synchronous|simultaneous|second primary|(?:two|both) (?:separate )?(?:primar|tumou?rs)"
)


def consistent(
    facts: Mapping[FactName, TextFact], passages: Sequence[Passage]
) -> dict[FactName, TextFact]:
    doubted = _miscounted(facts) | _mismeasured(facts)
    if _has_no_cancer(facts, passages):
        doubted.add(FactName.MARGIN)
    if not any(map(_names_a_tumour, passages)):
        doubted |= {FactName.SITE, FactName.SIDE, FactName.SIZE_MM, FactName.CARTILAGE_INVASION}
    if _has_two_tumours(facts, passages):
        doubted = set(facts) - {FactName.SITE, FactName.HISTOLOGY, FactName.CORD_MOBILITY}
    return {
        name: TextFact(name=name, value=None, quotation=fact.quotation) if name in doubted else fact
        for name, fact in facts.items()
    }


def _miscounted(facts: Mapping[FactName, TextFact]) -> set[FactName]:
    value = {name: each.value for name, each in facts.items()}
    positive, examined = value.get(FactName.POSITIVE_NODES), value.get(FactName.EXAMINED_NODES)
    if not isinstance(positive, float):
        return set()
    if isinstance(examined, float) and positive > examined:
        return {FactName.POSITIVE_NODES, FactName.EXAMINED_NODES}
    n = facts.get(FactName.N)
    if n and n.pathologic and tnm.contradicts_nodes(n.value, positive):
        return {FactName.N, FactName.POSITIVE_NODES}
    return set()


def _mismeasured(facts: Mapping[FactName, TextFact]) -> set[FactName]:
    """A tumour cannot be much deeper than it is large, so one of the units is wrong."""
    lengths = (FactName.SIZE_MM, FactName.DEPTH_MM)
    size, depth = (facts[name].value if name in facts else None for name in lengths)
    is_impossible = isinstance(size, float) and isinstance(depth, float) and depth > 2 * size
    return set(lengths) if is_impossible else set()


def _names_a_tumour(passage: Passage) -> bool:
    """An ulcer or a lesion is taken for the cancer only in a text that speaks of one."""
    found = _MORE_THAN_A_LESION.finditer(passage.text)
    return bool(passage.label) or any(assertion.is_affirmed(passage.span(each)) for each in found)


def _has_no_cancer(facts: Mapping[FactName, TextFact], passages: Sequence[Passage]) -> bool:
    """A benign lesion has margins too."""
    if {FactName.HISTOLOGY, FactName.SITE, FactName.T} & set(facts):
        return False
    is_prose = not any(each.label or each.is_added for each in passages)
    return is_prose and any(each.is_in_a_report for each in passages)


def _has_two_tumours(facts: Mapping[FactName, TextFact], passages: Sequence[Passage]) -> bool:
    """A fact that is stated only once may then be either tumour's."""
    unsettled = {name for name, each in facts.items() if each.value is None}
    if not unsettled & {FactName.SITE, FactName.SIDE}:
        return False
    if unsettled & {FactName.T, FactName.SIZE_MM, FactName.DEPTH_MM}:
        return True
    is_a_note = not any(each.is_in_a_report for each in passages)
    if FactName.SITE in unsettled and is_a_note and names_two_cancers(passages):
        return True
    return any(_SECOND_TUMOUR.search(each.text) for each in passages)
