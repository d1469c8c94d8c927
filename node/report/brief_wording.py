"""The lines of a clinical brief. The picture, the SR, the text and the console all show these."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from itertools import pairwise

from dateutil.relativedelta import relativedelta

from handlers.clinical.chart import RECURRENCE, Therapy
from handlers.clinical.facts import OF_THE_STAGE, FactName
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
MOST_COURSES, MOST_STUDIES, MOST_REASONS = 3, 2, 3
"""Of one therapy, of one modality, and of the order. Further ones are counted."""
WITHIN_A_COURSE = timedelta(45)
"""Fractions or cycles that are further apart than this belong to two courses."""
TREATMENT, METASTASIS, ORDER, EARLIER = "Treatment", "Metastasis", "Order", "Earlier imaging"
NOT_FOUND, FROM_TEXT, CONFIRMED = "Not found", "from text", "confirmed"


@dataclass(frozen=True)
class Line:
    """One row of a brief. Several rows in a run may have the same heading."""

    heading: str
    text: str
    origin: str = ""
    """Whether it was coded, read from text or confirmed, and when."""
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
    place = brief.subsite if brief.site == Site.OTHER and brief.subsite else place
    place += " (site in doubt)" if brief.is_disputed(FactName.SITE) else ""
    categories = list(filter(None, map(brief.fact, (FactName.T, FactName.N))))
    stage = " ".join(map(_category, categories))
    stage += " (restaged)" if any(each.after_treatment for each in categories) else ""
    return " · ".join(
        filter(None, (_capitalised(place) + (f", {side.value}" if side else ""), stage))
    )


def stage_in_short(brief: Brief) -> str:
    categories = list(filter(None, map(brief.fact, (FactName.T, FactName.N, FactName.M))))
    group = brief.fact(FactName.STAGE)
    stage = " ".join(map(_category, categories)) or (f"stage {group.value}" if group else "")
    is_unchecked = any(each.is_unchecked for each in categories or filter(None, [group]))
    return f"{stage} ({FROM_TEXT})" if is_unchecked else stage


def standing(brief: Brief) -> str:
    """Where the scan stands in the patient's treatment, and then any `alert`."""
    return " · ".join(filter(None, (phase_words(brief), alert(brief))))


def phase_words(brief: Brief) -> str:
    if brief.phase == Phase.UNKNOWN:
        return "Not known whether treated"
    if brief.phase == Phase.PRE_TREATMENT:
        return "No treatment found in the chart" if brief.rests_on_silence else "Before treatment"
    *first, last = _given_before(brief) or ["treatment"]
    return f"After {', '.join(first)} and {last}" if first else f"After {last}"


def alert(brief: Brief) -> str:
    """Empty unless the chart records a recurrence or distant spread."""
    found = ["recurrence"] if any(each.therapy == RECURRENCE for each in brief.treatments) else []
    found += ["distant metastasis"] if brief.extent == Extent.PRESENT else []
    return _capitalised(f"{' and '.join(found)} recorded") if found else ""


def _given_before(brief: Brief) -> list[str]:
    """The kinds of treatment that had begun by the scan. As in the phase, an undated one counts."""
    named = (Therapy.SURGERY, Therapy.RADIOTHERAPY, Therapy.CHEMOTHERAPY)
    earlier = (each for each in brief.treatments if not _is_after(each, brief.as_of))
    return list(dict.fromkeys(each.therapy for each in earlier if each.therapy in named))


def _is_after(entry: Origin, day: date | None) -> bool:
    return bool(entry.date and day and entry.date > day)


def in_a_line(brief: Brief) -> str:
    return f"{headline(brief)} · {standing(brief)}".replace(" ·", ";")


def lines(brief: Brief) -> list[Line]:
    estimated = [each.name for each in brief.facts if each.may_be_estimate]
    return [
        *_diagnosis(brief),
        *_rows(brief, "Side", [FactName.SIDE], _listed),
        *_rows(brief, "Histology", [FactName.HISTOLOGY, FactName.GRADE], _histology),
        *_rows(brief, _hpv_test(brief), [FactName.HPV], _listed),
        *_rows(brief, "Stage", OF_THE_STAGE, _stage),
        *_rows(brief, "Cord mobility", [FactName.CORD_MOBILITY], partial(_cords, brief)),
        *_rows(brief, "Extent", estimated, _pathology),
        *_rows(brief, "Pathology", [e for e in PATHOLOGY if e not in estimated], _pathology),
        *_treatment(brief),
        *_recurrence(brief),
        _metastasis(brief),
        *_order(brief),
        Line(EARLIER, _earlier(brief.earlier_imaging)),
        *_not_found(brief),
        *(Line("Caution", each, is_warning=True) for each in brief.cautions),
    ]


def criteria_heading(brief: Brief) -> str:
    hpv, conditions = brief.fact(FactName.HPV), ["AJCC 8"]
    if brief.site == Site.OROPHARYNX:
        conditions += [f"{_hpv_test(brief)}-{hpv.value}"] if hpv else []
        is_settled = hpv and (hpv.is_p16 or hpv.value == POSITIVE)
        conditions += [] if is_settled else ["p16-positive has a single T4"]
    if_untreated = "If untreated, what" if brief.phase == Phase.UNKNOWN else "What"
    return f"{if_untreated} would change T ({'; '.join(conditions)})"


def criteria_in_full(brief: Brief) -> str:
    listed = " ".join(f"{category}: {each}." for category, each in brief.t_criteria.items())
    return f"{criteria_heading(brief)}. {listed}"


def origin_of(origin: Origin, as_of: date | None = None) -> str:
    how = CONFIRMED if origin.confirmed else FROM_TEXT if origin.from_text else "coded"
    if isinstance(origin, BriefFact) and origin.detail_from_text:
        how = f"partly {FROM_TEXT}"
    is_later = _is_after(origin, as_of)
    details = (origin.is_preliminary and "preliminary", is_later and "after the scan")
    return ", ".join((how, str(origin.date or "no date"), *(each for each in details if each)))


def _origin_of_grounds(grounds: Grounds) -> str:
    """The entry may be one that could not be read, so it is not called coded."""
    return origin_of(grounds) if grounds.from_text or grounds.confirmed else str(grounds.date or "")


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
    yield from _rows(brief, "Diagnosis", [FactName.SITE], _cancer)
    if len(brief.sites) > 1:
        stated = f"MORE THAN ONE SITE is stated: {', '.join(brief.sites)}"
        yield Line("Diagnosis", stated, is_warning=True)
    elif brief.site and not brief.fact(FactName.SITE):
        yield Line("Diagnosis", f"Cancer of {brief.site.in_a_sentence}", "stated with the study")


def _cancer(facts: list[BriefFact]) -> str:
    return _with_detail(f"Cancer of {Site(str(facts[0].value)).in_a_sentence}", facts[0])


def _hpv_test(brief: Brief) -> str:
    hpv = brief.fact(FactName.HPV)
    return "p16 or HPV" if hpv is None else "p16" if hpv.is_p16 else "HPV"


def _category(fact: BriefFact) -> str:
    """A note that gives no prefix may be quoting either classification."""
    return ("p" if fact.pathologic else "" if fact.is_unchecked else "c") + str(fact.value)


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
    given = (each for each in brief.treatments if each.therapy != RECURRENCE)
    later = [each for each in given if _is_after(each, facts[0].date)]
    if any(each.is_dated for each in later):
        return f"{_listed(facts)}, before the latest treatment"
    return _listed(facts) + (", perhaps before the latest treatment" if later else "")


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
    # What a biopsy lacks, the rest of the tumour may still have.
    is_sample = any(each.may_be_biopsy and each.value != POSITIVE for each in facts)
    return _capitalised("; ".join(parts)) + (" (may be from a biopsy only)" if is_sample else "")


def _treatment(brief: Brief) -> Iterator[Line]:
    by_therapy: dict[str, list[BriefTreatment]] = {}
    for each in (each for each in brief.treatments if each.therapy != RECURRENCE):
        by_therapy.setdefault(each.therapy, []).append(each)
    for therapy, given in by_therapy.items():
        name = "Unspecified treatment" if therapy == Therapy.UNSPECIFIED else _capitalised(therapy)
        if dated := [each for each in given if each.is_dated]:
            yield _dated_treatment(name, _courses(dated), brief.as_of)
        for each in (each for each in given if not each.is_dated):
            origin = origin_of(each, brief.as_of)
            text = f"{name}, date not known{_operations(each)}"
            yield Line(TREATMENT, text, origin, _sources([each]))
    timing = brief.timing
    origin = _origin_of_grounds(timing)
    is_explained = any(e.source == timing.source for given in by_therapy.values() for e in given)
    if brief.phase == Phase.UNKNOWN:
        yield Line(TREATMENT, f"NOT KNOWN: {timing.basis}", origin, _sources([timing]), True)
    elif brief.rests_on_silence:
        yield Line(TREATMENT, "None found. Treatment at another hospital may be missing.")
    elif not is_explained:
        yield Line(TREATMENT, _capitalised(timing.basis), origin, _sources([timing]))
    if doubt := brief.treatment_doubt:
        text = f"There may be more: {doubt.basis}"
        yield Line(TREATMENT, text, _origin_of_grounds(doubt), _sources([doubt]))


def _courses(dated: Sequence[BriefTreatment]) -> list[list[BriefTreatment]]:
    """Each fraction or cycle may have an entry of its own. Each operation is a course."""
    courses = [[dated[0]]]
    for earlier, each in pairwise(dated):
        is_close = each.date and earlier.date and each.date - earlier.date <= WITHIN_A_COURSE
        if is_close and each.therapy != Therapy.SURGERY:
            courses[-1].append(each)
        else:
            courses.append([each])
    return courses


def _dated_treatment(name: str, courses: list[list[BriefTreatment]], as_of: date | None) -> Line:
    """The last course to begin before the scan is told in full, and the others by their month."""
    begun = [each for each in courses if not _is_after(each[0], as_of)]
    told = begun[-1] if begun else courses[0]
    first, last = told[0], told[-1]
    if len(told) > 1:
        text = f"{name}, {len(told)} entries from {_day(first)} to {_when(last, as_of)}"
    else:
        on = "on" if first.dated_to == "day" else "in"
        text = f"{name} {on if first.therapy == Therapy.SURGERY else 'from'} {_when(first, as_of)}"
    text += _operations(first)
    others = [each[0] for each in courses if each is not told]
    shown = others[-MOST_COURSES:]
    months = [
        _day(each)[:7] + _operations(each) + (" (after the scan)" if _is_after(each, as_of) else "")
        for each in shown
    ]
    text += f"; also {', '.join(months)}" if months else ""
    text += f" and {len(others) - len(shown)} more" if len(others) > len(shown) else ""
    return Line(TREATMENT, text, "coded", _sources([first, last, *shown]))


def _operations(treatment: BriefTreatment) -> str:
    return f" ({', '.join(treatment.operations)})" if treatment.operations else ""


def _day(treatment: BriefTreatment) -> str:
    return str(treatment.date)[: {"year": 4, "month": 7, "day": 10}[treatment.dated_to]]


def _when(treatment: BriefTreatment, as_of: date | None) -> str:
    day = _day(treatment)
    if treatment.date is None or as_of is None or treatment.dated_to == "year":
        return day
    if treatment.date == as_of and treatment.dated_to == "day":
        return f"{day}, the day of the scan"
    earlier, later = sorted((treatment.date, as_of))
    apart = relativedelta(later, earlier)
    months = 12 * apart.years + apart.months
    span = counted(months, "month") if months > 1 else counted((later - earlier).days, "day")
    if treatment.dated_to == "month":
        if months <= 1:
            return day
        span = f"about {span}"
    return f"{day}, {span} {'before' if later == as_of else 'AFTER'} the scan"


def _recurrence(brief: Brief) -> Iterator[Line]:
    for each in (each for each in brief.treatments if each.therapy == RECURRENCE):
        origin = origin_of(each, brief.as_of)
        yield Line("Recurrence", "RECORDED, date not known", origin, _sources([each]), True)


def _metastasis(brief: Brief) -> Line:
    spread = brief.spread
    origin, sources = _origin_of_grounds(spread), _sources([spread])
    if brief.extent == Extent.NONE_RECORDED:
        text = "No distant spread recorded" + (" (M0)" if spread.source else ", but no M0 either")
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
        f"{modality} {', '.join(own)}"
        if len(own) <= MOST_STUDIES
        else f"{modality} {own[0]} and {len(own) - 1} older"
        for modality, own in days.items()
    ]
    if count := imaging.unclear:
        studies = f"{count} {'more ' if parts else ''}{'study' if count == 1 else 'studies'}"
        parts.append(f"{studies} to check in the PACS")
    return "; ".join(parts) or "No earlier CT, MR or PET of the neck found in this PACS"


def _not_found(brief: Brief) -> Iterator[Line]:
    wanted = [FactName.SIDE, FactName.HISTOLOGY, FactName.T, FactName.N]
    wanted += [FactName.HPV] if Site.OROPHARYNX in brief.sites else []
    is_near_the_cords = {Site.LARYNX, Site.HYPOPHARYNX} & set(brief.sites)
    wanted += [FactName.CORD_MOBILITY] if is_near_the_cords and brief.t_criteria else []
    told = {each.name for each in brief.facts} | {each.name for each in brief.disagreements}
    if lacking := [title_of(name) for name in wanted if name not in told]:
        words = ", ".join(lacking)
        yield Line(NOT_FOUND, words if words.startswith("p16") else _capitalised(words))
