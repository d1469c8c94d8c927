"""Weighs what the passages of one text claim about one fact."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.text.facts.passages import Passage
from handlers.clinical.text.facts.sections import Section

LONGEST_QUOTATION = 300


class Weight(IntEnum):
    """A claim is heard only if there is none of greater weight."""

    PENDING = 0
    """It says that a result is still to come."""
    INDIRECT = 1
    """From a scan, the naked eye or the name of a specimen."""
    STATED = 2


@dataclass(frozen=True)
class Claim:
    """One passage's value for a fact. None is a doubt."""

    value: str | float | None
    passage: Passage
    weight: Weight = Weight.STATED
    detail: str = ""

    @property
    def is_synoptic(self) -> bool:
        return self.passage.is_synoptic and self.weight == Weight.STATED


Rule = Callable[[Sequence[Claim]], Claim | None]
"""Chooses among claims of equal weight. None if they cannot be reconciled."""


def unanimous(claims: Sequence[Claim]) -> Claim | None:
    """A hedge undoes a plain statement only if it is on a checklist or in an addendum."""
    heard = [e for e in claims if e.value is not None or e.passage.label or e.passage.is_added]
    return heard[0] if len({each.value for each in heard}) == 1 else None


def settle(name: FactName, claims: Iterable[Claim], rule: Rule = unanimous) -> TextFact | None:
    """An explicit correction replaces the other claims. Any other conflict gives no value."""
    if not (heard := list(claims)):
        return None
    everything = sorted(heard, key=lambda each: not each.is_synoptic)
    corrected = [e for e in everything if e.passage.is_correction and e.weight == Weight.STATED]
    heard = corrected or everything
    weight = max(_weight(each) for each in heard)
    heard = [each for each in heard if _weight(each) == weight]
    chosen = rule(heard) or replace(min(heard, key=lambda e: e.value is not None), value=None)
    if chosen.value is None:
        return TextFact(name=name, value=None, quotation=_quotation(chosen))
    agreeing = [each for each in everything if each.value == chosen.value]
    best = agreeing[0] if agreeing and agreeing[0].is_synoptic else chosen
    details = {each.detail for each in agreeing if each.detail and _weight(each) == weight}
    return TextFact(
        name=name,
        value=chosen.value,
        quotation=_quotation(best),
        is_synoptic=best.is_synoptic,
        detail=chosen.detail or (details.pop() if len(details) == 1 else ""),
    )


def _weight(claim: Claim) -> Weight:
    is_indirect = claim.passage.is_imaging or claim.passage.section == Section.GROSS
    return min(claim.weight, Weight.INDIRECT) if is_indirect else claim.weight


def _quotation(claim: Claim) -> str:
    return (claim.passage.whole or claim.passage.specimen)[:LONGEST_QUOTATION]
