"""Trains a classifier on prepared patients, judges it, and packs it as a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from handlers.clinical.sites import Site
from handlers.contract.task import Target, Task
from handlers.geometry.images import ViewPlan
from handlers.kinds.classifier.trained import FORMAT, Settings, Trained
from models.bundle import CARD, Bundle, Manifest
from models.classifier.model import Classifier
from models.classifier.patient import TrainingPatient
from models.classifier.training import TrainingSpec, train_classifier
from models.evaluation.outcomes import PatientOutcome, outcome_of
from models.evaluation.summary import Evaluator
from models.splits import Split
from node.analysis.loading import BUNDLE_CONTEXT
from node.base.progress import each_with_progress, progress
from node.storage.keys import SiteKey
from node.training.cards import classifier_card
from node.training.evaluation import CROSS_VALIDATED, NOT_KNOWN_APART, WITHOUT_IDS, Evaluation
from node.training.patients import LeftOut
from node.training.seen import SEEN, Seen
from node.training.split_plan import SplitPlan


@dataclass(frozen=True)
class Build:
    name: str
    task: Task
    target: Target
    plan: ViewPlan | None
    brief: TrainingSpec
    key: SiteKey | None
    ajcc_edition: int | None = None
    credit: str = ""
    subjects: str = "patients"
    left_out: LeftOut = field(default_factory=dict)
    checkpoints: Path | None = None
    demo: bool = False


def build_bundle(
    build: Build, patients: Sequence[TrainingPatient], design: SplitPlan
) -> tuple[Bundle, Evaluation]:
    task, classes = build.task, list(build.brief.classes)
    outcomes: list[PatientOutcome] = []
    for fold, split in enumerate(design.tested, 1):
        title = f"fold {fold} of {len(design.tested)}" if design.is_cross_validated else task.name
        model = _trained(build, patients, split, title)
        test = [each for each in patients if each.id in split.test]
        outcomes += [
            outcome_of(model, classes, each, disturb=not build.demo)
            for each in (test if build.demo else each_with_progress(f"Testing {title}", test))
        ]
    if design.is_cross_validated:
        model = _trained(build, patients, design.final, "the final model")

    judge = Evaluator(classes, build.target.positive)
    named_sites = sorted({Site(p.record.site) for p in patients if p.record and p.record.site})
    settings = Settings(
        target=build.target.name,
        classes=classes,
        sites=(task.learns_sites and named_sites) or sorted(task.sites),
        ajcc_edition=build.ajcc_edition,
        plan=build.plan,
        recipe=build.brief.recipe,
        sensitivity=build.brief.aims.sensitivity,
        tuning=model.tuning,
    )
    kind = "cross-validated" if design.is_cross_validated else "held-out"
    trained = Trained(settings, judge.performance(outcomes, f"{kind} {build.subjects}"), model)
    manifest = Manifest(
        format=FORMAT,
        name=build.name,
        task=task.name,
        trained_on=date.today(),
        demo=build.demo,
        settings=settings.model_dump(mode="json"),
        evaluation=trained.performance.model_dump(mode="json"),
    )
    flaw = CROSS_VALIDATED * design.is_cross_validated or NOT_KNOWN_APART * (
        build.subjects == WITHOUT_IDS
    )
    evaluation = Evaluation(
        task,
        build.subjects,
        design.description,
        judge.summary(outcomes),
        outcomes,
        build.left_out,
        flaw,
    )

    def encrypt(plain: bytes) -> bytes:
        assert build.key is not None
        return build.key.encrypt(plain, BUNDLE_CONTEXT)

    seen = Seen.of([each for each in patients if each.id not in design.final.test], build.key)
    card = classifier_card(manifest, trained, build.target, design, evaluation, build.credit)
    files = {SEEN: seen.model_dump_json().encode(), CARD: card.encode(), **trained.files(encrypt)}
    return Bundle.assemble(manifest, files), evaluation


def _trained(
    build: Build, patients: Sequence[TrainingPatient], split: Split, title: str
) -> Classifier:
    if (recipe := build.brief.recipe) is None:
        return train_classifier(build.brief, patients, split)
    checkpoint = build.checkpoints and build.checkpoints / f"{title.replace(' ', '-')}.safetensors"
    with progress(f"Training {title}", recipe.epochs, may_resume=True) as advance:
        return train_classifier(build.brief, patients, split, checkpoint, advance)
