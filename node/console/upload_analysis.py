"""Analyses what is uploaded to the console, in a process of its own, from memory alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, StrEnum
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from handlers.clinical.sites import Site
from handlers.contract.case import NOT_READ, Indication
from handlers.geometry.images import Endoscopy, Photo
from models.bundle import Bundle
from models.errors import HyoidError
from node.analysis.pacing import ModelProgress, Pacer
from node.analysis.result import Exam, StudyResult
from node.config.settings import Config
from node.imaging.folders import NoStudyError, studies_in
from node.imaging.photos import decode_picture
from node.imaging.reading import DicomFile
from node.registry.installed import Registry
from node.registry.model_info import ModelInfo
from node.report.study_entry import StudyEntry
from node.storage.store import Store

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

MOST_SECONDS = 300
MAX_EXPANDED_BYTES = 4 * 2**30
NAME = "The file"
"""Its own name is never sent, as that is often the patient's."""

Bundles = Sequence[tuple[ModelInfo, Bundle]]


class UploadKind(StrEnum):
    """What an uploaded file is."""

    STUDY = "study"
    COLLAGE = "collage"
    PHOTO = "photo"


class UploadStep(Enum):
    """How far the analysis of an upload has got, as its page says."""

    READING = "Reading the file"
    LOADING = "Loading the models"
    ANALYSING = "Running the models"
    DRAWING = "Drawing the summary and the pictures"


@dataclass(frozen=True)
class Stated:
    """What the user says of a file."""

    kind: UploadKind
    site: Site | None


@dataclass(frozen=True)
class UploadResult:
    """The findings for an upload, and their pictures."""

    entry: StudyEntry
    pictures: list[tuple[str, bytes]]
    """The summary and then the other pages, each with its caption, as PNG."""


def analyse_uploads(unregistered: Bundles, config: Config, pipe: Connection) -> None:
    """Is told what is stated, and then the file. Answers with each step, and then the result."""
    _be_expendable()
    store = Store.open(config.node)
    source = cache(partial(_model_source, unregistered, store))
    pipe.send(None)
    while True:
        try:
            pipe.send(
                _result(
                    pipe.recv(),
                    pipe.recv_bytes(),
                    lambda: source()(),
                    pipe.send,
                    seconds_allowed(config),
                )
            )
        except HyoidError as fault:
            pipe.send(str(fault))


def seconds_allowed(config: Config) -> float:
    return min(MOST_SECONDS, config.limits.analysis_seconds)


def _be_expendable() -> None:
    """When memory runs out, this is ended first."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _model_source(unregistered: Bundles, store: Store) -> "Callable[[], ModelSet]":
    from node.analysis.loading import ModelSet, warm_models

    if unregistered:
        return cache(partial(ModelSet.unregistered, unregistered, store.key))
    return warm_models(Registry(store), store.key)


def _result(
    stated: Stated,
    content: bytes,
    models: "Callable[[], ModelSet]",
    tell: Callable[[UploadStep | ModelProgress], None],
    most_seconds: float,
) -> UploadResult:
    pacer = Pacer(lambda progress: tell(progress) if progress else None, most_seconds)
    # The file is opened before torch is imported, so that a bad one is refused at once.
    if stated.kind == UploadKind.STUDY:
        study = _only_study(content)
    else:
        rgb = decode_picture(content, NAME)
    tell(UploadStep.LOADING)
    from node.analysis.assessor import Assessor
    from node.analysis.exams import exam_in_collage

    indications = (Indication(stated.site, "the upload form"),) if stated.site else ()
    # Survival is based on the chart, which is not read.
    assessor = Assessor(
        replace(models(), survival=()), lambda _: NOT_READ, indications, follow=pacer.follow
    )
    tell(UploadStep.ANALYSING)
    match stated.kind:
        case UploadKind.STUDY:
            assessment = assessor.study(*study)
        case UploadKind.COLLAGE:
            assessment = assessor.collage(exam_in_collage(lambda: rgb))
        case UploadKind.PHOTO:
            photo = Exam(Endoscopy((Photo(lambda: rgb),)), "1 photograph")
            assessment = assessor.unidentified(photo)
    tell(UploadStep.DRAWING)
    return _drawn(replace(assessment, chart=NOT_READ, is_upload=True))


def _only_study(content: bytes) -> tuple[str, list[DicomFile]]:
    try:
        studies = studies_in(content, NAME, MAX_EXPANDED_BYTES)
    except NoStudyError:
        raise HyoidError(
            f"{NAME} holds no DICOM study. Zip the study's folder, or, for a picture, "
            "say that it is a collage or a photo."
        ) from None
    if len(studies) > 1:
        raise HyoidError(f"{NAME} holds {len(studies)} studies. Zip one of them alone.")
    return studies.popitem()


def _drawn(assessment: StudyResult) -> UploadResult:
    from node.report.drawing import as_png
    from node.report.result_set import pages_of
    from node.report.results_json import study_entry

    pages = [] if assessment.held or assessment.skipped else pages_of(assessment)
    pictures = [(page.series, as_png(page.image)) for page in pages]
    return UploadResult(study_entry(assessment), pictures)
