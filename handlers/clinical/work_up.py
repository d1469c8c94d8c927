"""The facts that a tumour board usually needs for a cancer's site, and that the chart lacks."""

from collections.abc import Collection, Iterator, Mapping

from handlers.clinical.chart import Chart, KnownFact, Therapy
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import known_facts
from handlers.clinical.measures import NOT_CARCINOMA, SQUAMOUS
from handlers.clinical.sites import Site
from handlers.clinical.spread import Extent, spread_of
from handlers.clinical.timing import Phase

Known = Mapping[FactName, KnownFact]

CATEGORIES = (FactName.T, FactName.N, FactName.M)
NEAR_THE_CORDS = (Site.LARYNX, Site.HYPOPHARYNX)
PATHOLOGIC_STAGE = "Pathologic stage after the operation"


def missing_work_up(chart: Chart, sites: Collection[Site], phase: Phase) -> list[str]:
    """What was not found, which may still have been done. A fact in dispute was found."""
    known = known_facts(chart)
    missing = [] if FactName.HISTOLOGY in known else ["Histology"]
    if _value(known, FactName.HISTOLOGY) == NOT_CARCINOMA:  # it is staged in another way
        return missing
    wanted = (*_for_the_site(known, sites, phase), *_after_a_resection(known, sites))
    missing += _categories(chart, known)
    missing += [words for name, words in wanted if name not in known]
    was_operated = any(each.therapy == Therapy.SURGERY for each in chart.treatments)
    if was_operated and not any(known[each].pathologic for each in CATEGORIES if each in known):
        missing.append(PATHOLOGIC_STAGE)
    return missing


def _value(known: Known, name: FactName) -> str | float | None:
    return known[name].value if name in known else None


def _categories(chart: Chart, known: Known) -> Iterator[str]:
    spread = spread_of(chart)
    is_settled = spread.extent != Extent.UNKNOWN and spread.entry is not None
    for name in CATEGORIES:
        if name == FactName.M and is_settled:
            continue
        if name not in known:
            yield f"{name.upper()} category"
        elif str(value := known[name].value).endswith("X"):
            yield f"{name.upper()} category other than {value}"


def _for_the_site(
    known: Known, sites: Collection[Site], phase: Phase
) -> Iterator[tuple[FactName, str]]:
    if any(each != Site.NASOPHARYNX for each in sites):
        yield FactName.SIDE, "Side of the tumour"
    if Site.OROPHARYNX in sites and _value(known, FactName.HISTOLOGY) in (None, SQUAMOUS):
        yield FactName.HPV, "p16 or HPV result"
    if any(each in NEAR_THE_CORDS for each in sites) and phase != Phase.POST_TREATMENT:
        yield FactName.CORD_MOBILITY, "Vocal cord mobility"


def _after_a_resection(known: Known, sites: Collection[Site]) -> Iterator[tuple[FactName, str]]:
    """A pathologic category shows what was removed. An operation's name often does not."""
    t, n = (
        str(known[name].value or "X") if name in known and known[name].pathologic else "X"
        for name in (FactName.T, FactName.N)
    )
    if not t.endswith(("X", "0")):
        yield FactName.MARGIN, "Margin status"
        if Site.ORAL_CAVITY in sites and t != "Tis":
            yield FactName.DEPTH_MM, "Depth of invasion"
    if not n.endswith(("X", "0")):
        yield FactName.EXTRANODAL_EXTENSION, "Extranodal extension"
