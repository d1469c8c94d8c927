"""The pipeline on files, with no network."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from handlers.clinical.chart import Chart
from handlers.clinical.sites import Site
from handlers.contract.case import Indication
from handlers.contract.outlines import Outlines
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis.assessor import Assessor
from node.analysis.chart_reader import ChartReader, audited
from node.analysis.exams import exam_in_collage, exam_in_photos
from node.analysis.loading import ModelSet, load_given, load_installed
from node.analysis.result import StudyResult
from node.base.private_files import make_folder, write_file
from node.base.progress import delayed_progress
from node.config.contours import ContoursSection
from node.config.settings import Config
from node.imaging.folders import NoStudyError, open_studies
from node.imaging.identity import Identity
from node.imaging.nifti import is_nifti, read_nifti
from node.imaging.parsing import encode
from node.imaging.photos import photos_at, read_photo
from node.registry.installed import SHIPPED, Registry, describe, open_bundle
from node.registry.locators import WITHOUT_LOCATOR
from node.registry.model_info import LOCATOR, ModelInfo, ModelState
from node.report.label_maps import label_map_file
from node.report.renderers import Wanted
from node.report.result_set import BY_DEFAULT, pages_of, to_dicom
from node.report.results_json import study_entry
from node.report.study_entry import StudyEntry
from node.report.survival_report import survival_report
from node.storage.audit import account
from node.storage.store import Store, Use

RESULTS = "results.json"
LABEL_MAP = "-labels.nii.gz"
WRITTEN = (".dcm", ".png", LABEL_MAP)


def make_assessor(
    config: Config | None, bundles: Sequence[str], fhir_bundle: Path | None, site: Site | None
) -> Assessor:
    """The node's models, if there is a config, and those named, which run as shadow."""
    given = [open_bundle(each) for each in bundles]
    reader: Callable[[Identity], Chart]
    reader = ChartReader(config.fhir if config else None, fhir_bundle).persistently
    store = Store.open(config.node, use=Use.COMMAND) if config else None
    if store and not fhir_bundle:
        reader = audited(reader, store, None, by=account())
    if store:
        registry = Registry(store)
        models = {e.sha256: (e, load_installed(registry, e, store.key)) for e in registry.running()}
    else:
        models = {e.sha256: (e, load_given(shipped_bundle(e.name), None)) for e in SHIPPED}
    if any(each.manifest.task == LOCATOR for each in given):
        models = {
            sha256: (_for_another_locator(info), model)
            for sha256, (info, model) in models.items()
            if info.task != LOCATOR
        }
    for bundle in given:
        loaded = load_given(bundle, store.key if store else None)
        models[bundle.sha256] = describe(bundle, ModelState.SHADOW), loaded
    stated = (Indication(site, "the command line"),) if site else ()
    return Assessor(
        ModelSet.of(list(models.values())),
        reader,
        stated,
        follow=_printed_progress,
        roi_names=config.contours if config else ContoursSection(),
        measures_any_ct=True,
    )


def _for_another_locator(model: ModelInfo) -> ModelInfo:
    """A locator that is named serves every model, so no CT model runs as it was approved."""
    if model.task in WITHOUT_LOCATOR:
        return model
    return ModelInfo(model.name, model.task, model.sha256, ModelState.SHADOW)


def _printed_progress(model: ModelInfo) -> Callable[[float], None]:
    return delayed_progress(f"Running {model.name}")


def analyze(
    source: Path,
    out: Path,
    assessor: Assessor,
    wanted: Wanted = BY_DEFAULT,
    is_collage: bool = False,
) -> list[StudyEntry]:
    """Assesses each study in `source`, and writes its results into the folder `out`."""
    entries: list[StudyEntry] = []
    for prefix, assessment, named in _assessments(source, out, assessor, is_collage):
        if not entries:
            clear_earlier_results(out)
        written = (
            [] if assessment.held or assessment.skipped else _write(assessment, out, prefix, wanted)
        )
        written += _write_label_maps(assessment, source, out, prefix)
        entries.append(study_entry(assessment).model_copy(update={**named, "files": written}))
        write_results(out, [each.as_json() for each in entries])
    return entries


def write_results(out: Path, entries: list[dict[str, Any]]) -> None:
    write_file(out / RESULTS, json.dumps({"studies": entries}, indent=2) + "\n")


def clear_earlier_results(out: Path) -> None:
    """Only those that results.json lists: an old heatmap must not pass for this study's."""
    if (out / RESULTS).exists():
        _remove_listed_files(out)
    make_folder(out, {RESULTS})


def _remove_listed_files(out: Path) -> None:
    try:
        studies = json.loads((out / RESULTS).read_bytes())["studies"]
        listed = [out / name for study in studies for name in study["files"]]
    except (ValueError, KeyError, TypeError):
        raise HyoidError(f"{out / RESULTS} is not Hyoid's. Choose another --out.") from None
    for path in listed:
        if path.name.endswith(WRITTEN) and path.resolve().parent == out.resolve():
            path.unlink(missing_ok=True)


def _write_label_maps(result: StudyResult, source: Path, out: Path, prefix: str) -> list[str]:
    written: list[str] = []
    for answer in result.answers:
        model, value = answer.model, answer.finding.value if answer.finding else answer.refused
        if model and isinstance(value, Outlines) and value.label_map is not None:
            is_shared = sum(each.name == model.name for each in result.models) > 1
            version = f"-{model.version}" if is_shared else ""
            written.append(f"{prefix}{model.name}{version}{LABEL_MAP}")
            nifti = source if is_nifti(source) else None
            write_file(out / written[-1], label_map_file(value.label_map, value.volume, nifti))
    return written


def _assessments(
    source: Path, out: Path, assessor: Assessor, is_collage: bool
) -> Iterator[tuple[str, StudyResult, dict[str, str]]]:
    """Each with the prefix of its files, and what tells it apart where no UID does."""
    if is_collage:
        yield (
            "",
            assessor.collage(exam_in_collage(read_photo(source).decode)),
            {"photo": str(source)},
        )
        return
    if is_nifti(source):
        yield "", assessor.volume(read_nifti(source)), {}
        return
    try:
        with open_studies(source) as studies:
            for study_uid, files in studies.items():
                yield f"{study_uid}-", assessor.study(study_uid, files), {}
    except NoStudyError:
        if not (photos := photos_at(source)):
            raise
        if out.resolve().is_relative_to(source.resolve()):
            raise HyoidError(
                "--out is in the input folder, where its pictures would be read as photographs."
            ) from None
        # One by one: nothing says that a folder's photographs are of one patient.
        for number, path in enumerate(photos, 1):
            prefix = f"photo-{number}-" if len(photos) > 1 else ""
            exam = exam_in_photos([path])
            try:
                assessment = assessor.unidentified(exam)
            except HyoidError as fault:
                if path == source:
                    raise
                assessment = assessor.unreadable(exam, str(fault))
            yield prefix, assessment, {"photo": str(path)}


def _write(assessment: StudyResult, out: Path, prefix: str, wanted: Wanted) -> list[str]:
    pages = pages_of(assessment)
    written = [f"{prefix}{page.name}.png" for page in pages]
    for page, name in zip(pages, written, strict=True):
        page.image.save(png := io.BytesIO(), "PNG")
        write_file(out / name, png.getvalue())
    if assessment.study_uid:
        for name, dataset in to_dicom(assessment, pages, wanted).items():
            written.append(f"{prefix}{name}.dcm")
            write_file(out / written[-1], encode(dataset))
    if assessment.prognoses:
        written.append(f"{prefix}survival.dcm")
        write_file(out / written[-1], encode(survival_report(assessment, None)))
    return written
