"""A survival cohort's patients, and how complete their follow-up is.

The field names here are stored in built cohorts, and must not change.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median

from pydantic import BaseModel

from handlers.clinical.measures import Measure
from handlers.clinical.sites import Site

TITLES = {
    "before-treatment": "For a model that is used before treatment",
    "after-surgery": "For a model that is used after surgery",
}
MOST_LOST_SHARE = 0.2
IF_COMPLETE = (
    "If your EHR learns of all deaths, for example from a registry, build with --deaths-complete."
)


class FollowedFrom(BaseModel):
    """A model's inputs, and the months from the start of its clock."""

    months: float
    age: float
    sex: str | None
    site: Site
    t: str | None
    n: str | None
    m: str | None
    edition: int | None
    results: dict[Measure, str | float]


class FollowedMember(BaseModel):
    """A patient in a survival cohort, with no identifier and no date."""

    pseudonym: str
    died: bool
    is_death_estimated: bool = False
    is_lost: bool = False
    """Alive when last seen, which was long ago and less than five years after the diagnosis."""
    baselines: dict[str, FollowedFrom] = {}
    """By the moment at which a model is used."""
    left_out: dict[str, str] = {}
    """Why there is no baseline for a moment."""

    @property
    def label(self) -> str:
        return ", ".join(self.baselines)


def missed_deaths(members: Sequence[FollowedMember]) -> str:
    """Why the EHR seems not to learn of deaths. A patient who dies unnoticed looks lost."""
    lost, deaths = sum(e.is_lost for e in members), sum(e.died for e in members)
    if lost <= max(MOST_LOST_SHARE * len(members), deaths):
        return ""
    return (
        f"{lost} of {len(members)} patients were lost to follow-up, which is more than the known "
        f"deaths ({deaths}), so the EHR may miss deaths and survival may look too good"
    )


def summary_of(members: Sequence[FollowedMember], deaths_complete: bool) -> Iterator[str]:
    """A flow table for each moment. The deaths among those left out show a biased selection."""
    for moment, title in TITLES.items():
        yield from ("", title)
        reasons = Counter(each.left_out[moment] for each in members if moment in each.left_out)
        for reason, count in sorted(reasons.items()):
            died = sum(each.died for each in members if each.left_out.get(moment) == reason)
            yield f"{-count:>7}  {reason} ({died} died)"
        kept = [each for each in members if moment in each.baselines]
        yield f"{len(kept):>7}  can be used"
        if kept:
            yield from _composition(kept, moment)
        if not deaths_complete and (fault := missed_deaths(kept)):
            yield f"Warning: {fault}. {IF_COMPLETE}"


def _composition(members: Sequence[FollowedMember], moment: str) -> Iterator[str]:
    deaths, estimated = sum(e.died for e in members), sum(e.is_death_estimated for e in members)
    yield f"{'':9}died: {deaths}" + (f", of whom {estimated} on an estimated day" * bool(estimated))
    if living := [each.baselines[moment].months for each in members if not each.died]:
        yield (
            f"{'':9}alive when last seen: {len(living)}, after a median of {median(living):.0f} "
            f"months; lost to follow-up: {sum(each.is_lost for each in members)}"
        )
    sites = sorted(Counter(each.baselines[moment].site for each in members).items())
    yield f"{'':9}{', '.join(f'{site}: {count}' for site, count in sites)}"
