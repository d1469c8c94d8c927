"""`hyoid train` and `hyoid evaluate` for a classifier, from its cohort to its results."""

from dataclasses import replace
from statistics import mode

from handlers.kinds.classifier.building import Build, build_bundle, training_spec
from handlers.kinds.classifier.evaluation import (
    NOT_KNOWN_APART,
    WITHOUT_IDS,
    ClassifierEvaluation,
    describe_left_out,
)
from handlers.kinds.classifier.first_look import first_look
from handlers.kinds.classifier.handler import ClassifyingHandler
from handlers.kinds.classifier.options import ClassifierOptions
from handlers.kinds.classifier.split_plan import COLUMNS, require_enough, split_plan_for
from handlers.kinds.classifier.verdict import verdict_on
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, TrainingContext, TrainingRun
from handlers.kinds.common.seen import BY_REAL_IDS, TRAINED_ON, Seen, require_unseen
from models.bundle import IMPORTED_FORMAT, Bundle
from models.errors import HyoidError, listed
from models.evaluation.outcomes import outcome_of
from models.evaluation.summary import Evaluator

FROM_THE_PACS = "From the hospital's own PACS and EHR, by `hyoid cohort build`."


def train(
    run: TrainingRun, options: ClassifierOptions, context: TrainingContext
) -> tuple[Bundle, Evaluation]:
    task, has_ids = run.task, not options.without_patient_ids
    if options.folds and options.split == "date":
        raise HyoidError("A split by date has one test, of the latest patients. Leave out --folds.")
    cohort = context.labelled(
        run.cohort,
        task,
        target_name=options.target,
        columns=COLUMNS[options.split],
        patient_ids=has_ids,
    )
    target, labels = cohort.target, list(cohort.labels.values())
    require_enough(labels)
    if context.key is None and cohort.has_notes:
        raise HyoidError(
            "A model trained on notes holds those notes, so it is encrypted with the node's key. "
            "Give --config, or remove the notes column."
        )
    classes = target.in_order(labels)
    preset = options.resolved(task, target, classes) if cohort.has_images else None
    spec = training_spec(options, task, target, classes, preset.recipe if preset else None)
    spec = replace(spec, scratch=context.scratch)
    if preset:  # missing weights must be an error now, and not in an hour
        for name in preset.recipe.pretrained:
            spec.start.require(name, preset.plan.pixels)

    for line in first_look(cohort.as_listed(), classes, options):
        context.display.say(line)

    plan = preset.plan if preset else None
    patients, left_out = cohort.prepare(plan, () if task.learns_sites else task.sites)
    try:
        if emptied := set(classes) - {each.label for each in patients}:
            raise HyoidError(f"No usable patient is left in: {', '.join(sorted(emptied))}.")
        splits = split_plan_for(patients, options.split, options.folds, options.seed)
    except HyoidError as error:
        reasons = listed([f"left out, as {each}" for each in describe_left_out(left_out)])
        raise HyoidError(f"{error}{reasons}") from error
    if not has_ids:
        splits = replace(splits, description=splits.description.replace("by patient", "by image"))
    build = Build(
        name=run.name,
        task=task,
        target=target,
        plan=plan,
        spec=spec,
        key=context.key,
        display=context.display,
        ajcc_edition=cohort.ajcc_edition,
        credit=options.credit or (FROM_THE_PACS if cohort.is_from_the_pacs else ""),
        subjects="patients" if has_ids else WITHOUT_IDS,
        left_out=left_out,
        checkpoints=run.checkpoints,
        curve_seed=None if options.no_learning_curve else options.seed,
    )
    bundle, evaluation = build_bundle(build, patients, splits)
    return bundle, evaluation.for_the_node(bundle, run.cohort)


def evaluate(
    handler: ClassifyingHandler, run: EvaluationRun, context: TrainingContext
) -> Evaluation:
    bundle, table = run.bundle, run.cohort
    is_imported, has_ids = bundle.manifest.format == IMPORTED_FORMAT, not run.without_patient_ids
    if is_imported and run.unseen_only:
        raise HyoidError(
            "Hyoid does not know which patients an imported model learnt from. Remove them from "
            "the cohort yourself, and leave out --unseen-only."
        )
    seen = Seen.of_ids([], None) if is_imported else Seen.read(bundle, context.key)
    task, settings, model = handler.task, handler.trained.settings, handler.trained.classifier
    cohort = context.labelled(
        table,
        task,
        target_name=settings.target,
        classes=settings.classes,
        images=settings.plan is not None,
        patient_ids=has_ids,
    )

    def rows_of(ids: set[str], sign: str) -> list[int]:
        rows = cohort.rows_of(ids)
        require_unseen(run, rows, len(ids), sign)
        return rows

    by_id = seen.has_id(list(cohort.labels), context.key)
    seen_rows = rows_of(by_id, "their IDs alone")
    patients, left_out = cohort.prepare(settings.plan, settings.sites, without=by_id)
    by_content = seen.has_content(patients, context.key)
    if seen_rows := sorted(seen_rows + rows_of(by_content, "their images or notes")):
        left_out[TRAINED_ON] = seen_rows
    if not (patients := [each for each in patients if each.id not in by_content]):
        raise HyoidError(f"No patient is left to score.{listed(describe_left_out(left_out))}")

    tested = context.display.each_with_progress("Testing", patients)
    outcomes = [
        outcome_of(model, settings.classes, each, scratch=context.scratch) for each in tested
    ]
    if is_imported:  # its own commonest class is not known, and the cohort's is the hardest to beat
        commonest = mode(each.truth for each in outcomes)
        outcomes = [replace(each, guess=commonest) for each in outcomes]
    summary = Evaluator(settings.classes, handler.target.positive).summary(outcomes)
    is_untraceable = cohort.is_from_the_pacs and not (seen.pseudonyms or is_imported)
    flaw = BY_REAL_IDS if is_untraceable else ""
    if not has_ids or WITHOUT_IDS in handler.trained.performance.data:
        flaw = NOT_KNOWN_APART
    subjects, design = "patients" if has_ids else WITHOUT_IDS, f"the cohort {table.name}"
    evaluation = ClassifierEvaluation(
        task, subjects, design, summary, outcomes, verdict_on(outcomes), left_out, flaw, is_imported
    )
    return evaluation.for_the_node(bundle, table)
