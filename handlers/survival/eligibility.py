"""Whether a patient is like a survival model's cohort. What is unknown is printed, as assumed."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from handlers.contract.case import Case
from handlers.contract.criteria import ADULT_YEARS
from handlers.contract.finding import NotAssessedError
from handlers.contract.measures import NOT_CARCINOMA, SQUAMOUS, Measure
from handlers.contract.prognosis import TOO_FEW
from handlers.contract.record import ClinicalRecord, RecordStatus, Therapy
from handlers.contract.sites import Site
from handlers.contract.timing import Phase, timing_of
from handlers.survival.facts import Facts, Moment
from handlers.survival.trained import SurvivalSettings

RECENT = timedelta(183)
LEAST_OF_A_SITE = 30


def sites_served(settings: SurvivalSettings) -> list[Site]:
    """The other sites are too unlike one another for one estimate."""
    return [
        s for s, count in settings.sites.items() if count >= LEAST_OF_A_SITE and s != Site.OTHER
    ]


def why_unlike(facts: Facts, settings: SurvivalSettings) -> str:
    """By what a table's row holds too. Empty for a patient whom the model may assess."""
    youngest, oldest = max(settings.ages[0], ADULT_YEARS), settings.ages[1]
    kind = "pathologic" if settings.moment == Moment.AFTER_SURGERY else "clinical"
    categories = [each for each in (facts.t, facts.n) if each and not each.endswith("X")]
    others = facts.results.keys() - {Measure.HISTOLOGY, Measure.PACK_YEARS}
    if facts.site not in sites_served(settings):
        return "the model is not for this site"
    if facts.is_metastatic:
        return "the cancer has spread to distant sites"
    if facts.age is None:
        return f"{TOO_FEW}: the age is not known"
    if not youngest <= int(facts.age) <= oldest:
        return f"the model is for ages {youngest} to {oldest}"
    if not categories:
        return f"{TOO_FEW}: no {kind} T or N category is coded"
    if len(categories) + len(others) < 2:
        return f"{TOO_FEW}: it needs both T and N, or one of them and a result"
    return ""


def require_first_cancer(record: ClinicalRecord) -> None:
    histology = record.latest(Measure.HISTOLOGY)
    if record.status != RecordStatus.MATCHED:
        raise NotAssessedError(record.detail)
    if record.is_in_outage or record.has_damaged_entry:
        raise NotAssessedError("part of the record could not be read")
    if record.has_died:
        raise NotAssessedError("the record shows that the patient has died")
    if any(cancer.recurrent for cancer in record.cancers):
        raise NotAssessedError("the cancer is recurrent")
    if record.has_spread:
        raise NotAssessedError("a cancer has spread to distant sites")
    if record.has_stage_set_aside:
        raise NotAssessedError("the only stage in the record is or may be another cancer's")
    if histology and histology.value == NOT_CARCINOMA:
        raise NotAssessedError("the cancer is not a carcinoma")


def clock_start(case: Case, moment: Moment) -> datetime | None:
    record = case.record
    if moment == Moment.BEFORE_TREATMENT:
        if timing_of(record, None).phase == Phase.POST_TREATMENT:
            raise NotAssessedError("the model is for use before treatment, which has begun")
        known = (record.diagnosed_at, *(each.dated for each in record.coded_stages(False).values()))
        if any(day and (case.scanned_at or case.assessed_at) - day > RECENT for day in known):
            raise NotAssessedError("the diagnosis or its stage was over 6 months before the scan")
        return record.diagnosed_at
    operations = [each for each in record.treatments if each.therapy == Therapy.SURGERY]
    pathology = [s for part, s in record.coded_stages(True).items() if part in ("t", "n")]
    if not operations and not pathology:
        raise NotAssessedError("the model is for use after surgery, and the record shows none")
    days = [each.happened_at for each in operations if each.happened_at]
    start = min(days or [each.dated for each in pathology if each.dated], default=None)
    others = (e.happened_at for e in record.treatments if e.therapy != Therapy.SURGERY)
    is_second = start and any(day and day < start for day in others)
    if is_second or any(each.after_treatment for each in pathology):
        raise NotAssessedError("other treatment came before the surgery")
    if start and not _is_soon_after(start, case):
        raise NotAssessedError("the surgery was over 6 months ago")
    return start


def assumed(
    case: Case, facts: Facts, settings: SurvivalSettings, start: datetime | None
) -> Iterator[str]:
    yield f"Assumes {settings.treatment}; not for choosing treatment."
    if settings.moment == Moment.BEFORE_TREATMENT:
        unread = case.record.has_unread_treatments
        basis = (
            "the record's treatments could not all be read" if unread else "the record shows none"
        )
        yield f"Assumes that the cancer has had no treatment: {basis}."
    elif start is None:
        yield "Assumes surgery within the last 6 months: the record does not date it."
    if facts.m != "M0":
        yield "Assumes no distant metastasis: the record has no M category."
    if Measure.HISTOLOGY not in facts.results:
        yield "Assumes a carcinoma: the record has no coded histology."
    elif facts.results[Measure.HISTOLOGY] != SQUAMOUS and facts.site != Site.NASOPHARYNX:
        yield "The carcinoma is not recorded as squamous, and its type is not allowed for."
    if case.record.has_another_cancer:
        yield "The record has another cancer, which is not allowed for."
    if len({each.value for each in case.record.results if each.measure == Measure.HPV}) > 1:
        yield "The p16 and HPV results disagree. The latest p16 counts, or else the latest test."
    if start and case.assessed_at - start > RECENT:
        yield "The clock started over 6 months ago. The time lived since is not allowed for."


def _is_soon_after(surgery: datetime, case: Case) -> bool:
    """An old study is judged by its own date."""
    scanned_after = case.scanned_at and timedelta(0) <= case.scanned_at - surgery <= RECENT
    return bool(scanned_after) or case.assessed_at - surgery <= RECENT
