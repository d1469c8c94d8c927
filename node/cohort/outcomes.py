"""What a build was asked for, and what came of each patient."""

from collections import Counter
from collections.abc import Collection, Iterator
from datetime import date
from enum import IntEnum

from pydantic import BaseModel

from handlers.clinical.sites import Site
from models.errors import HyoidError


class Terms(BaseModel):
    """All that decides who is in a cohort. A search or a table may name people, so is hashed."""

    task: str
    target: str
    archive: str
    first_day: date | None = None
    last_day: date | None = None
    clinical_labels: bool = False
    classes: list[str] = []
    """With none, all."""
    search: str = ""
    patients: str = ""
    labels: str = ""

    def covers(self, day: date) -> bool:
        return (self.first_day or date.min) <= day <= (self.last_day or date.max)

    def options_unlike(self, other: "Terms") -> list[str]:
        spelt = {"task": "task", "first_day": "--from", "last_day": "--to"}
        differing = (name for name, value in self if getattr(other, name) != value)
        return [spelt.get(name, f"--{name.replace('_', '-')}") for name in differing]


class EnrolmentStep(IntEnum):
    """In the order in which patients are left out."""

    IDENTITY = 1
    ARCHIVE = 2
    CANCER = 3
    TIMING = 4
    LABEL = 5
    IMAGES = 6
    UNREADABLE = 7


class LeftOutError(HyoidError):
    """Its message names nobody."""

    def __init__(self, step: EnrolmentStep, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class UnsettledError(HyoidError):
    """A server that is up failed on this patient. Another try may do better."""


class CohortMember(BaseModel):
    pseudonym: str
    label: str
    pathologic: bool | None = None
    """None for a label from a table."""
    ajcc_edition: int | None = None
    scanned_on: date
    site: Site
    age: float | None = None
    sex: str | None = None
    notes: str = ""


class EnrolmentOutcome(BaseModel):
    """A member, or the step at which the patient was left out and why."""

    member: CohortMember | None = None
    step: EnrolmentStep | None = None
    reason: str = ""


KINDS = {True: "pathologic", False: "clinical", None: "from the table"}


def flow_table(
    terms: Terms, outcomes: Collection[EnrolmentOutcome], ending: str = "in the cohort"
) -> str:
    members = [each.member for each in outcomes if each.member]
    reasons = Counter((each.step, each.reason) for each in outcomes if each.step)
    rows = [
        (len(outcomes), f"patients {_origin(terms)}"),
        *((-count, reason) for (_, reason), count in sorted(reasons.items())),
        (len(members), ending),
    ]
    title = f"{terms.task}, {terms.target}; CTs in {terms.archive}"
    title += f" from {terms.first_day}" * bool(terms.first_day)
    title += f" to {terms.last_day}" * bool(terms.last_day)
    lines = [f"{count:>7}  {words}" for count, words in rows]
    return "\n".join([title, "", *lines, *_make_up(members)])


def _origin(terms: Terms) -> str:
    if terms.search:
        return "found by the search"
    return "listed" if terms.patients or terms.labels else "found by their diagnosis"


def _make_up(members: list[CohortMember]) -> Iterator[str]:
    if not members:
        return
    yield ""
    editions = [each.ajcc_edition for each in members]
    for heading, values in (
        ("classes", [each.label for each in members]),
        ("labels", [KINDS[each.pathologic] for each in members]),
        ("editions", [f"AJCC {e}" if e else "not stated" for e in editions] * any(editions)),
        ("inputs", ["CT and notes" if each.notes else "CT alone" for each in members]),
        ("sites", [str(each.site) for each in members]),
    ):
        if counts := sorted(Counter(values).items()):
            yield f"{heading:<9}{', '.join(f'{value}: {count}' for value, count in counts)}"
