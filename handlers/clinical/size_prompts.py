"""Sets a lesion's size against the T and N thresholds of AJCC 8 and version 9.

Size can only raise a category, so a prompt gives a lower limit and never a stage.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from handlers.clinical.chart import Chart, DocumentedStage, stage_precedence
from handlers.clinical.measures import NEGATIVE, NOT_CARCINOMA, Measure
from handlers.clinical.sites import Site
from handlers.clinical.tnm import main_division


@dataclass(frozen=True)
class Threshold:
    """A greatest dimension of over `mm` means at least this category."""

    mm: int
    category: str


T_THRESHOLDS: tuple[Threshold, ...] = (Threshold(20, "T2"), Threshold(40, "T3"))
T_GOES_BY_SIZE = (Site.ORAL_CAVITY, Site.OROPHARYNX, Site.HYPOPHARYNX)
N_THRESHOLDS = (Threshold(30, "N2"), Threshold(60, "N3"))
"""The nasopharynx, and an oropharynx that may be p16-positive, have only the last."""
IF_MALIGNANT = " if it is malignant and is one node or one matted mass"


@dataclass(frozen=True)
class LesionSize:
    """A lesion's greatest dimension, and the range that the scan's resolution allows."""

    title: str
    mm: float
    least_mm: float
    most_mm: float
    is_cut_off: bool = False


@dataclass(frozen=True)
class SizePrompts:
    """The prompts, and how they compare with the documented clinical T and N."""

    prompts: tuple[str, ...] = ()
    comparison: str = ""
    disagrees: bool = False
    lower_limits: tuple[str, ...] = ()
    """The categories that the sizes reach, such as "T3"."""


def size_prompts(
    site: Site, chart: Chart, primaries: Sequence[LesionSize], nodes: Sequence[LesionSize]
) -> SizePrompts:
    """Empty where these rules do not apply: at another site, or to a lymphoma or a sarcoma."""
    histology = chart.latest(Measure.HISTOLOGY)
    if site == Site.OTHER or (histology and histology.value == NOT_CARCINOMA):
        return SizePrompts()
    prompts: list[str] = []
    compared, passed = [], []
    if primaries:
        steps = T_THRESHOLDS if site in T_GOES_BY_SIZE else ()
        prompts += _t_prompts(site, _largest(primaries), steps)
        compared.append(_compare(_clinical(chart, "t"), _largest(primaries), steps, ""))
        passed.append(_passed(_largest(primaries), steps))
    if nodes:
        steps = _n_thresholds(site, chart)
        prompts += _n_prompts(_largest(nodes), steps)
        compared.append(_compare(_clinical(chart, "n"), _largest(nodes), steps, IF_MALIGNANT))
        passed.append(_passed(_largest(nodes), steps))
    words = " ".join(each for each, _ in compared if each)
    limits = tuple(each.category for each in passed if each)
    return SizePrompts(tuple(prompts), words, any(disagrees for _, disagrees in compared), limits)


def _largest(lesions: Sequence[LesionSize]) -> LesionSize:
    return max(lesions, key=lambda each: each.mm)


def _n_thresholds(site: Site, chart: Chart) -> tuple[Threshold, ...]:
    results = {each.value for each in chart.results if each.measure == Measure.HPV}
    may_be_p16 = site == Site.OROPHARYNX and results != {NEGATIVE}
    return N_THRESHOLDS[-1:] if may_be_p16 or site == Site.NASOPHARYNX else N_THRESHOLDS


def _passed(size: LesionSize, thresholds: Sequence[Threshold]) -> Threshold | None:
    return next((each for each in reversed(thresholds) if size.least_mm > each.mm), None)


def _near(size: LesionSize, thresholds: Sequence[Threshold]) -> Threshold | None:
    within = (each for each in reversed(thresholds) if size.least_mm <= each.mm <= size.most_mm)
    return next(within, None)


def _t_prompts(site: Site, size: LesionSize, thresholds: Sequence[Threshold]) -> Iterator[str]:
    if not thresholds:
        yield f"{_measured(size)}. In {site.in_a_sentence}, the T category does not go by size."
        return
    other = "Depth of invasion and spread" if site == Site.ORAL_CAVITY else "Spread"
    yield f"{_against(size, thresholds, '')} {other} may raise the T category."


def _n_prompts(size: LesionSize, thresholds: Sequence[Threshold]) -> Iterator[str]:
    """A small node gets no prompt, as its size neither shows nor excludes spread."""
    if _passed(size, thresholds) or _near(size, thresholds):
        yield _against(size, thresholds, IF_MALIGNANT)


def _measured(size: LesionSize) -> str:
    if size.is_cut_off:
        return f"{size.title} is cut off, and is at least {size.mm:.0f} mm in greatest dimension"
    return f"{size.title} is {size.mm:.0f} mm in greatest dimension"


def _against(size: LesionSize, thresholds: Sequence[Threshold], condition: str) -> str:
    passed, near = _passed(size, thresholds), _near(size, thresholds)
    words = _measured(size)
    if passed:
        words += f", over {passed.mm} mm: at least {passed.category} by size{condition}"
    if near:
        words += f". This is within measuring error of {near.mm} mm, where {near.category} begins"
        words += "" if passed else condition
    if not passed and not near:
        words += ". This size sets no lower limit"
    return f"{words}."


def _clinical(chart: Chart, part: Literal["t", "n"]) -> DocumentedStage | None:
    clinical = (
        each
        for each in chart.stages
        if each.part == part and not each.pathologic and not each.after_treatment
    )
    return max(clinical, key=stage_precedence, default=None)


def _compare(
    stage: DocumentedStage | None, size: LesionSize, thresholds: Sequence[Threshold], condition: str
) -> tuple[str, bool]:
    """The words, and whether they disagree. A small size never contradicts a high category."""
    if stage is None:
        return "", False
    documented = f"The documented c{stage.value}"
    if stage.value.endswith("X") or not thresholds:
        return f"{documented} is not compared.", False
    passed, near = _passed(size, thresholds), _near(size, thresholds)
    if passed and _rank(stage.value) < _rank(passed.category):
        size_of = f"{size.title} is at least {passed.category} by size{condition}"
        return f"{documented} DISAGREES with the outline: {size_of}.", True
    if near and _rank(stage.value) < _rank(near.category):
        return f"{documented} may be too low: the size is close to {near.mm} mm.", False
    if passed:
        return f"{documented} is not contradicted by size.", False
    return f"{documented} is not compared, as this size sets no lower limit.", False


def _rank(category: str) -> int:
    number = main_division(category)[1:]
    return int(number) if number.isdigit() else 0  # Tis
