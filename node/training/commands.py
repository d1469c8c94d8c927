"""`hyoid train` and `hyoid evaluate` for any kind of model: what is written, and what is kept."""

import csv
import io
import json
import logging
import shutil
import sys
from pathlib import Path

from handlers.catalogue import ALL_TASKS, kind_of
from handlers.contract.task import Output, Task
from handlers.geometry.images import Modality
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, TrainingRun, TrainOptions
from models.bundle import CARD, MANIFEST, Bundle, name_from
from models.errors import HyoidError
from node.analysis.loading import load_model
from node.base.private_files import make_folder, write_file
from node.base.spreadsheets import inert
from node.registry import evidence
from node.storage import audit
from node.training.context import NodeContext

log = logging.getLogger(__name__)

PAGE, FIGURES = "evaluation.html", "evaluation.json"


def train(
    task: Task,
    cohort: Path,
    out: Path,
    report: Path | None,
    options: TrainOptions,
    context: NodeContext,
    began_at: float,
) -> None:
    """Writes the bundle to `out`, and the report of its test, if it has one, to `report`."""
    out = out if out.name else out.resolve()
    report = report or out.with_name(f"{out.name}-evaluation")
    _require_report_folder(report, out)
    checkpoints = out.with_name(f"{out.name}.checkpoints")
    run = TrainingRun(task, cohort, name_from(out), checkpoints, began_at)
    bundle, evaluation = kind_of(task).train(run, options, context)
    bundle.write(out)
    shutil.rmtree(run.checkpoints, ignore_errors=True)
    card = bundle.contents[CARD].decode()
    print(f"{card}\nWrote {out}, whose SHA-256 is {bundle.sha256}")
    if evaluation:
        print(_write_report(report, bundle, evaluation, card))
        keep_evidence(bundle, evaluation, context)
        for note in evaluation.notes:
            print(note, file=sys.stderr)
        if evaluation.verdict:
            print(f"\n{evaluation.verdict}")


def evaluate(run: EvaluationRun, report: Path | None, as_json: bool, context: NodeContext) -> None:
    """Prints the results, and writes their report. With `as_json`, only they go to stdout."""
    bundle = run.bundle
    model = load_model(bundle, context.store.key if context.store else None)
    task = ALL_TASKS[bundle.manifest.task]
    if run.without_patient_ids and task.modality != Modality.ENDOSCOPY:
        raise HyoidError("--without-patient-ids is only for models that read photographs.")
    if task.output != Output.ANATOMY:
        report = report or Path(f"{bundle.manifest.name}-on-{run.cohort.stem}")
        _require_report_folder(report)
    elif report or run.unseen_only:
        raise HyoidError("A locator's scores are only printed. Leave out --out and --unseen-only.")
    evaluation = kind_of(task).evaluate(model, run, context)
    keep_evidence(bundle, evaluation, context)
    print(json.dumps(evaluation.figures, indent=2) if as_json else evaluation.text)
    for note in evaluation.notes:
        print(note, file=sys.stderr)
    if report:
        # The bundle's own card is covered by its hash, so these results go on a copy.
        card = f"{bundle.contents[CARD].decode()}\n{evaluation.text}"
        print(_write_report(report, bundle, evaluation, card), file=sys.stderr if as_json else None)


def keep_evidence(bundle: Bundle, evaluation: Evaluation, context: NodeContext) -> None:
    """Stores an evaluation in the node's database, where an approval can be based on it."""
    if context.store is None or evaluation.evidence is None:
        return
    is_located = evaluation.reads_images and ALL_TASKS[bundle.manifest.task].modality == Modality.CT
    made = {"by": audit.account(), "locator": context.locator.sha256 if is_located else None}
    flaw = evaluation.evidence.flaw or context.cohort_flaw
    kept = evaluation.evidence.model_copy(update=made | {"flaw": flaw})
    evidence.keep(context.store, bundle.manifest.name, bundle.sha256, kept)
    if kept.flaw:
        log.warning("this evaluation cannot support an approval: %s", kept.flaw)


def _require_report_folder(folder: Path, bundle_folder: Path | None = None) -> None:
    if folder.is_file():
        raise HyoidError(f"{folder} is a file. The report needs a folder.")
    is_inside = bundle_folder and folder.resolve().is_relative_to(bundle_folder.resolve())
    if is_inside or (folder / MANIFEST).exists():
        raise HyoidError(f"The report cannot go in a model's own folder, such as {folder}.")


def _write_report(folder: Path, bundle: Bundle, evaluation: Evaluation, card: str) -> str:
    """Gives a sentence that says where it is. Only its owner can read it, as it shows patients."""
    texts = {PAGE: evaluation.page()} if evaluation.page else {}
    texts |= {FIGURES: json.dumps(evaluation.figures, indent=1) + "\n", CARD: card}
    for name, rows in evaluation.tables.items():
        writer = csv.writer(table := io.StringIO())
        writer.writerows(map(inert, row) for row in rows)
        texts[name] = table.getvalue()
    make_folder(folder, texts)
    for name, text in texts.items():
        write_file(folder / name, text)
    model, first = f"{bundle.manifest.name} {bundle.sha256[:12]}", next(iter(texts))
    return f"The full evaluation of {model} is {folder / first}"
