"""Decides whether one patient joins a cohort, and with which CT."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset

from handlers.clinical.chart import Chart, ChartStatus
from handlers.contract.identifiers import pseudonym_of
from handlers.kinds.classifier.handler import record_row
from models.locator.locator import Locator
from node.analysis.chart_reader import audited_as_written
from node.cohort import images
from node.cohort.eligibility import Rules
from node.cohort.outcomes import (
    BuildStoppedError,
    CohortMember,
    Enrolled,
    EnrolmentOutcome,
    Exclusion,
    LeftOutError,
    UnsettledError,
)
from node.cohort.pacs import CohortPacs
from node.cohort.patient_search import PatientCandidate, person_of, qualified
from node.cohort.pseudonyms import scrubbed
from node.cohort.review import Review
from node.config.fhir import FhirSection
from node.dicom.peer import OversizedStudyError, SendError, TransferError
from node.dicom.retrieval import Retrieve
from node.fhir.chart import read_chart
from node.fhir.matching import MatchedPatient, NoMatchError, match
from node.fhir.source import FhirSource, OutageError, Remembering, UnavailableError
from node.imaging.identity import Identity, scanned_at
from node.imaging.reading import text
from node.storage import audit
from node.storage.store import Store

ALREADY_IN = "the patient is in the cohort under another ID"
OUTSIDE = "the CT is outside --from and --to"


@dataclass(frozen=True)
class Fetching:
    """What a build needs to fetch and read images."""

    retrieve: Retrieve
    locator: Locator
    before_study: Callable[[], None]


@dataclass(frozen=True)
class BuildContext:
    """What all the patients of one build share. `fetching` is None in a dry run."""

    store: Store
    rules: Rules
    fhir: FhirSection
    ehr: FhirSource
    pacs: CohortPacs
    fetching: Fetching | None
    review: Review


def enrol(context: BuildContext, candidate: PatientCandidate, members: Collection[str]) -> Enrolled:
    """`members` are the pseudonyms that are already in the cohort."""

    def with_a_scan() -> Enrolled:
        with pacs_failures(context.pacs):
            member, files = _Enrolment(context, candidate).choose_scan(members)
        return Enrolled(EnrolmentOutcome(member=member), files)

    return enrolment_of(with_a_scan)


def enrolment_of(decide: Callable[[], Enrolled]) -> Enrolled:
    """Tells a reason to leave the patient out from a failure of the EHR."""
    try:
        return decide()
    except LeftOutError as reason:
        return Enrolled(EnrolmentOutcome(step=reason.step, reason=str(reason)))
    except OutageError as error:
        raise BuildStoppedError(f"The FHIR server cannot be reached: {error}.") from None
    except UnavailableError as error:
        raise UnsettledError(f"the chart could not be read ({error})") from None


def require_read(chart: Chart) -> Chart:
    if chart.is_in_outage:
        raise OutageError(chart.detail or "the server went down part-way")
    if chart.status != ChartStatus.MATCHED:
        raise UnsettledError(chart.detail)
    return chart


@contextmanager
def pacs_failures(pacs: CohortPacs) -> Iterator[None]:
    """Tells a failure for one patient from one that stops the build."""
    try:
        yield
    except TransferError as error:
        raise UnsettledError(f"the PACS did not send the study ({error})") from None
    except SendError as error:
        raise BuildStoppedError(f"The PACS {pacs.name} failed: {error}.") from None


class _Enrolment:
    def __init__(self, context: BuildContext, candidate: PatientCandidate) -> None:
        self._context, self._rules, self._ehr = context, context.rules, Remembering(context.ehr)
        self._person = person_of(candidate, self._ehr, context.fhir)
        self._pseudonym = pseudonym_of(qualified(self._person.identities[0]), context.store.key)
        self._audit_details = {"by": audit.account(), "patient": self._pseudonym}

    def choose_scan(self, members: Collection[str]) -> tuple[CohortMember, list[bytes]]:
        """Takes the last usable CT before treatment, and only then applies --from and --to.

        Cohorts of two periods therefore never share a patient.
        """
        if self._pseudonym in members:
            raise LeftOutError(Exclusion.IDENTITY, ALREADY_IN)
        if not (studies := list(self._studies())):
            raise LeftOutError(Exclusion.PACS, "the PACS has no CT of the patient")
        if not any(map(self._may_be_within, studies)):  # so the chart need not be read
            raise LeftOutError(Exclusion.PACS, OUTSIDE)
        chart = self._chart(self._person.found_as, None, self._person.patient)
        eligible, faults = [], []
        for study in studies:
            try:
                eligible.append((study, self._member(chart, study)))
            except LeftOutError as fault:
                faults.append(fault)
        eligible.sort(key=lambda e: (scanned_at(e[0]), text(e[0], "StudyInstanceUID")))
        covers, latest = self._rules.terms.covers, eligible[-1][1].scanned_on if eligible else None
        while latest and eligible:
            if not any(covers(member.scanned_on) for _, member in eligible):
                if not any(each.step == Exclusion.IMAGES for each in faults):
                    raise LeftOutError(Exclusion.PACS, OUTSIDE)
                break
            study, member = eligible.pop()
            if (latest - member.scanned_on).days > self._rules.window_days:
                break
            try:
                member, files = self._fetch(study, member, chart)
            except LeftOutError as fault:
                if fault.step == Exclusion.IDENTITY:
                    raise
                faults.append(fault)
                continue
            if not covers(member.scanned_on):
                raise LeftOutError(Exclusion.PACS, OUTSIDE)
            return member, files
        raise max(faults, key=lambda fault: fault.step)  # of the study that passed the most checks

    def _studies(self) -> Iterator[Dataset]:
        pacs = self._context.pacs
        self._audit("archive searched", archive=pacs.name)
        for patient_id in dict.fromkeys(each.patient_id for each in self._person.identities):
            for study in pacs.studies_of(patient_id):
                if self._is_this_patient(Identity.of(study)):
                    yield study

    def _is_this_patient(self, identity: Identity) -> bool:
        """Asks the EHR, because another hospital's patient may have the same ID."""
        try:
            found = match(self._ehr, identity, self._context.fhir)
        except NoMatchError as outcome:
            if outcome.status == ChartStatus.MISMATCH:
                raise LeftOutError(Exclusion.IDENTITY, outcome.detail) from None
            return False
        return found.ids[-1] == self._person.patient.ids[-1]

    def _may_be_within(self, study: Dataset) -> bool:
        moment = scanned_at(study)
        return moment is None or self._rules.terms.covers(moment.date())

    def _chart(
        self, identity: Identity, study_uid: str | None, patient: MatchedPatient | None = None
    ) -> Chart:
        read = partial(read_chart, self._ehr, settings=self._context.fhir, patient=patient)
        reading = audited_as_written(read, self._context.store, study_uid, **self._audit_details)
        return require_read(reading(identity))

    def _member(self, chart: Chart, header: Dataset) -> CohortMember:
        # A table of labels has this hospital's IDs. Another issuer's ID may be somebody else here.
        ids = [each.patient_id for each in self._person.identities if not each.issuer]
        review, shown = self._context.review, self._person.identities[0].patient_id
        chart, rows = review.applied(chart, shown, self._rules.label_slots)
        try:
            member = self._rules.member(chart, header, self._pseudonym, ids)
        except LeftOutError as fault:
            if fault.step == Exclusion.LABEL and self._may_be_within(header):
                review.keep(rows)
            raise
        if self._may_be_within(header):
            review.keep(rows)
        return member

    def _fetch(
        self, study: Dataset, member: CohortMember, chart: Chart
    ) -> tuple[CohortMember, list[bytes]]:
        pacs, fetching, key = self._context.pacs, self._context.fetching, self._context.store.key
        study_uid = text(study, "StudyInstanceUID")
        if not (series := pacs.volumes_among(study_uid, pacs.listed_series(study_uid))):
            raise LeftOutError(Exclusion.IMAGES, images.NO_SERIES)
        if fetching is None:
            return self._with_notes(member, chart, study), []
        fetching.before_study()
        self._audit("study retrieved", study=study_uid, archive=pacs.name, series=[*series])
        try:
            files = pacs.fetch(fetching.retrieve, study_uid, series)
        except OversizedStudyError:
            raise LeftOutError(Exclusion.IMAGES, images.TOO_LARGE) from None
        exam = images.exam_in(files, text(study, "PatientID"), fetching.locator, member.site)
        assert exam.header is not None

        # Every check is repeated on the images' own headers, as the running node would make it.
        if not self._is_this_patient(identity := Identity.of(exam.header)):
            raise LeftOutError(Exclusion.IMAGES, "the images' patient ID is from another issuer")
        chart = self._chart(identity, study_uid)
        member = self._member(chart, exam.header)
        case = self._rules.case(chart, exam.header, exam.scan)
        kept = images.series_for(self._rules.task, case, files, self._pseudonym, key)
        return self._with_notes(member, chart, exam.header), kept

    def _with_notes(self, member: CohortMember, chart: Chart, header: Dataset) -> CohortMember:
        if self._rules.task.reads_notes:
            notes = [note.text for note in chart.as_of(scanned_at(header)).notes]
            masked = record_row(notes, None, None, None).notes
            member.notes = scrubbed(masked, self._person.patient, header)
        return member

    def _audit(self, event: str, **details: object) -> None:
        audit.record_alone(self._context.store, event, **self._audit_details, **details)
