"""What a build was asked for, what became of each patient, and the table that counts them.

The field names and enum values here are stored in built cohorts, and must not change.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from enum import IntEnum
from typing import NamedTuple

from pydantic import BaseModel

from handlers.clinical.sites import Site
from models.errors import HyoidError
from models.segmenter.settings import SEGMENTATION
from node.cohort.followed import FollowedMember, summary_of
from node.registry.model_info import SURVIVAL


class Terms(BaseModel):
    """The options that decide who is in a cohort."""

    task: str
    target: str
    archive: str
    first_day: date | None = None
    last_day: date | None = None
    clinical_labels: bool = False
    classes: list[str] = []
    """Empty for all classes."""
    # These five may name patients, so only their keyed hashes are kept.
    search: str = ""
    patients: str = ""
    labels: str = ""
    bulk: str = ""
    reviewed: str = ""
    roi: dict[str, list[str]] = {}
    """For a segmenter: each structure's patterns of ROI names."""
    absent_if_missing: list[str] = []
    approved_only: bool = False
    deaths_complete: bool = False
    """For survival: the user has said that the EHR learns of all deaths."""

    def covers(self, day: date) -> bool:
        return (self.first_day or date.min) <= day <= (self.last_day or date.max)

    def options_unlike(self, other: "Terms") -> list[str]:
        """The command-line options whose values differ in `other`."""
        spelt = {"task": "task", "first_day": "--from", "last_day": "--to"}
        differing = (name for name, value in self if getattr(other, name) != value)
        return [spelt.get(name, f"--{name.replace('_', '-')}") for name in differing]


class Exclusion(IntEnum):
    """The check that left a patient out. The checks are made in this order."""

    IDENTITY = 1
    PACS = 2
    CANCER = 3
    TIMING = 4
    LABEL = 5
    IMAGES = 6
    UNREADABLE = 7


class LeftOutError(HyoidError):
    """The patient cannot be in the cohort. The message is stored, so it must name nobody."""

    def __init__(self, step: Exclusion, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class UnsettledError(HyoidError):
    """A server that is up failed for this one patient. Another attempt may succeed."""


class BuildStoppedError(HyoidError):
    """The build cannot go on now. No patient is left out because of this."""


class CohortMember(BaseModel):
    """A patient in a cohort, with no identifier."""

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


class ContouredMember(BaseModel):
    """A patient in a segmenter's cohort, with no identifier."""

    pseudonym: str
    contoured: list[str]
    absent: list[str] = []
    """Structures that the patient does not have. Of those in neither list, nothing is known."""
    is_approved: bool
    age: float | None = None
    fingerprint: str = ""

    @property
    def label(self) -> str:
        return ", ".join(self.contoured)


class EnrolmentOutcome(BaseModel):
    """A member, or the step at which the patient was left out and why."""

    member: CohortMember | ContouredMember | FollowedMember | None = None
    step: Exclusion | None = None
    reason: str = ""


class Enrolled(NamedTuple):
    """A patient's outcome and, for a member of a cohort that is being built, what is stored."""

    outcome: EnrolmentOutcome
    images: Sequence[bytes] = ()
    masks: bytes = b""


def flow_table(
    terms: Terms, outcomes: Mapping[str, EnrolmentOutcome], ending: str = "in the cohort"
) -> str:
    """Counts the patients who were found, left out for each reason, and kept."""
    members = [each.member for each in outcomes.values() if each.member]
    reasons = Counter((each.step, each.reason) for each in outcomes.values() if each.step)
    is_contoured = terms.task == SEGMENTATION
    origin = "with an RTSTRUCT or SEG" if is_contoured else "found by their diagnosis"
    origin = "found by their diagnosis in the export" if terms.bulk else origin
    origin = "listed" if terms.patients or terms.labels else origin
    rows = [
        (len(outcomes), f"patients {'found by the search' if terms.search else origin}"),
        *((-count, reason) for (_, reason), count in sorted(reasons.items())),
        (len(members), ending),
    ]
    title = f"{', '.join(filter(None, (terms.task, terms.target)))}; CTs in {terms.archive}"
    if terms.task == SURVIVAL:
        title = f"{SURVIVAL}; diagnosed" if terms.first_day or terms.last_day else SURVIVAL
    title += f" from {terms.first_day}" if terms.first_day else ""
    title += f" to {terms.last_day}" if terms.last_day else ""
    lines = [title, "", *(f"{count:>7}  {words}" for count, words in rows)]
    if labelled := [each for each in members if isinstance(each, CohortMember)]:
        lines += ["", *_composition(labelled)]
    if contoured := [each for each in members if isinstance(each, ContouredMember)]:
        lines += ["", *_structures(terms, contoured)]
    if followed := [each for each in members if isinstance(each, FollowedMember)]:
        lines += summary_of(followed, terms.deaths_complete)
    return "\n".join(lines)


def _structures(terms: Terms, members: list[ContouredMember]) -> Iterator[str]:
    width = max(map(len, [*terms.roi, "approved"])) + 2
    for name in terms.roi:
        contoured = sum(name in each.contoured for each in members)
        absent = sum(name in each.absent for each in members)
        counts = {"contoured": contoured, "absent": absent}
        counts["not contoured"] = len(members) - contoured - absent
        told = (f"{word}: {n}" for word, n in counts.items() if n or word == "contoured")
        yield f"{name:<{width}}{', '.join(told)}"
    approved = sum(each.is_approved for each in members)
    yield f"{'approved':<{width}}yes: {approved}, no or not stated: {len(members) - approved}"


def _composition(members: list[CohortMember]) -> Iterator[str]:
    kinds = {True: "pathologic", False: "clinical", None: "from the table"}
    editions = [f"AJCC {e.ajcc_edition}" if e.ajcc_edition else "not stated" for e in members]
    for heading, values in (
        ("classes", [each.label for each in members]),
        ("labels", [kinds[each.pathologic] for each in members]),
        ("editions", editions if any(each.ajcc_edition for each in members) else []),
        ("inputs", ["CT and notes" if each.notes else "CT alone" for each in members]),
        ("sites", [str(each.site) for each in members]),
    ):
        if counts := sorted(Counter(values).items()):
            yield f"{heading:<9}{', '.join(f'{value}: {count}' for value, count in counts)}"
