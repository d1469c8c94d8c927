"""`hyoid train` and `hyoid evaluate` for every task but the locator, from a table to files."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from handlers.classifying import ClassifyingHandler
from handlers.contract.images import Plan
from handlers.contract.task import Task
from models.bundle import Bundle, name_from
from models.classifier.backbones import Pretrained
from models.classifier.fusion import Rule
from models.classifier.records import Learner
from models.classifier.training import Brief
from models.errors import HyoidError
from models.evaluation.outcomes import outcome_of
from models.evaluation.summary import Judge
from node.cohort.folder import is_built_cohort
from node.pipeline.loading import load_model
from node.progress import each_with_progress
from node.storage.keys import SiteKey
from node.training.building import Build, build_bundle
from node.training.choices import Choices
from node.training.cohort import Cohort, Demands, read_cohort
from node.training.design import COLUMNS, design_for, require_enough
from node.training.evaluation import BY_REAL_IDS, NOT_KNOWN_APART, WITHOUT_IDS, Evaluation
from node.training.patients import describe_left_out, gather_patients
from node.training.preparing import Preparer
from node.training.seen import Seen
from node.training.table import listed

FROM_THE_ARCHIVE = "From the site's own archive and record, by `hyoid cohort build`."
TRAINED_ON = "the model was trained on this patient"


@dataclass(frozen=True)
class Workshop:
    """What a run takes from the site."""

    locator: Bundle
    key: SiteKey | None
    cache: Path

    def preparer(self, task: Task, plan: Plan | None) -> Preparer | None:
        return Preparer(task, plan, self.locator, self.cache) if plan else None


def train(
    task: Task, table: Path, out: Path, choices: Choices, workshop: Workshop
) -> tuple[Bundle, Evaluation]:
    demands = Demands(
        choices.target, columns=COLUMNS[choices.split], patient_ids=choices.patient_ids
    )
    cohort = read_cohort(table, task, demands, workshop.key)
    labels = list({entry.patient_id: entry.label for entry in cohort.entries}.values())
    require_enough(labels)
    if workshop.key is None and any(entry.record.notes for entry in cohort.entries):
        raise HyoidError(
            "A model trained on notes holds those notes, so it is encrypted with the node's key. "
            "Give --config, or remove the notes column."
        )
    classes = cohort.target.in_order(labels)
    preset = choices.resolved(task, cohort.target, classes) if cohort.has_images else None
    brief = Brief(
        classes,
        preset.recipe if preset else None,
        choices.aims(task, cohort.target, classes),
        Learner(choices.record_model) if choices.record_model else None,
        Rule(choices.fusion),
        Pretrained(choices.weights),
    )
    if preset:  # weights that cannot be had are an error now, and not in an hour
        for name in preset.recipe.pretrained:
            brief.start.require(name, preset.plan.pixels)

    preparer = workshop.preparer(task, preset.plan if preset else None)
    patients, left_out = gather_patients(
        cohort, task, () if task.learns_sites else task.sites, preparer
    )
    try:
        if emptied := set(classes) - {each.label for each in patients}:
            raise HyoidError(f"No usable patient is left in: {', '.join(sorted(emptied))}.")
        design = design_for(patients, choices.split, choices.folds, choices.seed)
    except HyoidError as error:
        reasons = listed([f"left out, as {each}" for each in describe_left_out(left_out)])
        raise HyoidError(f"{error}{reasons}") from error
    if not choices.patient_ids:
        design = replace(design, description=design.description.replace("by patient", "by image"))
    checkpoints = out.with_name(f"{out.name}.checkpoints")
    build = Build(
        name=name_from(out),
        task=task,
        target=cohort.target,
        plan=preset.plan if preset else None,
        brief=brief,
        key=workshop.key,
        ajcc_edition=cohort.ajcc_edition,
        credit=choices.credit or FROM_THE_ARCHIVE * is_built_cohort(table),
        subjects="patients" if choices.patient_ids else WITHOUT_IDS,
        left_out=left_out,
        checkpoints=checkpoints,
    )
    bundle, evaluation = build_bundle(build, patients, design)
    bundle.write(out)
    shutil.rmtree(checkpoints, ignore_errors=True)
    return bundle, evaluation


def evaluate(
    bundle: Bundle, table: Path, workshop: Workshop, unseen_only: bool, patient_ids: bool
) -> Evaluation:
    handler = load_model(bundle, workshop.key)
    assert isinstance(handler, ClassifyingHandler)
    seen = Seen.read(bundle, workshop.key)
    task, settings, model = handler.task, handler.trained.settings, handler.trained.classifier
    demands = Demands(settings.target, settings.classes, settings.plan is not None, (), patient_ids)
    cohort = read_cohort(table, task, demands, workshop.key)

    def rows_of(ids: set[str], sign: str) -> list[int]:
        rows = [entry.row.number for entry in cohort.entries if entry.patient_id in ids]
        if rows and not unseen_only:
            raise HyoidError(
                f"{bundle.manifest.name} was trained on {len(ids)} of these patients, going by "
                f"{sign}, and a score on them would flatter it. Use another cohort, or leave "
                f"them out with --unseen-only.{listed([f'row {row}' for row in rows])}"
            )
        return rows

    by_id = seen.has_id([entry.patient_id for entry in cohort.entries], workshop.key)
    seen_rows = rows_of(by_id, "their IDs alone")
    rest = Cohort(cohort.target, [each for each in cohort.entries if each.patient_id not in by_id])
    preparer = workshop.preparer(task, settings.plan)
    patients, left_out = gather_patients(rest, task, settings.sites, preparer)
    by_content = seen.has_content(patients, workshop.key)
    if seen_rows := sorted(seen_rows + rows_of(by_content, "their images or notes")):
        left_out[TRAINED_ON] = seen_rows
    if not (patients := [each for each in patients if each.id not in by_content]):
        raise HyoidError(f"No patient is left to score.{listed(describe_left_out(left_out))}")

    outcomes = [
        outcome_of(model, settings.classes, each)
        for each in each_with_progress("Testing", patients)
    ]
    summary = Judge(settings.classes, handler.target.positive).summary(outcomes)
    subjects = "patients" if patient_ids else WITHOUT_IDS
    flaw = BY_REAL_IDS * (is_built_cohort(table) and not seen.pseudonyms)
    if not patient_ids or WITHOUT_IDS in handler.trained.performance.data:
        flaw = NOT_KNOWN_APART
    return Evaluation(task, subjects, f"the cohort {table.name}", summary, outcomes, left_out, flaw)
