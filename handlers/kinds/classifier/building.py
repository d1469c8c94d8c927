"""Trains a classifier on prepared patients, tests it, and packs it as a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.identifiers import Key
from handlers.contract.task import Target, Task
from handlers.geometry.images import ViewPlan
from handlers.kinds.classifier.evaluation import (
    ANSWERS_FROM,
    CROSS_VALIDATED,
    NOT_KNOWN_APART,
    WITHOUT_IDS,
    ClassifierEvaluation,
)
from handlers.kinds.classifier.options import ClassifierOptions
from handlers.kinds.classifier.split_plan import SplitPlan
from handlers.kinds.classifier.trained import Settings, Trained
from handlers.kinds.classifier.verdict import verdict_on
from handlers.kinds.common.cards import render
from handlers.kinds.common.protocol import (
    BUNDLE_CONTEXT,
    LeftOut,
    Progress,
)
from handlers.kinds.common.seen import SEEN, Seen
from models.bundle import CARD, Bundle, Manifest
from models.classifier.backbones import Pretrained
from models.classifier.calibration import Aims
from models.classifier.fusion import FusionRule
from models.classifier.model import Classifier
from models.classifier.patient import TrainingPatient
from models.classifier.recipe import Recipe
from models.classifier.records import Learner
from models.classifier.training import TrainingSpec, train_classifier
from models.errors import HyoidError
from models.evaluation.baseline import Baseline
from models.evaluation.chance import TOO_FEW_FROM, expected_auc_by_luck
from models.evaluation.learning_curve import Answers, LearningCurve, forced_answer, smaller_splits
from models.evaluation.metrics import mean_auc
from models.evaluation.outcomes import PatientOutcome, outcome_of
from models.evaluation.summary import Evaluator
from models.grid import Array
from models.splits import Split


@dataclass(frozen=True)
class Build:
    """All that is needed to make one bundle, apart from the patients."""

    name: str
    task: Task
    target: Target
    plan: ViewPlan | None
    spec: TrainingSpec
    key: Key | None
    display: Progress
    ajcc_edition: int | None = None
    credit: str = ""
    subjects: str = "patients"
    left_out: LeftOut = field(default_factory=dict)
    checkpoints: Path | None = None
    curve_seed: int | None = None
    """Chooses the patients for the learning curve. With None, there is no curve."""
    demo: bool = False


def training_spec(
    options: ClassifierOptions,
    task: Task,
    target: Target,
    classes: Sequence[str],
    recipe: Recipe | None,
) -> TrainingSpec:
    positive = classes.index(target.positive) if target.positive in classes else None
    sensitivity = options.sensitivity or task.sensitivity
    return TrainingSpec(
        classes,
        recipe,
        Aims(coverage=options.coverage, positive=positive, sensitivity=sensitivity),
        Learner(options.record_model) if options.record_model else None,
        FusionRule(options.fusion),
        Pretrained(options.weights),
    )


def build_bundle(
    build: Build, patients: Sequence[TrainingPatient], split_plan: SplitPlan
) -> tuple[Bundle, ClassifierEvaluation]:
    task, classes = build.task, list(build.spec.classes)
    truth = np.array([classes.index(each.label) for each in split_plan.test_patients(patients)])
    smaller = _answers_from_fewer(build, patients, split_plan, truth)
    outcomes: list[PatientOutcome] = []
    answers: list[Array] = []
    for title, split in _titled(split_plan.tested, task.name):
        model = _trained(build, patients, split, title)
        test = [each for each in patients if each.id in split.test]
        tested = [
            outcome_of(model, classes, each, not build.demo, build.spec.scratch)
            for each in (
                test if build.demo else build.display.each_with_progress(f"Testing {title}", test)
            )
        ]
        outcomes += tested
        answers += [
            each.verdict.probabilities
            if each.source
            else forced_answer(model, len(classes), each.patient)
            for each in tested
        ]
        if split_plan.is_cross_validated:
            so_far = mean_auc(truth[: len(answers)], np.array(answers))
            build.display.say(
                f"After {title}, the AUC is {so_far.describe() if so_far else 'not defined'}."
            )
    whole = Answers(split_plan.tested, truth, np.array(answers))
    curve = LearningCurve.of([*smaller, whole]) if smaller else None
    if split_plan.is_cross_validated:
        model = _trained(build, patients, split_plan.final, "the final model")

    evaluator = Evaluator(classes, build.target.positive)
    named_sites = sorted({Site(p.record.site) for p in patients if p.record and p.record.site})
    settings = Settings(
        target=build.target.name,
        classes=classes,
        sites=(task.learns_sites and named_sites) or sorted(task.sites),
        ajcc_edition=build.ajcc_edition,
        plan=build.plan,
        recipe=build.spec.recipe,
        sensitivity=build.spec.aims.sensitivity,
        tuning=model.tuning,
    )
    kind = "cross-validated" if split_plan.is_cross_validated else "held-out"
    trained = Trained(settings, evaluator.performance(outcomes, f"{kind} {build.subjects}"), model)
    manifest = Manifest(
        format=settings.format,
        name=build.name,
        task=task.name,
        trained_on=date.today(),
        demo=build.demo,
        settings=settings.model_dump(mode="json"),
        evaluation=trained.performance.model_dump(mode="json"),
    )
    flaw = NOT_KNOWN_APART if build.subjects == WITHOUT_IDS else ""
    summary = evaluator.summary(outcomes)
    baseline = Baseline.of(patients, classes, split_plan.tested, outcomes)
    evaluation = ClassifierEvaluation(
        task,
        build.subjects,
        split_plan.description,
        summary,
        outcomes,
        verdict_on(outcomes, baseline, curve, split_plan.is_cross_validated, is_of_training=True),
        build.left_out,
        CROSS_VALIDATED if split_plan.is_cross_validated else flaw,
        baseline=baseline,
        curve=curve,
    )

    def encrypt(plain: bytes) -> bytes:
        assert build.key is not None
        return build.key.encrypt(plain, BUNDLE_CONTEXT)

    seen = Seen.of([each for each in patients if each.id not in split_plan.final.test], build.key)
    about = render(
        "classifier-card.md",
        manifest=manifest,
        settings=settings,
        records=model.records,
        task=task,
        target=build.target,
        design=split_plan,
        credit=build.credit,
        answers_from=ANSWERS_FROM,
    )
    card = f"{about}\n{evaluation.as_text()}"
    files = {SEEN: seen.model_dump_json().encode(), CARD: card.encode(), **trained.files(encrypt)}
    return Bundle.assemble(manifest, files), evaluation


def _answers_from_fewer(
    build: Build, patients: Sequence[TrainingPatient], split_plan: SplitPlan, truth: Array
) -> list[Answers]:
    """The learning curve's points before the last. Each is told as soon as it is known."""
    if build.curve_seed is None:
        return []
    strata = {each.id: each.label for each in patients}
    sizes = smaller_splits(split_plan.tested, strata, build.curve_seed)
    if not sizes or expected_auc_by_luck(truth, split_plan.is_cross_validated) > TOO_FEW_FROM:
        build.display.say("There are too few patients for a learning curve.")
        return []
    found = []
    for splits in sizes:
        answers = []
        try:
            for title, split in _titled(splits, build.task.name):
                model = _trained(build, patients, split, f"{title} on {len(split.training)}")
                test = [each for each in patients if each.id in split.test]
                answers += [forced_answer(model, len(build.spec.classes), each) for each in test]
        except HyoidError as error:  # the whole cohort may still be enough
            build.display.say(f"A point of the learning curve is left out. {error}")
            continue
        found.append(Answers(splits, truth, np.array(answers)))
        point = found[-1].point()
        build.display.say(
            f"Learning from {point.patients} patients, the AUC is {point.auc.describe()}."
        )
    return found


def _titled(splits: Sequence[Split], name: str) -> list[tuple[str, Split]]:
    if len(splits) == 1:
        return [(name, splits[0])]
    return [(f"fold {fold} of {len(splits)}", split) for fold, split in enumerate(splits, 1)]


def _trained(
    build: Build, patients: Sequence[TrainingPatient], split: Split, title: str
) -> Classifier:
    if (recipe := build.spec.recipe) is None:
        return train_classifier(build.spec, patients, split)
    checkpoint = build.checkpoints and build.checkpoints / f"{title.replace(' ', '-')}.safetensors"
    with build.display.progress(f"Training {title}", recipe.epochs, may_resume=True) as advance:
        return train_classifier(build.spec, patients, split, checkpoint, advance)
