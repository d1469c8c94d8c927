"""Builds a survival cohort from the EHR alone."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from pathlib import Path

from handlers.clinical.chart import SECTIONS_THAT_TELL, Chart, Fact
from handlers.contract.identifiers import pseudonym_of
from handlers.contract.prognosis import TooFewInputsError
from handlers.errors import NotAssessedError
from handlers.kinds.survival import baseline
from handlers.kinds.survival.facts import Moment
from node.analysis.chart_reader import audited_as_written
from node.base.rate_limit import RateLimit
from node.cohort.building import BuildOptions, CohortBuild, found_in_the_ehr
from node.cohort.enrolling import ALREADY_IN, enrolment_of, require_read
from node.cohort.followed import FollowedFrom, FollowedMember
from node.cohort.outcomes import (
    BuildStoppedError,
    Enrolled,
    EnrolmentOutcome,
    Exclusion,
    LeftOutError,
    Terms,
    UnsettledError,
)
from node.cohort.patient_search import PatientCandidate, identities_of, person_of, qualified
from node.cohort.request import ChosenPatients, fhir_of, require_a_period
from node.cohort.review import Review
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.fhir.chart import read_chart
from node.fhir.client import FhirServer
from node.fhir.entries.chart_resources import ChartResources
from node.fhir.follow_up import ENCOUNTER, FollowUp, follow_up_of
from node.fhir.matching import with_linked_charts
from node.fhir.past import PastSource
from node.fhir.source import FhirSource, NotOfferedError, OutageError, Remembering, UnavailableError
from node.fhir.terminology.vocabulary import Vocabulary
from node.registry.model_info import SURVIVAL
from node.storage import audit
from node.storage.store import Store

DAYS_A_MONTH = 365.25 / 12
LOST_AFTER, FOLLOWED_FOR = timedelta(548), timedelta(1826)
"""Patients are seen at least yearly for five years, so 18 months of silence is a loss."""
NEEDS_ENCOUNTERS = "Encounter resources show when a patient was last seen"


@dataclass(frozen=True)
class SurvivalRequest:
    """The options that decide who is in a survival cohort, as the user gave them."""

    patients: ChosenPatients
    first_day: date | None
    last_day: date | None
    deaths_complete: bool

    def terms(self, store: Store, review: Review) -> Terms:
        require_a_period(self.first_day, self.last_day)
        return Terms.model_validate(
            {"task": SURVIVAL, "target": "", "archive": "", "reviewed": review.digest}
            | {"first_day": self.first_day, "last_day": self.last_day}
            | {"deaths_complete": self.deaths_complete, **self.patients.digests(store.key)}
        )


@dataclass(frozen=True)
class SurvivalContext:
    """What all the patients of one build share."""

    store: Store
    terms: Terms
    fhir: FhirSection
    ehr: FhirSource
    review: Review


def build_survival(
    config: Config, store: Store, request: SurvivalRequest, options: BuildOptions, out: Path | None
) -> str:
    """Builds or resumes the cohort in `out`, and returns its flow table. None is a dry run."""
    fhir, review = fhir_of(config), Review(store, options.reviewed, options.review_sheet)
    terms = request.terms(store, review)
    build = CohortBuild(store, terms, options, out, review)
    if told := build.finished_before():
        return told
    pace = RateLimit(options.requests_a_second, 1)
    with closing(FhirServer(fhir, pace, more_kinds=[ENCOUNTER])) as server:
        context = SurvivalContext(store, terms, fhir, server, review)
        find = partial(found_in_the_ehr, request.patients, server, fhir)
        return build.run(find, partial(enrol_followed, context))


def enrol_followed(
    context: SurvivalContext, candidate: PatientCandidate, members: Collection[str]
) -> Enrolled:
    def enrol() -> Enrolled:
        return Enrolled(EnrolmentOutcome(member=_Enrolment(context, candidate).member(members)))

    return enrolment_of(enrol)


class _Enrolment:
    def __init__(self, context: SurvivalContext, candidate: PatientCandidate) -> None:
        self._context, self._ehr = context, Remembering(context.ehr)
        self._person = person_of(candidate, self._ehr, context.fhir)
        self._identity, self._now = self._person.identities[0], datetime.now().astimezone()
        self._pseudonym = pseudonym_of(qualified(self._identity), context.store.key)

    def member(self, members: Collection[str]) -> FollowedMember:
        context = self._context
        patient = with_linked_charts(self._ehr, self._person.patient)
        ids = (qualified(each) for each in identities_of(patient, context.fhir))
        if any(pseudonym_of(each, context.store.key) in members for each in ids):
            raise LeftOutError(Exclusion.IDENTITY, ALREADY_IN)
        diagnosed_at = self._diagnosed_at()
        first_course = self._as_of(diagnosed_at + baseline.FIRST_COURSE, diagnosed_at, True)
        first_course, _ = context.review.applied(first_course, self._identity.patient_id, ())
        resources = ChartResources(self._ehr, patient, Vocabulary(context.fhir.codes))
        follow_up = self._follow_up(resources, diagnosed_at.date())
        is_silent = self._now.date() - follow_up.until > LOST_AFTER
        is_short = follow_up.until - diagnosed_at.date() < FOLLOWED_FOR
        member = FollowedMember(
            pseudonym=self._pseudonym,
            died=follow_up.died,
            is_death_estimated=not follow_up.is_exact,
            is_lost=is_silent and is_short and not follow_up.died,
        )
        for moment in Moment:
            try:
                then = min(baseline.assessed_at(first_course, diagnosed_at, moment), self._now)
                member.baselines[moment] = self._baseline(moment, then, diagnosed_at, follow_up)
            except NotAssessedError as reason:
                member.left_out[moment] = str(reason)
        return member

    def _diagnosed_at(self) -> datetime:
        """The period goes by the first diagnosis, so two periods never share a patient."""
        chart = self._read(self._ehr, diagnosis_only=True, is_audited=True)
        if not chart.cancers:
            raise LeftOutError(Exclusion.CANCER, "the chart shows no head-and-neck cancer")
        if (diagnosed_at := chart.diagnosed_at) is None or diagnosed_at.date() > self._now.date():
            raise LeftOutError(Exclusion.TIMING, "the diagnosis has no date, or a future one")
        if not self._context.terms.covers(diagnosed_at.date()):
            raise LeftOutError(Exclusion.TIMING, "the diagnosis is outside --from and --to")
        return diagnosed_at

    def _follow_up(self, resources: ChartResources, diagnosed_on: date) -> FollowUp:
        try:
            return follow_up_of(resources, diagnosed_on, self._now.date())
        except NotOfferedError as error:
            raise BuildStoppedError(
                f"{NEEDS_ENCOUNTERS}, and {error}. Use a table from your cancer registry."
            ) from None
        except OutageError:
            raise
        except UnavailableError as error:
            raise UnsettledError(
                f"the follow-up could not be read ({error}); {NEEDS_ENCOUNTERS}"
            ) from None

    def _baseline(
        self, moment: Moment, then: datetime, diagnosed_at: datetime, follow_up: FollowUp
    ) -> FollowedFrom:
        review, chart = self._context.review, self._as_of(then, diagnosed_at)
        slots = baseline.slots_read(chart, moment)
        chart, rows = review.applied(chart, self._identity.patient_id, slots, then)
        try:
            facts, start = baseline.baseline_in(chart, moment, then, diagnosed_at)
        except TooFewInputsError:
            if follow_up.died or follow_up.until > diagnosed_at.date():
                review.keep(rows)
            raise
        days = (follow_up.until - start.date()).days
        if days <= 0 and not follow_up.died:
            raise NotAssessedError(f"the chart shows no contact after the {moment.event}")
        if days < 0 and follow_up.is_exact:
            raise NotAssessedError(f"the death is dated before the {moment.event}")
        review.keep(rows)
        return FollowedFrom.model_validate({**vars(facts), "months": max(days, 0) / DAYS_A_MONTH})

    def _as_of(self, moment: datetime, diagnosed_at: datetime, is_audited: bool = False) -> Chart:
        chart = self._read(PastSource(self._ehr, moment, diagnosed_at), False, is_audited)
        for section, fault in chart.faults.items():
            if section in SECTIONS_THAT_TELL[Fact.TREATMENT]:
                raise UnsettledError(f"the {section} could not be read ({fault})")
        return chart

    def _read(self, source: FhirSource, diagnosis_only: bool, is_audited: bool) -> Chart:
        """A reading that is not audited repeats part of one that was, from memory."""
        context, patient = self._context, self._person.patient
        read = partial(
            read_chart,
            source,
            settings=context.fhir,
            diagnosis_only=diagnosis_only,
            patient=patient,
        )
        told = {"by": audit.account(), "patient": self._pseudonym}
        reading = audited_as_written(read, context.store, None, **told) if is_audited else read
        return require_read(reading(self._person.found_as))
