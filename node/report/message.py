"""What an HL7 or FHIR destination is told, and the file in which the outbox keeps it.

The file is DICOM, although it is never sent as such. So the patient, the source images and the
models are found in the same way for every result set, when one is rechecked, withdrawn or expired.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from importlib.metadata import version
from typing import Self

from pydantic import BaseModel
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, RawDataStorage

from handlers.contract.prognosis import QUESTION, Prognosis
from node.analysis.result import StudyResult
from node.config.report import ReportSection
from node.registry.model_info import ModelInfo, least_trusted
from node.report import brief_wording, wording
from node.report.evidence import further_evidence
from node.report.fields import FieldGroup, ResultField, field
from node.report.header import (
    InstanceUids,
    dataset_of,
    file_under,
    file_with_study,
    instances_in,
    new_uid,
)
from node.report.paragraph import disagreement_in, paragraph_of, sentence, stamp_of
from node.report.renderers import renderer_for
from node.report.results_json import study_entry
from node.report.sample_results import DISPOSAL, STAMP, sample_study
from node.report.study_entry import BriefEntry, FindingEntry
from node.report.survival_report import OF_GROUPS

FINDINGS_TITLE, SURVIVAL_TITLE = "Hyoid results", "Hyoid survival estimate"
WITHDRAWN = "WITHDRAWN: do not use Hyoid's earlier results for this study"


class ResultMessage(BaseModel):
    """A study's findings, or its survival estimates, as text and numbers."""

    is_survival: bool = False
    made_at: datetime
    software: str
    status: str
    """How far it may be trusted."""
    paragraph: str
    disagreement: str = ""
    """How a finding differs from the documented stage."""
    groups: list[FieldGroup]
    withdraws: str = ""
    """In a withdrawal, the UID of the message that is withdrawn."""

    @property
    def code(self) -> str:
        return "HYOID_SURVIVAL" if self.is_survival else "HYOID_RESULTS"

    @property
    def title(self) -> str:
        return SURVIVAL_TITLE if self.is_survival else FINDINGS_TITLE

    @classmethod
    def in_file(cls, file: Dataset) -> Self:
        return cls.model_validate_json(file.EncapsulatedDocument.rstrip(b"\0"))

    def emptied(self) -> Self:
        """Only the fields' names, which is all that a later withdrawal needs."""
        groups = [
            FieldGroup(fields=[field(each.code, each.name, "") for each in group.fields])
            for group in self.groups
        ]
        return self.model_copy(update={"paragraph": "", "disagreement": "", "groups": groups})


def findings_message(result: StudyResult, settings: ReportSection) -> Dataset:
    entry = study_entry(result)
    told = entry.findings, entry.brief_details, entry.not_assessed
    groups = []
    for (_, finding), each in zip(result.findings, entry.findings, strict=True):
        groups += _finding_groups(finding.question.code, each)
    for answer in result.answers:
        if answer.model and answer.finding is None:
            question, why = answer.question, f"not assessed: {answer.not_assessed}"
            model = _model_field(question.code, answer.model)
            groups.append(FieldGroup.of(field(question.code, question.wording, why), model))
    if entry.brief_details:
        groups.append(_brief_group(entry.brief_details))
    message = _message(stamp_of(*told), paragraph_of(settings, *told), groups)
    message.disagreement = disagreement_in(entry.findings)
    return _filed(message, result, result.models, further_evidence(result))


def survival_message(result: StudyResult) -> Dataset:
    models = [model for model, _ in result.prognoses]
    status = wording.STAMPS[least_trusted(models)]
    told = (sentence("prediction of overall survival", e.answer) for _, e in result.prognoses)
    paragraph = " ".join([*told, OF_GROUPS, f"{status.rstrip('.')}."])
    message = _message(status, paragraph, [_survival_group(*each) for each in result.prognoses])
    message.is_survival = True
    return _filed(message, result, models, ())


def withdrawal_message(sent: Dataset, cause: str) -> Dataset:
    """It stays under the patient and accession number that `sent` was filed under."""
    earlier = ResultMessage.in_file(sent).emptied()
    advice = "If a report or a decision relied on them, review it."
    message = _message(WITHDRAWN, f"{WITHDRAWN}. {cause} {advice}", earlier.groups)
    message.is_survival, message.withdraws = earlier.is_survival, str(sent.SOPInstanceUID)
    file_under(file := _file_of(message), sent, "withdrawal", message.made_at)
    return file


def sample_message() -> Dataset:
    """A message with no result in it, for the test patient."""
    number = field("TEST_NUMBER", "Test number", 100.0, "%")
    groups = [FieldGroup.of(field("TEST", "Test characters", "≥ (at least), é (e acute)"), number)]
    message = _message(STAMP, f"{STAMP}.\n{DISPOSAL}", groups)
    file_under(file := _file_of(message), sample_study(message.made_at), "test", message.made_at)
    return file


def keep_only_names(stub: Dataset, file: Dataset) -> None:
    """Adds to an expired file's stub what is kept of its message, if it has one."""
    if "EncapsulatedDocument" in file:
        stub.EncapsulatedDocument = ResultMessage.in_file(file).emptied().model_dump_json().encode()


def _message(status: str, paragraph: str, groups: list[FieldGroup]) -> ResultMessage:
    now, software = datetime.now().astimezone(), version("hyoid")
    return ResultMessage(
        made_at=now, software=software, status=status, paragraph=paragraph, groups=groups
    )


def _finding_groups(code: str, finding: FindingEntry) -> list[FieldGroup]:
    renderer = renderer_for(finding.kind)
    answer = field(code, finding.question, renderer.headline(finding))
    answer.is_flagged = finding.disagrees
    own = FieldGroup.of(
        answer,
        *renderer.fields(code, finding),
        field(f"{code}_CHART", "Compared with the chart", renderer.comparison(finding)),
        field(f"{code}_NOTES", "Remarks", " ".join([*finding.assumptions, *finding.remarks])),
        field(f"{code}_PERF", "Performance", finding.performance),
        field(f"{code}_MODEL", "Model", f"{finding.model} {finding.version}"),
    )
    return [own, *renderer.field_groups(finding)]


def _model_field(code: str, model: ModelInfo) -> ResultField:
    return field(f"{code}_MODEL", "Model", f"{model.name} {model.version}")


def _brief_group(told: BriefEntry) -> FieldGroup:
    by_heading: dict[str, list[str]] = {}
    for line in brief_wording.lines(told.content):
        origin = f" [{line.origin}]" if line.origin else ""
        by_heading.setdefault(line.heading, []).append(line.text + origin)
    return FieldGroup.of(
        field("CLINICAL_BRIEF", "Clinical brief", brief_wording.in_a_line(told.content)),
        *(field(_brief_code(name), name, "; ".join(own)) for name, own in by_heading.items()),
        field("BRIEF_NOTES", "Remarks", " ".join(told.remarks)),
    )


def _brief_code(heading: str) -> str:
    """The heading for HPV depends on the test, but its code must not."""
    word = heading.upper().split()[0].replace("P16", "HPV")
    return f"BRIEF_{'NOT_FOUND' if heading == brief_wording.NOT_FOUND else word}"


def _survival_group(model: ModelInfo, prognosis: Prognosis) -> FieldGroup:
    def chances() -> Iterator[ResultField]:
        for years, chance in prognosis.survival.items():
            code, name = f"SURVIVAL_{years}Y", f"Predicted {years}-year survival"
            yield field(code, name, round(100 * chance.value, 1), "%")
            yield field(f"{code}_LOW", f"{name}, lower 95% limit", round(100 * chance.low, 1), "%")
            yield field(
                f"{code}_HIGH", f"{name}, upper 95% limit", round(100 * chance.high, 1), "%"
            )

    return FieldGroup.of(
        field(QUESTION.code, QUESTION.wording, prognosis.answer),
        *chances(),
        field("SURVIVAL_FROM", "Counted from", prognosis.clock_start),
        field("SURVIVAL_INPUTS", "Inputs", "; ".join(prognosis.inputs)),
        field("SURVIVAL_MISSING", "Missing inputs", "; ".join(prognosis.missing)),
        field("SURVIVAL_NOTES", "Remarks", " ".join([OF_GROUPS, *prognosis.assumptions])),
        field("SURVIVAL_PERF", "Performance", prognosis.performance),
        _model_field(QUESTION.code, model),
    )


def _filed(
    message: ResultMessage,
    result: StudyResult,
    models: Sequence[ModelInfo],
    further: Iterable[InstanceUids],
) -> Dataset:
    file_with_study(file := _file_of(message), result, "message", models)
    sources = [*instances_in(result.examined.sources), *further]
    references = [dataset_of(ReferencedSOPInstanceUID=each.sop_instance_uid) for each in sources]
    series = dataset_of(ReferencedSOPSequence=references)
    file.CurrentRequestedProcedureEvidenceSequence = [dataset_of(ReferencedSeriesSequence=[series])]
    return file


def _file_of(message: ResultMessage) -> Dataset:
    file = dataset_of(
        SOPClassUID=RawDataStorage,
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        EncapsulatedDocument=message.model_dump_json().encode(),
    )
    file.file_meta = FileMetaDataset()
    file.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return file
