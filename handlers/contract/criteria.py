"""Whom a model is meant for. A contradicted criterion stops it; an unknown one is printed."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta

from handlers.clinical.sites import Site
from handlers.clinical.timing import Phase, timing_of
from handlers.contract.case import Case
from handlers.errors import NotAssessedError, OutOfScopeError
from handlers.geometry.images import Scan

ADULT_YEARS = 18
LONG_BEFORE = timedelta(183)
NOT_NASAL = "the endoscopy is not of the nose or nasopharynx"
NO_INDICATION = "no head-and-neck cancer is stated for this study"


@dataclass(frozen=True)
class Criterion:
    """One condition for using a model. `holds` gives None when it is not known."""

    holds: Callable[[Case], bool | None]
    if_contradicted: str
    if_unknown: str
    is_of_technique: bool = False
    """It is about how the images were made, and not about the patient."""


def _is_adult(case: Case) -> bool | None:
    return None if case.age_years is None else case.age_years >= ADULT_YEARS


def _is_untreated(case: Case) -> bool | None:
    timing = timing_of(case.chart, case.scanned_at)
    if timing.phase == Phase.UNKNOWN or timing.rests_on_silence:
        return None
    return timing.phase == Phase.PRE_TREATMENT


def _had_the_cancer(case: Case) -> bool | None:
    diagnosed_at = case.chart.diagnosed_at
    if not diagnosed_at or not case.scanned_at or diagnosed_at - case.scanned_at <= LONG_BEFORE:
        return True
    return False if all(cancer.happened_at for cancer in case.chart.cancers) else None


HAD_THE_CANCER = Criterion(
    _had_the_cancer,
    "the scan was made over 6 months before the cancer began",
    "Assumes that the cancer was there: it was recorded over 6 months after the scan.",
)
ADULT = Criterion(_is_adult, "the patient is under 18", "Assumes an adult: the age is not known.")
UNTREATED = Criterion(
    _is_untreated,
    "the chart shows that the cancer has been treated",
    "Assumes that the cancer has not yet been treated.",
)
SHOWS_IODINE = Criterion(
    lambda case: not (isinstance(case.images, Scan) and case.images.hides_iodine),
    "the scan is monoenergetic, at an energy too high to show contrast",
    "",
    is_of_technique=True,
)
CONTRAST = Criterion(
    lambda case: case.scan.has_contrast,
    "the scan was made without contrast",
    "Assumes a contrast-enhanced scan: the images do not say.",
    is_of_technique=True,
)


def indicated_site(case: Case, sites: Collection[Site]) -> Site:
    """The one stated tumour site. Raises OutOfScopeError unless it is among `sites`."""
    stated = list(dict.fromkeys(indication.site for indication in case.indications))
    if len(stated) > 1 and Site.OTHER in stated:  # a vague code often stands beside the exact one
        stated.remove(Site.OTHER)
    if not stated:
        raise OutOfScopeError(NO_INDICATION)
    if len(stated) > 1:
        raise OutOfScopeError(f"more than one tumour site is stated ({', '.join(stated)})")
    if stated[0] not in sites:
        served = ", ".join(sites)
        raise OutOfScopeError(
            f"the model is not for cancer of {stated[0].in_a_sentence} (only {served})"
        )
    return stated[0]


def require_criteria(
    case: Case, sites: Collection[Site], criteria: Iterable[Criterion]
) -> tuple[Site | None, list[str]]:
    """What a handler does first. Gives the tumour site, if it needs one, and its assumptions."""
    if not sites:
        return None, assumptions(case, criteria)
    site = indicated_site(case, sites)
    return site, [known_cancer(site), *assumptions(case, (*criteria, HAD_THE_CANCER))]


def known_cancer(site: Site) -> str:
    return f"Assumes known cancer of {site.in_a_sentence}; does not detect or exclude cancer."


def assumptions(case: Case, criteria: Iterable[Criterion]) -> list[str]:
    """A sentence for each unknown criterion. Raises NotAssessedError if one is contradicted."""
    assumed = []
    for criterion in criteria:
        holds = criterion.holds(case)
        if holds is None:
            assumed.append(criterion.if_unknown)
        elif not holds:
            kind = NotAssessedError if criterion.is_of_technique else OutOfScopeError
            raise kind(criterion.if_contradicted)
    return assumed
