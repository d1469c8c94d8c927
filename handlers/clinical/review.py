"""The facts that a person may confirm, correct or enter, and the checks on what they decide."""

from dataclasses import dataclass
from datetime import date, datetime, time
from typing import cast

from handlers.clinical import tnm
from handlers.clinical.chart import Chart, KnownFact, StagePart
from handlers.clinical.confirmed import Confirmation, Value
from handlers.clinical.facts import OF_A_RESECTION, OF_THE_STAGE, FactName
from handlers.clinical.known_facts import Slot, agreed, standing_in_slots
from handlers.clinical.measures import (
    LARGEST,
    NEGATIVE,
    POSITIVE,
    SPELLINGS,
    Measure,
    number_in,
    parse,
)
from handlers.clinical.stage_groups import GROUPS
from handlers.clinical.text_values import THYROID_CARTILAGE, counts, may_count
from models.errors import HyoidError

CHOICES: dict[FactName, tuple[str, ...]] = {
    FactName.SIDE: ("left", "right", "midline", "bilateral"),
    FactName.CORD_MOBILITY: ("normal", "impaired", "fixed"),
    FactName.T: ("TX", "T0", "Tis", "T1", "T1a", "T1b", "T2", "T3", "T4", "T4a", "T4b"),
    FactName.N: ("NX", "N0", "N1", "N2", "N2a", "N2b", "N2c", "N3", "N3a", "N3b"),
    FactName.M: ("M0", "M1"),
    FactName.STAGE: GROUPS,
    FactName.CARTILAGE_INVASION: (NEGATIVE, POSITIVE),
    **{FactName(name): tuple(each) for name, each in SPELLINGS.items() if name in tuple(FactName)},
}
NUMBERS = {
    FactName.SIZE_MM: 300,
    FactName.DEPTH_MM: LARGEST[Measure.DEPTH_MM],
    FactName.POSITIVE_NODES: LARGEST[Measure.POSITIVE_NODES],
    FactName.EXAMINED_NODES: 300,
}
"""The largest value of each."""
COUNTS = (FactName.POSITIVE_NODES, FactName.EXAMINED_NODES)
CLINICAL = (
    *map(Slot, (FactName.SIDE, FactName.HISTOLOGY, FactName.GRADE, FactName.HPV)),
    *map(Slot, (FactName.CORD_MOBILITY, *OF_THE_STAGE)),
)
SURGICAL = (
    *(Slot(name, True) for name in (FactName.T, FactName.N, FactName.STAGE)),
    *(Slot(name, True, True) for name in (FactName.T, FactName.N)),
    *map(Slot, OF_A_RESECTION),
)
"""The site is not among these, because it decides which models run. It must be coded."""


@dataclass(frozen=True)
class Reviewed:
    """What a chart has in one slot."""

    slot: Slot
    standing: tuple[KnownFact, ...] = ()
    texts: tuple[KnownFact, ...] = ()
    """Everything that a text says about it, including what other entries outrank."""
    counts_already: bool = False
    """It is undisputed, and is coded, confirmed or a synoptic line."""

    @property
    def read(self) -> KnownFact | None:
        """What Hyoid takes the fact to be. It has no value if the entries disagree."""
        return agreed(self.standing) if self.standing else None

    @property
    def value(self) -> Value | None:
        return self.read.value if self.read else None

    @property
    def coded(self) -> KnownFact | None:
        return next((each for each in self.standing if not each.from_text), None)

    @property
    def can_count(self) -> bool:
        """Whether confirming the value as it was read lets an estimate or a label use it."""
        return self.value is not None and bool(self.read and may_count(self.read))

    @property
    def is_surgical(self) -> bool:
        is_of_an_operation = self.slot.pathologic and self.slot.name != FactName.M
        return is_of_an_operation or self.slot.name in OF_A_RESECTION

    @property
    def title(self) -> str:
        name = self.slot.name
        if name == FactName.HPV:
            return "p16" if self._is_p16 else "HPV"
        if name == FactName.CARTILAGE_INVASION and not self.read:
            return "Thyroid cartilage invasion"
        if name not in OF_THE_STAGE:
            return _TITLES.get(name, name.replace("_", " ").capitalize())
        prefix = self._prefix
        return f"Stage group ({prefix})" if name == FactName.STAGE else prefix + name.upper()

    def parse(self, text: str) -> Value | None:
        """A value as a person may type it. None for an empty text."""
        name = self.slot.name
        if not (text := text.strip()):
            return None
        if text == written(self.value):
            return self.value
        if name in NUMBERS:
            number = number_in(text.removesuffix("mm").strip())
            if number is None or number > NUMBERS[name] or (name in COUNTS and number % 1):
                kind = "a whole number" if name in COUNTS else "a number of millimetres"
                raise HyoidError(f"{self.title} must be {kind} from 0 to {NUMBERS[name]}.")
            return number
        if (value := self._category_in(text)) not in CHOICES[name]:
            raise HyoidError(f"{self.title} must be one of: {', '.join(CHOICES[name])}.")
        return value

    def decide(
        self, value: Value | None, day: date | None, now: datetime, edition: int | None = None
    ) -> Confirmation:
        """`day` is the examination's or the operation's. It is used only if the chart has none."""
        if self.coded:
            raise HyoidError(f"{self.title} is coded in the EHR. Correct it there.")
        differing = [each for each in self.texts if each.value != value]
        if any(str(each.value).startswith("M1") for each in differing):
            raise HyoidError("A text states M1, which cannot be overruled here. Amend that text.")
        if day and day > now.date():
            raise HyoidError(f"{day} is in the future. Check the date.")
        same = [each for each in self.standing if each.value == value]
        basis = agreed(same or self.standing) if self.standing else None
        given = datetime.combine(day, time(12), now.tzinfo) if day else None
        happened_at = self._date_of(basis) or given
        if happened_at is None and value is not None:
            event = "operation" if self.is_surgical else "examination or biopsy"
            raise HyoidError(f"The chart does not date {self.title}. Give the date of the {event}.")
        edition = (basis and basis.ajcc_edition) or edition
        return Confirmation(
            slot=self.slot,
            value=value,
            source=basis.source if basis and same else "",
            overruled=tuple((each.source, each.value) for each in differing),
            happened_at=happened_at,
            decided_at=now,
            ajcc_edition=edition if self.slot.name in OF_THE_STAGE else None,
            is_p16=self.slot.name == FactName.HPV and self._is_p16,
            detail=self._cartilage,
        )

    @property
    def needs_a_date(self) -> bool:
        return self._date_of(self.read) is None

    @property
    def _prefix(self) -> str:
        return "y" * self.slot.after_treatment + ("p" if self.slot.pathologic else "c")

    @property
    def _is_p16(self) -> bool:
        return self.read is None or self.read.is_p16

    @property
    def _cartilage(self) -> str:
        if self.slot.name != FactName.CARTILAGE_INVASION:
            return ""
        return self.read.detail if self.read else THYROID_CARTILAGE

    def _date_of(self, entry: KnownFact | None) -> datetime | None:
        """A note may tell of an operation long after it, so only a resection's report dates one."""
        if entry is None or (self.is_surgical and not entry.is_resection):
            return None
        return entry.dated

    def _category_in(self, text: str) -> Value | None:
        name = self.slot.name
        if name in OF_THE_STAGE:
            prefix = text.lower().partition(name)[0] if name != FactName.STAGE else ""
            return tnm.parse(cast(StagePart, name), text) if prefix in ("", self._prefix) else None
        if name in tuple(Measure):
            return text if text in CHOICES[name] else parse(Measure(name), text)
        is_invasion = name == FactName.CARTILAGE_INVASION
        return parse(Measure.PERINEURAL_INVASION, text) if is_invasion else text.lower()


_TITLES = {FactName.SIZE_MM: "Size in mm", FactName.DEPTH_MM: "Depth of invasion in mm"}


def to_review(chart: Chart) -> dict[Slot, Reviewed]:
    """The usual slots, and any other that the chart has a value for."""
    standing, reviewed = standing_in_slots(chart), {}
    for slot in (*CLINICAL, *SURGICAL, *(e for e in standing if e.name != FactName.SITE)):
        entries = standing.get(slot, [])
        is_agreed = bool(entries) and not agreed(entries).disagreeing
        reviewed[slot] = Reviewed(
            slot,
            tuple(entries),
            tuple(each for each in chart.noted if Slot.of(each) == slot),
            is_agreed and any(not each.from_text or counts(each, chart) for each in entries),
        )
    return reviewed


def written(value: Value | None) -> str:
    """As a form or a sheet shows it: 2, and not 2.0."""
    return "" if value is None else value if isinstance(value, str) else f"{value:g}"
