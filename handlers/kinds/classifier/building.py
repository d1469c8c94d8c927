"""Trains a classifier on prepared patients, tests it, and packs it as a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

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
from handlers.kinds.classifier.trained import BUNDLE_CONTEXT, FORMAT, Settings, Trained
from handlers.kinds.common.cards import render
from handlers.kinds.common.protocol import (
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
from models.evaluation.outcomes import PatientOutcome, outcome_of
from models.evaluation.summary import Evaluator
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
    outcomes: list[PatientOutcome] = []
    for fold, split in enumerate(split_plan.tested, 1):
        title = (
            f"fold {fold} of {len(split_plan.tested)}"
            if split_plan.is_cross_validated
            else task.name
        )
        model = _trained(build, patients, split, title)
        test = [each for each in patients if each.id in split.test]
        outcomes += [
            outcome_of(model, classes, each, disturb=not build.demo)
            for each in (
                test if build.demo else build.display.each_with_progress(f"Testing {title}", test)
            )
        ]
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
        format=FORMAT,
        name=build.name,
        task=task.name,
        trained_on=date.today(),
        demo=build.demo,
        settings=settings.model_dump(mode="json"),
        evaluation=trained.performance.model_dump(mode="json"),
    )
    flaw = NOT_KNOWN_APART if build.subjects == WITHOUT_IDS else ""
    evaluation = ClassifierEvaluation(
        task,
        build.subjects,
        split_plan.description,
        evaluator.summary(outcomes),
        outcomes,
        build.left_out,
        CROSS_VALIDATED if split_plan.is_cross_validated else flaw,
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


def _trained(
    build: Build, patients: Sequence[TrainingPatient], split: Split, title: str
) -> Classifier:
    if (recipe := build.spec.recipe) is None:
        return train_classifier(build.spec, patients, split)
    checkpoint = build.checkpoints and build.checkpoints / f"{title.replace(' ', '-')}.safetensors"
    with build.display.progress(f"Training {title}", recipe.epochs, may_resume=True) as advance:
        return train_classifier(build.spec, patients, split, checkpoint, advance)
