"""The lines of a clinical brief. The picture, the SR, the text and the console all show these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial

from dateutil.relativedelta import relativedelta

from handlers.clinical.chart import RECURRENCE, Therapy
from handlers.clinical.facts import FactName
from handlers.clinical.measures import POSITIVE
from handlers.clinical.sites import Site
from handlers.clinical.spread import Extent
from handlers.clinical.timing import Phase
from handlers.contract.brief import (
    Brief,
    BriefFact,
    BriefTreatment,
    EarlierImaging,
    Grounds,
    LookUp,
    Origin,
)
from handlers.contract.finding import counted

TITLES: dict[str, str] = {
    FactName.SITE: "site",
    FactName.HPV: "p16 or HPV",
    FactName.T: "T category",
    FactName.N: "N category",
    FactName.M: "M category",
    FactName.STAGE: "stage group",
    FactName.SIZE_MM: "size",
    FactName.DEPTH_MM: "depth of invasion",
}
"""Any other fact is called by its name."""
STAGE = (FactName.T, FactName.N, FactName.M, FactName.STAGE)
INVASIONS = (
    *(FactName.EXTRANODAL_EXTENSION, FactName.PERINEURAL_INVASION),
    *(FactName.LYMPHOVASCULAR_INVASION, FactName.CARTILAGE_INVASION),
)
PATHOLOGY = (
    *(FactName.SIZE_MM, FactName.DEPTH_MM, FactName.MARGIN),
    *(FactName.POSITIVE_NODES, FactName.EXAMINED_NODES, *INVASIONS),
)
NOT_KNOWN = {
    LookUp.NOT_MADE: "Not looked up",
    LookUp.FAILED: "Not known: the PACS could not be searched",
    LookUp.TIMED_OUT: "Not known: the PACS did not answer in time",
    LookUp.PATIENT_NOT_LISTED: "Not known: the PACS does not list this patient",
}
MOST_SESSIONS, MOST_STUDIES, MOST_REASONS = 2, 2, 3
"""Of one therapy, of one modality, and of the order. Further ones are counted."""
TREATMENT, METASTASIS, ORDER, EARLIER = "Treatment", "Metastasis", "Order", "Earlier imaging"
NOT_FOUND, FROM_TEXT = "Not found", "from text"


@dataclass(frozen=True)
class Line:
    """One row of a brief. Several rows in a run may have the same heading."""

    heading: str
    text: str
    origin: str = ""
    """Whether it was coded or read from text, and when."""
    sources: tuple[str, ...] = ()
    """The entries' IDs. They are never drawn."""
    is_warning: bool = False

    def in_full(self) -> str:
        details = ", ".join(filter(None, (self.origin, *self.sources)))
        return f"{self.text} [{details}]" if details else self.text


def title_of(name: str) -> str:
    return TITLES.get(name, name.replace("_", " "))


def headline(brief: Brief) -> str:
    side = brief.fact(FactName.SIDE)
    place = " or ".join(brief.sites) + (f" ({brief.subsite})" if brief.subsite else "")
    categories = (brief.fact(name) for name in (FactName.T, FactName.N))
    parts = (
        _capitalised(place) + (f", {side.value}" if side else ""),
        " ".join(_category(each) for each in categories if each),
    )
    return " · ".join(filter(None, parts))


def standing(brief: Brief) -> str:
    """Where the scan stands in the patient's treatment."""
    if brief.phase == Phase.UNKNOWN:
        words = "Not known whether treated"
    elif brief.phase == Phase.PRE_TREATMENT:
        words = "No treatment found in the chart" if brief.rests_on_silence else "Before treatment"
    else:
        words = f"After {' and '.join(_given_before(brief)) or 'treatment'}"
    if any(each.therapy == RECURRENCE for each in brief.treatments):
        words += " · recurrence recorded"
    return words + (" · distant metastasis recorded" if brief.extent == Extent.PRESENT else "")


def _given_before(brief: Brief) -> list[str]:
    """The kinds of treatment that had certainly begun by the scan."""
    named = (Therapy.SURGERY, Therapy.RADIOTHERAPY, Therapy.CHEMOTHERAPY)
    earlier = (e for e in brief.treatments if e.date and brief.as_of and e.date <= brief.as_of)
    return list(dict.fromkeys(each.therapy for each in earlier if each.therapy in named))


def in_a_line(brief: Brief) -> str:
    return f"{headline(brief)} · {standing(brief)}".replace(" ·", ";")


def lines(brief: Brief) -> list[Line]:
    return [
        *_diagnosis(brief),
        *_rows(brief, "Side", [FactName.SIDE], _listed),
        *_rows(brief, "Histology", [FactName.HISTOLOGY, FactName.GRADE], _histology),
        *_rows(brief, _hpv_test(brief), [FactName.HPV], _listed),
        *_rows(brief, "Stage", STAGE, _stage),
        *_rows(brief, "Cord mobility", [FactName.CORD_MOBILITY], partial(_cords, brief)),
        *_rows(brief, "Pathology", PATHOLOGY, _pathology),
        *_treatment(brief),
        _metastasis(brief),
        *_order(brief),
        Line(EARLIER, _earlier(brief.earlier_imaging)),
        *_not_found(brief),
        *(Line("Caution", each, is_warning=True) for each in brief.cautions),
    ]


def criteria_heading(brief: Brief) -> str:
    hpv, conditions = brief.fact(FactName.HPV), ["AJCC 8"]
    if brief.site == Site.OROPHARYNX:
        conditions.append(f"p16-{hpv.value}" if hpv else "p16-positive has a single T4")
    if_untreated = "If untreated, what" if brief.phase == Phase.UNKNOWN else "What"
    return f"{if_untreated} would change T ({'; '.join(conditions)})"


def criteria_in_full(brief: Brief) -> str:
    listed = " ".join(f"{category}: {each}." for category, each in brief.t_criteria.items())
    return f"{criteria_heading(brief)}. {listed}"


def origin_of(origin: Origin, as_of: date | None = None) -> str:
    how = FROM_TEXT if origin.from_text else "coded"
    is_later = origin.date and as_of and origin.date > as_of
    details = (origin.is_preliminary and "preliminary", is_later and "after the scan")
    return ", ".join((how, str(origin.date or "no date"), *(each for each in details if each)))


def _origin_of_grounds(grounds: Grounds) -> str:
    """The entry may be one that could not be read, so it is not called coded."""
    return origin_of(grounds) if grounds.from_text else str(grounds.date or "")


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _rows(
    brief: Brief, heading: str, names: Sequence[FactName], words: Callable[[list[BriefFact]], str]
) -> Iterator[Line]:
    """One row for each origin, so that no fact stands beside another's date."""
    by_origin: dict[str, list[BriefFact]] = {}
    for fact in filter(None, map(brief.fact, names)):
        by_origin.setdefault(origin_of(fact, brief.as_of), []).append(fact)
    for origin, facts in by_origin.items():
        yield Line(heading, words(facts), origin, _sources(facts))
    if disputed := [each for each in brief.disagreements if each.name in names]:
        what = ", ".join(title_of(each.name) for each in disputed)
        sources = _sources(entry for each in disputed for entry in each.entries)
        yield Line(heading, f"SOURCES DISAGREE on the {what}", "", sources, is_warning=True)


def _sources(origins: Iterable[Origin]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each.source for each in origins if each.source))


def _with_detail(words: object, fact: BriefFact) -> str:
    return f"{words} ({fact.detail})" if fact.detail else str(words)


def _listed(facts: list[BriefFact]) -> str:
    return _capitalised(", ".join(_with_detail(each.value, each) for each in facts))


def _diagnosis(brief: Brief) -> Iterator[Line]:
    yield from _rows(brief, "Diagnosis", [FactName.SITE], _listed)
    if len(brief.sites) > 1:
        stated = f"MORE THAN ONE SITE is stated: {', '.join(brief.sites)}"
        yield Line("Diagnosis", stated, is_warning=True)
    elif brief.site and not brief.fact(FactName.SITE):
        yield Line("Diagnosis", _capitalised(brief.site), "stated with the study")


def _hpv_test(brief: Brief) -> str:
    hpv = brief.fact(FactName.HPV)
    return "p16 or HPV" if hpv is None else "p16" if hpv.is_p16 else "HPV"


def _category(fact: BriefFact) -> str:
    """A note that gives no prefix may be quoting either classification."""
    return ("p" if fact.pathologic else "" if fact.from_text else "c") + str(fact.value)


def _stage(facts: list[BriefFact]) -> str:
    categories = " ".join(_category(each) for each in facts if each.name != FactName.STAGE)
    groups = (
        f"{'pathologic stage' if each.pathologic else 'stage'} {each.value}"
        for each in facts
        if each.name == FactName.STAGE
    )
    editions = sorted({str(each.ajcc_edition) for each in facts if each.ajcc_edition})
    details = [f"AJCC {' and '.join(editions)}" if editions else "edition not stated"]
    details = [] if [each.name for each in facts] == [FactName.M] else details
    details += ["after treatment"] if any(each.after_treatment for each in facts) else []
    words = ", ".join(filter(None, (categories, *groups)))
    words = words if categories else _capitalised(words)
    return f"{words} ({'; '.join(details)})" if details else words


def _histology(facts: list[BriefFact]) -> str:
    """The detail names the type, where the value is only "other carcinoma" or the like."""
    return _capitalised(", ".join(each.detail or str(each.value) for each in facts))


def _cords(brief: Brief, facts: list[BriefFact]) -> str:
    """The last examination may be of a cord that has since been treated or removed."""
    seen_on, starts = facts[0].date, (each.date for each in brief.treatments if each.is_dated)
    is_outdated = any(seen_on and start and seen_on < start for start in starts)
    return _listed(facts) + (", before treatment" if is_outdated else "")


def _pathology(facts: list[BriefFact]) -> str:
    by_name = {each.name: each for each in facts}
    positive, examined = (
        by_name.get(n) for n in (FactName.POSITIVE_NODES, FactName.EXAMINED_NODES)
    )
    parts = [
        f"{title} {by_name[name].value} mm"
        for name, title in ((FactName.SIZE_MM, "size"), (FactName.DEPTH_MM, "depth"))
        if name in by_name
    ]
    if margin := by_name.get(FactName.MARGIN):
        parts.append(_with_detail(f"margin {margin.value}", margin))
    if positive and examined:
        parts.append(f"{positive.value} of {counted(int(examined.value), 'node')} positive")
    elif nodes := positive or examined:
        parts.append(
            f"{counted(int(nodes.value), 'node')} {'positive' if positive else 'examined'}"
        )
    for each in sorted(
        (e for e in facts if e.name in INVASIONS), key=lambda e: e.value != POSITIVE
    ):
        found = _with_detail(title_of(each.name), each)
        found = f"{each.detail} invasion" if each.detail.endswith("cartilage") else found
        parts.append(found if each.value == POSITIVE else f"no {found}")
    return _capitalised("; ".join(parts))


def _treatment(brief: Brief) -> Iterator[Line]:
    by_therapy: dict[str, list[BriefTreatment]] = {}
    for each in brief.treatments:
        by_therapy.setdefault(each.therapy, []).append(each)
    for therapy, given in by_therapy.items():
        name = "Recurrence" if therapy == RECURRENCE else _capitalised(therapy)
        name = "Unspecified treatment" if therapy == Therapy.UNSPECIFIED else name
        dated = [each for each in given if each.is_dated]
        for each in (each for each in given if not each.is_dated):
            origin = origin_of(each, brief.as_of)
            yield Line(TREATMENT, f"{name}, date not known", origin, _sources([each]))
        if len(dated) > MOST_SESSIONS:  # each fraction or cycle may have an entry of its own
            first, last = dated[0], dated[-1]
            text = f"{name}, {len(dated)} entries from {first.date} to {_when(last, brief.as_of)}"
            yield Line(TREATMENT, text, "coded", _sources([first, last]))
        else:
            for each in dated:
                since = "on" if therapy == Therapy.SURGERY else "from"
                text = f"{name} {since} {_when(each, brief.as_of)}"
                yield Line(TREATMENT, text, "coded", _sources([each]))
    timing = brief.timing
    origin = _origin_of_grounds(timing)
    is_explained = any(each.source == timing.source for each in brief.treatments)
    if brief.phase == Phase.UNKNOWN:
        yield Line(TREATMENT, f"NOT KNOWN: {timing.basis}", origin, _sources([timing]), True)
    elif brief.rests_on_silence:
        yield Line(TREATMENT, "None found. Treatment at another hospital may be missing.")
    elif not is_explained:
        yield Line(TREATMENT, _capitalised(timing.basis), origin, _sources([timing]))


def _when(treatment: BriefTreatment, as_of: date | None) -> str:
    if treatment.date is None or as_of is None:
        return str(treatment.date)
    if treatment.date == as_of:
        return f"{treatment.date}, the day of the scan"
    earlier, later = sorted((treatment.date, as_of))
    apart = relativedelta(later, earlier)
    months = 12 * apart.years + apart.months
    span = counted(months, "month") if months > 1 else counted((later - earlier).days, "day")
    return f"{treatment.date}, {span} {'before' if later == as_of else 'AFTER'} the scan"


def _metastasis(brief: Brief) -> Line:
    spread = brief.spread
    origin, sources = _origin_of_grounds(spread), _sources([spread])
    if brief.extent == Extent.NONE_RECORDED:
        text = "None recorded (M0)" if spread.source else "None recorded"
        return Line(METASTASIS, text, origin, sources)
    lead = "PRESENT" if brief.extent == Extent.PRESENT else "NOT KNOWN"
    return Line(METASTASIS, f"{lead}: {spread.basis}", origin, sources, is_warning=True)


def _order(brief: Brief) -> Iterator[Line]:
    if reasons := list(brief.order_reasons[:MOST_REASONS]):
        more = len(brief.order_reasons) - MOST_REASONS
        reasons += [f"and {more} more"] if more > 0 else []
        yield Line(ORDER, _capitalised("; ".join(reasons)), "coded")


def _earlier(imaging: EarlierImaging) -> str:
    if imaging.look_up != LookUp.ANSWERED:
        return NOT_KNOWN[imaging.look_up]
    days: dict[str, list[str]] = {}
    for each in dict.fromkeys(imaging.studies):
        days.setdefault(each.modality, []).append(str(each.date))
    parts = [
        f"{modality} {', '.join(own[:MOST_STUDIES])}"
        + (f" and {len(own) - MOST_STUDIES} older" if len(own) > MOST_STUDIES else "")
        for modality, own in days.items()
    ]
    if count := imaging.unclear:
        studies = f"{count} {'more ' if parts else ''}{'study' if count == 1 else 'studies'}"
        parts.append(f"{studies} to check in the PACS")
    return "; ".join(parts) or "No CT, MR or PET of the neck in this PACS"


def _not_found(brief: Brief) -> Iterator[Line]:
    wanted = [FactName.SIDE, FactName.HISTOLOGY, FactName.T, FactName.N]
    wanted += [FactName.HPV] if Site.OROPHARYNX in brief.sites else []
    is_near_the_cords = {Site.LARYNX, Site.HYPOPHARYNX} & set(brief.sites)
    wanted += [FactName.CORD_MOBILITY] if is_near_the_cords and brief.t_criteria else []
    told = {each.name for each in brief.facts} | {each.name for each in brief.disagreements}
    if lacking := [title_of(name) for name in wanted if name not in told]:
        words = ", ".join(lacking)
        yield Line(NOT_FOUND, words if words.startswith("p16") else _capitalised(words))
