"""Takes one patient from a lead to their place in the cohort, or to the reason for none."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from pydicom import Dataset

from handlers.clinical.chart import Chart, ChartStatus
from handlers.kinds.classifier.handler import record_row
from models.locator.locator import Locator
from node.analysis.chart_reader import audited
from node.cohort import images
from node.cohort.eligibility import Rules
from node.cohort.outcomes import CohortMember, EnrolmentStep, LeftOutError, UnsettledError
from node.cohort.pacs import CohortPacs
from node.cohort.patient_search import Lead, Person, person_of
from node.cohort.pseudonyms import pseudonym_of, scrubbed
from node.config.fhir import FhirSection
from node.dicom.peer import TooLargeError
from node.dicom.retrieval import Retrieve
from node.fhir.chart import read_chart
from node.fhir.matching import MatchedPatient, NoMatchError, match
from node.fhir.source import FhirSource, OutageError
from node.imaging.identity import Identity, scanned_at
from node.imaging.reading import text
from node.storage import audit
from node.storage.store import Store

OUTSIDE = "the CT is outside --from and --to"


@dataclass(frozen=True)
class Fetching:
    retrieve: Retrieve
    locator: Locator
    before_study: Callable[[], None]


@dataclass(frozen=True)
class Hospital:
    store: Store
    fhir: FhirSection
    archive: CohortPacs
    fetching: Fetching | None
    """None in a dry run."""


@dataclass(frozen=True)
class Enrolled:
    member: CohortMember
    images: list[bytes] = field(default_factory=list)


class Enrolment:
    def __init__(self, hospital: Hospital, rules: Rules, source: FhirSource, lead: Lead) -> None:
        self._hospital, self._rules, self._source = hospital, rules, source
        self._person: Person = person_of(lead, source, hospital.fhir)
        first = self._person.identities[0]
        qualified = f"{first.issuer}/{first.patient_id}" if first.issuer else first.patient_id
        self._pseudonym = pseudonym_of(qualified, hospital.store.key)
        self._told = {"by": audit.account(), "patient": self._pseudonym}

    def settle(self, members: Collection[str]) -> Enrolled:
        """The choice of scan ignores the cohort's dates, so that a patient is in one period."""
        if self._pseudonym in members:
            raise LeftOutError(EnrolmentStep.IDENTITY, "the same patient is in under another ID")
        if not (studies := list(self._studies())):
            raise LeftOutError(EnrolmentStep.ARCHIVE, "the archive has no CT of the patient")
        if not any(map(self._may_be_within, studies)):  # so their record need not be read
            raise LeftOutError(EnrolmentStep.ARCHIVE, OUTSIDE)
        chart = self._record(self._person.found_as, None, self._person.patient)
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
                if not any(each.step == EnrolmentStep.IMAGES for each in faults):
                    raise LeftOutError(EnrolmentStep.ARCHIVE, OUTSIDE)
                break
            study, member = eligible.pop()
            if (latest - member.scanned_on).days > self._rules.window_days:
                break
            try:
                enrolled = self._tried(study, member, chart)
            except LeftOutError as fault:
                if fault.step == EnrolmentStep.IDENTITY:
                    raise
                faults.append(fault)
                continue
            if not covers(enrolled.member.scanned_on):
                raise LeftOutError(EnrolmentStep.ARCHIVE, OUTSIDE)
            return enrolled
        raise max(faults, key=lambda fault: fault.step)  # of the study that came furthest

    def _studies(self) -> Iterator[Dataset]:
        archive, person = self._hospital.archive, self._person
        self._audit("archive searched", archive=archive.name)
        for patient_id in dict.fromkeys(each.patient_id for each in person.identities):
            for study in archive.studies_of(patient_id):
                if self._is_theirs(Identity.of(study)):
                    yield study

    def _is_theirs(self, identity: Identity) -> bool:
        """Another hospital's patient may have the same number."""
        try:
            found = match(self._source, identity, self._hospital.fhir)
        except NoMatchError as outcome:
            if outcome.status == ChartStatus.MISMATCH:
                raise LeftOutError(EnrolmentStep.IDENTITY, outcome.detail) from None
            return False
        return found.ids[-1] == self._person.patient.ids[-1]

    def _may_be_within(self, study: Dataset) -> bool:
        moment = scanned_at(study)
        return moment is None or self._rules.terms.covers(moment.date())

    def _record(
        self, identity: Identity, study_uid: str | None, patient: MatchedPatient | None = None
    ) -> Chart:
        read = partial(read_chart, self._source, settings=self._hospital.fhir, patient=patient)
        chart = audited(read, self._hospital.store, study_uid, **self._told)(identity)
        if chart.is_in_outage:
            raise OutageError(chart.detail or "the server went down part-way")
        if chart.status != ChartStatus.MATCHED:
            raise UnsettledError(chart.detail)
        return chart

    def _member(self, chart: Chart, header: Dataset) -> CohortMember:
        # A table has this hospital's IDs: another issuer's number may be somebody else's here.
        ids = [each.patient_id for each in self._person.identities if not each.issuer]
        return self._rules.member(chart, header, self._pseudonym, ids)

    def _tried(self, study: Dataset, member: CohortMember, chart: Chart) -> Enrolled:
        archive, fetching = self._hospital.archive, self._hospital.fetching
        study_uid, task = text(study, "StudyInstanceUID"), self._rules.task
        if not (series := archive.series_of(study_uid)):
            raise LeftOutError(EnrolmentStep.IMAGES, images.NO_SERIES)
        if fetching is None:
            return Enrolled(self._with_notes(member, chart, study))
        fetching.before_study()
        self._audit("study retrieved", study=study_uid, archive=archive.name, series=[*series])
        try:
            files = archive.fetch(fetching.retrieve, study_uid, series)
        except TooLargeError:
            raise LeftOutError(EnrolmentStep.IMAGES, images.TOO_LARGE) from None
        exam = images.exam_in(files, text(study, "PatientID"), fetching.locator, member.site)
        assert exam.header is not None

        # All is judged again by the images themselves, as serving would judge it.
        if not self._is_theirs(identity := Identity.of(exam.header)):
            raise LeftOutError(
                EnrolmentStep.IMAGES, "the images' patient ID is from another issuer"
            )
        chart = self._record(identity, study_uid)
        member, case = (
            self._member(chart, exam.header),
            self._rules.case(chart, exam.header, exam.scan),
        )
        key = self._hospital.store.key
        kept = images.series_for(task, case, exam, files, self._pseudonym, key)
        return Enrolled(self._with_notes(member, chart, exam.header), kept)

    def _with_notes(self, member: CohortMember, chart: Chart, header: Dataset) -> CohortMember:
        if self._rules.task.reads_notes:
            notes = [note.text for note in chart.as_of(scanned_at(header)).notes]
            masked = record_row(notes, None, None, None).notes
            member.notes = scrubbed(masked, self._person.patient, header)
        return member

    def _audit(self, event: str, **details: object) -> None:
        audit.record_alone(self._hospital.store, event, **self._told, **details)
