"""From a study's images to its assessment. `serve` and `analyze` both come through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from handlers.catalogue import HANDLERS
from handlers.contract.case import Case, Indication
from handlers.contract.finding import NotAssessedError
from handlers.contract.record import ClinicalRecord, RecordStatus
from handlers.contract.volume import Volume
from handlers.locating import locate
from node.assessment import NO_MODEL, Answer, Assessment, Located
from node.dicom.identity import Identity, age_years, disagreement, scanned_at
from node.dicom.reading import DicomFile, UnreadableError
from node.fhir.record import NO_PATIENT_ID
from node.pipeline.loading import ModelSet
from node.pipeline.locating import NoSeriesError, locate_best_series

RecordReader = Callable[[Identity], ClinicalRecord]

NOT_READ = ClinicalRecord(RecordStatus.NONE, "the record was not read")


@dataclass(frozen=True)
class Assessor:
    models: ModelSet
    read_record: RecordReader
    stated: tuple[Indication, ...]
    """The indication given with the study, by a called AE title or on the command line."""
    record_only_with_anatomy: bool = False
    """A node that is sent every CT has no business in the records of those with no neck."""

    def study(self, study_uid: str, files: Sequence[DicomFile]) -> Assessment:
        draft = self._draft(study_uid)
        identities = {Identity.of(file.header) for file in files}
        if field := disagreement(identities):
            return self._stopped(draft, held=f"the images disagree about the patient's {field}")
        try:
            located = locate_best_series(files, self.models.locator)
        except NoSeriesError as fault:
            return self._stopped(draft, skipped=str(fault))

        header = located.header
        assert header is not None
        identity = Identity.of(header)
        wanted = located.anatomy.whole or not self.record_only_with_anatomy
        record = self.read_record(identity) if wanted else NOT_READ
        draft = replace(draft, located=located, record=record, scanned_at=scanned_at(header))
        if record.status == RecordStatus.MISMATCH:
            return self._stopped(draft, held=record.detail)
        case = Case(
            volume=located.volume,
            anatomy=located.anatomy,
            indications=self._indications(record),
            record=record,
            scanned_at=draft.scanned_at,
            age_years=age_years(header, record.birth_date),
            sex=identity.sex or record.sex,
        )
        return self._answered(draft, case)

    def volume(self, volume: Volume) -> Assessment:
        anatomy = locate(volume, self.models.locator)
        located = Located(volume, anatomy, f"a NIfTI volume of {len(volume.origins)} slices")
        draft = replace(self._draft(None), located=located, record=NO_PATIENT_ID)
        return self._answered(draft, Case(volume, anatomy, self.stated, NO_PATIENT_ID))

    def _draft(self, study_uid: str | None) -> Assessment:
        now = datetime.now().astimezone()
        return Assessment(study_uid, now, self.models.locator_info, NOT_READ, answers=())

    def _indications(self, record: ClinicalRecord) -> tuple[Indication, ...]:
        recorded = (Indication(each.site, f"the record ({each.code})") for each in record.cancers)
        return tuple(dict.fromkeys((*self.stated, *recorded)))

    def _answered(self, draft: Assessment, case: Case) -> Assessment:
        draft = replace(draft, indications=case.indications)
        if not case.anatomy.whole:
            return self._stopped(draft, skipped=f"no anatomy: {case.anatomy.describe_missing()}")
        answers = []
        for info, handler in self.models.handlers:
            answer = Answer(info.task, handler.question, info)
            try:
                answers.append(replace(answer, finding=handler.assess(case)))
            except (NotAssessedError, UnreadableError) as reason:
                answers.append(replace(answer, not_assessed=str(reason)))
        return replace(draft, answers=(*answers, *self._without_model(NO_MODEL)))

    def _stopped(self, draft: Assessment, held: str = "", skipped: str = "") -> Assessment:
        reason = held or skipped
        answers = [
            Answer(info.task, handler.question, info, not_assessed=reason)
            for info, handler in self.models.handlers
        ]
        return replace(
            draft, answers=(*answers, *self._without_model(reason)), held=held, skipped=skipped
        )

    def _without_model(self, reason: str) -> Iterator[Answer]:
        installed = {info.task for info, _ in self.models.handlers}
        for task, kind in HANDLERS.items():
            if task not in installed:
                yield Answer(task, kind.question, None, not_assessed=reason)
