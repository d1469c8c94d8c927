"""`hyoid train` and `hyoid evaluate` for every task but the locator, from a table to files."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from handlers.contract.task import Task
from handlers.geometry.images import ViewPlan
from handlers.kinds.classifier.handler import ClassifyingHandler
from models.bundle import Bundle, name_from
from models.classifier.backbones import Pretrained
from models.classifier.fusion import FusionRule
from models.classifier.records import Learner
from models.classifier.training import TrainingSpec
from models.errors import HyoidError
from models.evaluation.outcomes import outcome_of
from models.evaluation.summary import Evaluator
from node.analysis.loading import load_model
from node.base.progress import each_with_progress
from node.cohort.classifier_table import Cohort, Demands, read_cohort
from node.cohort.folder import is_built_cohort
from node.cohort.table import listed
from node.storage.keys import SiteKey
from node.training.building import Build, build_bundle
from node.training.evaluation import BY_REAL_IDS, NOT_KNOWN_APART, WITHOUT_IDS, Evaluation
from node.training.options import TrainOptions
from node.training.patients import describe_left_out, gather_patients
from node.training.preparing import Preparer
from node.training.seen import Seen
from node.training.split_plan import COLUMNS, require_enough, split_plan_for

FROM_THE_ARCHIVE = "From the site's own archive and record, by `hyoid cohort build`."
TRAINED_ON = "the model was trained on this patient"


@dataclass(frozen=True)
class TrainingContext:
    """What a run takes from the site."""

    locator: Bundle
    key: SiteKey | None
    cache: Path

    def preparer(self, task: Task, plan: ViewPlan | None) -> Preparer | None:
        return Preparer(task, plan, self.locator, self.cache) if plan else None


def train(
    task: Task, table: Path, out: Path, choices: TrainOptions, context: TrainingContext
) -> tuple[Bundle, Evaluation]:
    demands = Demands(
        choices.target, columns=COLUMNS[choices.split], patient_ids=choices.patient_ids
    )
    cohort = read_cohort(table, task, demands, context.key)
    labels = list({entry.patient_id: entry.label for entry in cohort.entries}.values())
    require_enough(labels)
    if context.key is None and any(entry.record.notes for entry in cohort.entries):
        raise HyoidError(
            "A model trained on notes holds those notes, so it is encrypted with the node's key. "
            "Give --config, or remove the notes column."
        )
    classes = cohort.target.in_order(labels)
    preset = choices.resolved(task, cohort.target, classes) if cohort.has_images else None
    brief = TrainingSpec(
        classes,
        preset.recipe if preset else None,
        choices.aims(task, cohort.target, classes),
        Learner(choices.record_model) if choices.record_model else None,
        FusionRule(choices.fusion),
        Pretrained(choices.weights),
    )
    if preset:  # weights that cannot be had are an error now, and not in an hour
        for name in preset.recipe.pretrained:
            brief.start.require(name, preset.plan.pixels)

    preparer = context.preparer(task, preset.plan if preset else None)
    patients, left_out = gather_patients(
        cohort, task, () if task.learns_sites else task.sites, preparer
    )
    try:
        if emptied := set(classes) - {each.label for each in patients}:
            raise HyoidError(f"No usable patient is left in: {', '.join(sorted(emptied))}.")
        design = split_plan_for(patients, choices.split, choices.folds, choices.seed)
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
        key=context.key,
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
    bundle: Bundle, table: Path, context: TrainingContext, unseen_only: bool, patient_ids: bool
) -> Evaluation:
    handler = load_model(bundle, context.key)
    assert isinstance(handler, ClassifyingHandler)
    seen = Seen.read(bundle, context.key)
    task, settings, model = handler.task, handler.trained.settings, handler.trained.classifier
    demands = Demands(settings.target, settings.classes, settings.plan is not None, (), patient_ids)
    cohort = read_cohort(table, task, demands, context.key)

    def rows_of(ids: set[str], sign: str) -> list[int]:
        rows = [entry.row.number for entry in cohort.entries if entry.patient_id in ids]
        if rows and not unseen_only:
            raise HyoidError(
                f"{bundle.manifest.name} was trained on {len(ids)} of these patients, going by "
                f"{sign}, and a score on them would flatter it. Use another cohort, or leave "
                f"them out with --unseen-only.{listed([f'row {row}' for row in rows])}"
            )
        return rows

    by_id = seen.has_id([entry.patient_id for entry in cohort.entries], context.key)
    seen_rows = rows_of(by_id, "their IDs alone")
    rest = Cohort(cohort.target, [each for each in cohort.entries if each.patient_id not in by_id])
    preparer = context.preparer(task, settings.plan)
    patients, left_out = gather_patients(rest, task, settings.sites, preparer)
    by_content = seen.has_content(patients, context.key)
    if seen_rows := sorted(seen_rows + rows_of(by_content, "their images or notes")):
        left_out[TRAINED_ON] = seen_rows
    if not (patients := [each for each in patients if each.id not in by_content]):
        raise HyoidError(f"No patient is left to score.{listed(describe_left_out(left_out))}")

    outcomes = [
        outcome_of(model, settings.classes, each)
        for each in each_with_progress("Testing", patients)
    ]
    summary = Evaluator(settings.classes, handler.target.positive).summary(outcomes)
    subjects = "patients" if patient_ids else WITHOUT_IDS
    flaw = BY_REAL_IDS * (is_built_cohort(table) and not seen.pseudonyms)
    if not patient_ids or WITHOUT_IDS in handler.trained.performance.data:
        flaw = NOT_KNOWN_APART
    return Evaluation(task, subjects, f"the cohort {table.name}", summary, outcomes, left_out, flaw)
