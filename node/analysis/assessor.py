"""Makes a `StudyResult` from a study's images. `serve` and `analyze` both come through here."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from datetime import datetime
from functools import cache, partial

from pydicom import Dataset

from handlers.catalogue import TASKS
from handlers.clinical.chart import Chart, ChartStatus
from handlers.clinical.sites import Site
from handlers.contract.brief import EarlierImaging
from handlers.contract.case import NOT_READ, Case, Indication
from handlers.contract.classification import Classification
from handlers.contract.criteria import NOT_NASAL, indicated_site
from handlers.contract.finding import Finding
from handlers.contract.outlines import RefusedOutlinesError
from handlers.contract.prognosis import TooFewInputsError
from handlers.contract.task import Handler
from handlers.errors import NotAssessedError, OutOfScopeError
from handlers.geometry.images import Endoscopy, Modality, Scan
from handlers.geometry.volume import Volume
from node.analysis.exams import Locate, NoSeriesError, StudyImages, exam_in_volume
from node.analysis.isolation import ModelFailedError, isolated
from node.analysis.loading import ModelSet
from node.analysis.locating import Exams, Isolate, exams_by, locate_with, needed_locators
from node.analysis.result import NO_MODEL, Answer, Exam, Located, StudyResult, SurvivalResult
from node.analysis.study_contours import read_contours
from node.base.pauses import with_pauses
from node.base.stopwatch import stage
from node.config.contours import ContoursSection
from node.fhir.chart import NO_PATIENT_ID
from node.imaging.contours.choice import choose_files, contour_files, file_name
from node.imaging.identity import Identity, age_years, disagreement, scanned_at
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile
from node.imaging.rejections import sift
from node.registry.model_info import ModelInfo, ModelState
from node.storage.reasons import Code, Reason

LOCATOR_FAILED = "its locator failed"


@dataclass(frozen=True)
class Assessor:
    """Chooses the images, reads the chart and runs each model."""

    models: ModelSet
    read_chart: Callable[[Identity], Chart]
    stated: tuple[Indication, ...]
    """The indication given with the study, by a called AE title or on the command line."""
    stated_nasal: bool = False
    chart_only_if_needed: bool = False
    """A node is sent many studies that it skips, and must not read those patients' charts."""
    isolate: Isolate = isolated
    follow: Callable[[ModelInfo], Callable[[float], None]] = lambda model: lambda share: None
    """Gives the function that a model reports its progress to."""
    roi_names: ContoursSection = field(default_factory=ContoursSection)
    measures_any_ct: bool = False
    """Contours are measured even on a CT with no neck, which a node skips."""
    find_earlier_imaging: Callable[[Dataset], EarlierImaging] = lambda header: EarlierImaging()
    """Asks the PACS what else it has of the patient in this header."""

    def study(
        self, study_uid: str, files: Sequence[DicomFile], doubt: Reason | None = None
    ) -> StudyResult:
        """`doubt` is a reason, known from elsewhere, not to trust whose study it is."""
        draft = self._draft(study_uid)
        if not (files := sift(files).usable):
            detail = "the PACS has rejected its images"
            return self._stopped(draft, skipped=Reason(Code.IMAGES_REJECTED, detail=detail))
        identities = {Identity.of(file.header) for file in with_pauses(files)}
        if differing := disagreement(identities):
            detail = f"the images disagree about the patient's {differing}"
            doubt = Reason(Code.IMAGES_DISAGREE, field=differing, detail=detail)
        if doubt:
            return self._stopped(draft, held=doubt)

        @cache
        def images_by(locator: ModelInfo) -> StudyImages:
            return StudyImages(files, self._locate(locator), self.stated_nasal)

        measuring = self._reading_contours() if contour_files(files) else []
        try:
            exams = self._exams(lambda locator: images_by(locator).exam_for(None), measuring)
        except NoSeriesError as fault:
            return self._stopped(draft, skipped=Reason(Code.NO_USABLE_SERIES, detail=fault))

        draft = self._with_exams(draft, exams)
        exam, identity = draft.examined, _completed(Identity.of(draft.header), identities)
        is_needed = not (self.chart_only_if_needed and self._why_skipped(exam))
        with stage("record"):
            chart = self.read_chart(identity) if is_needed else NOT_READ
        # The chart may be all that names the site, so the series is settled only now.
        if exam.scan and (site := _only_site(Case(exam.images, self._indications(chart)))):
            exams = exams_by(lambda locator: images_by(locator).exam_for(site), exams)
        draft = self._with_exams(draft, exams)
        draft = replace(draft, chart=chart, scanned_at=scanned_at(draft.header))
        if chart.status == ChartStatus.MISMATCH:
            return self._stopped(draft, held=Reason(Code.CHART_CONTRADICTS, detail=chart.detail))
        cases = {locator: self._case(draft, each, identity) for locator, each in exams.items()}
        measured: list[Answer] = []
        for info, handler in measuring if exam.scan else ():
            if (locator := self.models.locator_of(info)) not in exams:
                measured.append(_without_locator(info, handler))
            elif self.measures_any_ct or not self._why_skipped(exams[locator]):
                images = images_by(locator)
                measured += self._contour_answers(info, handler, cases[locator], files, images)
        return self._answered(draft, exams, cases, tuple(measured))

    def volume(self, volume: Volume) -> StudyResult:
        """For a CT from a NIfTI file."""
        return self._unidentified(self._exams(lambda e: exam_in_volume(volume, self._locate(e))))

    def unidentified(self, exam: Exam) -> StudyResult:
        """For other images that did not come from DICOM."""
        return self._unidentified({self.models.locator_info: exam})

    def _unidentified(self, exams: Exams) -> StudyResult:
        draft = self._with_exams(replace(self._draft(None), chart=NO_PATIENT_ID), exams)
        cases = {each: Case(exams[each].images, self.stated, NO_PATIENT_ID) for each in exams}
        return self._answered(draft, exams, cases)

    def collage(self, exam: Exam) -> StudyResult:
        """Only the questions that can read a collage are asked."""
        asked = [each for each in self.models.handlers if TASKS[each[0].task].reads_collages]
        assessment = replace(self, models=replace(self.models, handlers=asked)).unidentified(exam)
        answers = tuple(each for each in assessment.answers if TASKS[each.handler].reads_collages)
        return replace(assessment, answers=answers)

    def unreadable(self, exam: Exam, reason: str) -> StudyResult:
        draft = replace(self._draft(None), exam=exam)
        return self._stopped(draft, skipped=Reason(Code.UNREADABLE, detail=reason))

    def _draft(self, study_uid: str | None) -> StudyResult:
        now = datetime.now().astimezone()
        return StudyResult(study_uid, now, self.models.locator_info, NOT_READ, answers=())

    def _locate(self, locator: ModelInfo) -> Locate:
        return locate_with(self.models, locator, self.isolate)

    def _exams(
        self,
        exam_by: Callable[[ModelInfo], Exam],
        measuring: Sequence[tuple[ModelInfo, Handler]] = (),
    ) -> Exams:
        users = [info for info, _ in (*self._reading_images(Modality.CT), *measuring)]
        # A shadow brief makes do with any locator, so that it slows no approved model.
        users += [info for info, _ in self.models.briefs if info.state == ModelState.APPROVED]
        exams = exams_by(exam_by, needed_locators(self.models, users), spare=self.models.locators)
        first = next(iter(exams.values()))
        return exams if first.scan else {self.models.locator_info: first}

    def _with_exams(self, draft: StudyResult, exams: Exams) -> StudyResult:
        """A study is skipped only if no locator finds any anatomy in it."""
        locator = min(exams, key=lambda each: bool(self._why_skipped(exams[each])))
        return replace(draft, locator=locator, exam=exams[locator])

    def _case(self, draft: StudyResult, exam: Exam, identity: Identity) -> Case:
        header, chart = replace(draft, exam=exam).header, draft.chart
        return Case(
            images=exam.images,
            indications=self._indications(chart),
            chart=chart,
            scanned_at=scanned_at(header),
            age_years=age_years(header, chart.birth_date),
            sex=identity.sex or chart.sex,
            assessed_at=draft.assessed_at,
        )

    def _indications(self, chart: Chart) -> tuple[Indication, ...]:
        recorded = (Indication(each.site, f"the chart ({each.code})") for each in chart.cancers)
        return tuple(dict.fromkeys((*self.stated, *recorded)))

    def _why_skipped(self, exam: Exam) -> Reason | None:
        if isinstance(exam.images, Scan):
            if exam.images.anatomy.whole:
                return None
            missing = exam.images.anatomy.describe_missing()
            return Reason(Code.NO_ANATOMY, missing=missing, detail=f"no anatomy: {missing}")
        if isinstance(exam.images, Endoscopy) and exam.images.is_nasal is False:
            return Reason(Code.NOT_NASAL, detail=NOT_NASAL)
        has_model = self.models.reading(exam.modality)
        return None if has_model else Reason(Code.NO_MODEL, detail=NO_MODEL)

    def _answered(
        self,
        draft: StudyResult,
        exams: Exams,
        cases: Mapping[ModelInfo, Case],
        measured: tuple[Answer, ...] = (),
    ) -> StudyResult:
        """`cases` has one for each of the `exams`. `measured` has the answers about contours."""
        case, exam = cases[draft.locator], draft.examined
        draft = replace(draft, indications=case.indications, located=self._located(exams, cases))
        answers: list[Answer] = []
        for info, handler in with_pauses(self._reading_images(exam.modality)):
            locator = self.models.locator_of(info) if exam.scan else draft.locator
            if locator not in exams:
                answers.append(_without_locator(info, handler))
            elif reason := self._why_skipped(exams[locator]):
                answers.append(_not_assessed(info, handler, reason.detail))
            else:
                own = replace(cases[locator], earlier_findings=tuple(_findings_for(info, answers)))
                answers += self._answers(info, handler, own)
        if reason := self._why_skipped(exam):
            answers += self._without_model(exam.modality, reason.detail)
            skipped = None if any(each.finding for each in measured) else reason
            return replace(draft, skipped=skipped).with_answers((*measured, *answers))
        # Contours are drawn after the scan, so they are not among any model's earlier findings.
        # Nor is the brief, which has what was learnt after the scan.
        answers = [*measured, *answers, *self._briefs(draft, exams, cases)]
        answers.sort(key=lambda answer: answer.finding is None)
        answers += self._without_model(exam.modality, NO_MODEL)
        survival_results = tuple(self._survival_results(case)) if exam.scan else ()
        return replace(draft, survival_results=survival_results).with_answers(answers)

    def _briefs(
        self, draft: StudyResult, exams: Exams, cases: Mapping[ModelInfo, Case]
    ) -> Iterator[Answer]:
        """Every node has a shadow brief, so that is silent unless it has something to say."""
        for info, handler in self.models.briefs if draft.examined.scan else ():
            locator, is_approved = self.models.locator_of(info), info.state == ModelState.APPROVED
            if locator not in exams and not is_approved:
                locator = draft.locator
            if locator not in exams:
                answer = _without_locator(info, handler)
            elif reason := self._why_skipped(exams[locator]):
                answer = _not_assessed(info, handler, reason.detail)
            else:
                case = cases[locator]
                if (header := exams[locator].header) is not None:
                    find = partial(self.find_earlier_imaging, header)
                    case = replace(case, find_earlier_imaging=find)
                (answer,) = self._answers(info, handler, case)
            if is_approved or answer.finding or answer.has_failed:
                yield answer

    def _located(self, exams: Exams, cases: Mapping[ModelInfo, Case]) -> dict[ModelInfo, Located]:
        if len(exams) == 1:
            return {}
        users = (*self.models.handlers, *self.models.briefs)
        locators = {info: self.models.locator_of(info) for info, _ in users}
        return {
            info: Located(locator, exams[locator], cases[locator].scanned_at)
            for info, locator in locators.items()
            if locator in exams
        }

    def _reading_images(self, modality: Modality) -> list[tuple[ModelInfo, Handler]]:
        return [e for e in self.models.reading(modality) if not TASKS[e[0].task].reads_contours]

    def _reading_contours(self) -> list[tuple[ModelInfo, Handler]]:
        return [each for each in self.models.handlers if TASKS[each[0].task].reads_contours]

    def _contour_answers(
        self,
        info: ModelInfo,
        handler: Handler,
        case: Case,
        files: Sequence[DicomFile],
        images: StudyImages,
    ) -> Iterator[Answer]:
        """At most one for each RTSTRUCT or SEG, so that a damaged one costs no other."""
        try:
            with stage(info.task), self.isolate(info):
                chosen = choose_files(files, self.roi_names)
        except ModelFailedError as fault:
            yield replace(_not_assessed(info, handler, str(fault)), has_failed=True)
            return
        for each in chosen:
            read = partial(read_contours, each, images.series)
            for answer in self._answers(info, handler, replace(case, read_contours=read)):
                why = f"{file_name(each.header)}: {answer.not_assessed}"
                yield answer if answer.finding else replace(answer, not_assessed=why)

    def _answers(self, info: ModelInfo, handler: Handler, case: Case) -> list[Answer]:
        """One for each of the model's findings, or one that says why it gave none."""
        answer = Answer(info.task, handler.target.question, info, target=handler.target.name)
        try:
            with stage(info.task), self.isolate(info):
                given = handler.assess(replace(case, on_progress=self.follow(info)))
                findings = [given] if isinstance(given, Finding) else given
                if not findings and not TASKS[info.task].reads_contours:
                    raise NotAssessedError("the model gave no finding")
                _require_numbers(n for each in findings for n in each.value.numbers)
        except ModelFailedError as fault:
            return [replace(answer, not_assessed=str(fault), has_failed=True)]
        except RefusedOutlinesError as fault:
            return [
                replace(
                    answer, not_assessed=str(fault), has_abstained=True, refused=fault.unmeasured
                )
            ]
        except (NotAssessedError, UnreadableError) as fault:
            has_abstained = not isinstance(fault, OutOfScopeError)
            return [replace(answer, not_assessed=str(fault), has_abstained=has_abstained)]
        return [
            replace(answer, question=each.question, finding=_with_local_test(each, info))
            for each in findings
        ]

    def _survival_results(self, case: Case) -> Iterator[SurvivalResult]:
        for info, handler in self.models.survival:
            try:
                with self.isolate(info):
                    prognosis = handler.assess(case, info.local_test, info.is_calibrated)
                    chances = (n for chance in prognosis.survival.values() for n in astuple(chance))
                    _require_numbers((*chances, *prognosis.probabilities.values()))
                yield SurvivalResult(info, prognosis)
            except ModelFailedError as fault:
                yield SurvivalResult(info, not_assessed=str(fault), has_failed=True)
            except NotAssessedError as fault:
                lacks_inputs = isinstance(fault, TooFewInputsError)
                yield SurvivalResult(info, None, str(fault), fault.entry, lacks_inputs=lacks_inputs)

    def _stopped(
        self, draft: StudyResult, held: Reason | None = None, skipped: Reason | None = None
    ) -> StudyResult:
        draft = replace(draft, held=held, skipped=skipped)
        reason, modality = draft.why_stopped, draft.exam.modality if draft.exam else Modality.CT
        answers = [_not_assessed(*each, reason) for each in self._reading_images(modality)]
        answers += self._without_model(modality, reason)
        return replace(draft, answers=tuple(answers))

    def _without_model(self, modality: Modality, reason: str) -> Iterator[Answer]:
        installed = {info.task for info, _ in self.models.handlers}
        for task in TASKS.values():
            is_lacking = task.is_reported_without_model and task.name not in installed
            if task.modality == modality and is_lacking:
                yield Answer(task.name, task.question, None, not_assessed=reason)


def _not_assessed(info: ModelInfo, handler: Handler, reason: str) -> Answer:
    return Answer(info.task, handler.target.question, info, not_assessed=reason)


def _without_locator(info: ModelInfo, handler: Handler) -> Answer:
    return replace(_not_assessed(info, handler, LOCATOR_FAILED), has_failed=True)


def _completed(identity: Identity, others: Iterable[Identity]) -> Identity:
    """Adds what only other images state, as the chart may lead to the choice of their series."""
    for other in others:
        identity = replace(
            identity,
            issuer=identity.issuer or other.issuer,
            name=identity.name or other.name,
            birth_date=identity.birth_date or other.birth_date,
            sex=identity.sex or other.sex,
        )
    return identity


def _findings_for(model: ModelInfo, answers: Iterable[Answer]) -> Iterator[Finding]:
    """An approved model's answer must not depend on a model that nobody has approved."""
    for each in answers:
        is_approved = each.model and each.model.state == ModelState.APPROVED
        if each.finding and (is_approved or model.state != ModelState.APPROVED):
            yield each.finding


def _only_site(case: Case) -> Site | None:
    try:
        return indicated_site(case, list(Site))
    except OutOfScopeError:
        return None


def _with_local_test(answer: Finding, model: ModelInfo) -> Finding:
    if not model.local_test:
        return answer
    lead = "From training: " if isinstance(answer.value, Classification) else ""
    return replace(answer, performance=f"{model.local_test} {lead}{answer.performance}")


def _require_numbers(probabilities: Iterable[float]) -> None:
    if not all(map(math.isfinite, probabilities)):
        raise ModelFailedError("the model gave no valid probability")
