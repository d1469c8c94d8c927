"""Trains the demo's models, from scratch, on phantoms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from handlers.catalogue import TASKS
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.geometry.images import Endoscopy, Photo, Scan, ViewPlan
from handlers.kinds.classifier.building import Build, build_bundle, training_spec
from handlers.kinds.classifier.handler import record_row
from handlers.kinds.classifier.options import ClassifierOptions
from handlers.kinds.classifier.split_plan import split_plan_for
from handlers.kinds.locator.locating import locate
from models.bundle import Bundle
from models.classifier.patient import TrainingPatient
from models.locator.locator import Locator
from models.segmenter.settings import SEGMENTATION
from node.base import progress
from node.base.progress import each_with_progress
from node.demo.nose import LOOKS, make_frame
from node.demo.phantom import DIAMETERS_MM, Neck
from node.demo.records import clinic_note
from node.demo.segmenter import train_demo_segmenter
from node.storage.keys import SiteKey

NECKS, FRAMES = 42, 105
"""Training uses the seeds below these numbers. Any other seed gives an unseen phantom."""
PIXELS_MM = (0.75, 1.5, 1.5, 1.5, 1.5)
"""Coarse necks are quick to make, but a model trained on them alone would abstain on fine ones."""
CREDIT = "Synthetic necks and endoscopic frames, each with one round lesion, and synthetic notes."


@dataclass(frozen=True)
class Lesson:
    """How one demo model is trained. Its views are smaller than the task's own, for speed."""

    labels: tuple[str, ...]
    plan: ViewPlan
    epochs: int


LESSONS = {
    "staging": Lesson(tuple(DIAMETERS_MM), ViewPlan(count=20, pixels=64, field_mm=144), 32),
    "cartilage": Lesson(("no invasion", "invasion"), ViewPlan(count=6, pixels=64, field_mm=96), 24),
    "resectability": Lesson(
        ("resectable upfront", "borderline"), ViewPlan(count=4, pixels=64, field_mm=176), 24
    ),
    "endoscopy": Lesson(tuple(LOOKS), ViewPlan(pixels=64), 30),
}


def train_demo_models(locator: Locator, key: SiteKey) -> dict[str, Bundle]:
    cohorts = phantom_cohorts(locator)
    bundles = {name: _bundle(name, patients, key) for name, patients in cohorts.items()}
    return {SEGMENTATION: train_demo_segmenter(), **bundles}


def phantom_cohorts(locator: Locator) -> Mapping[str, list[TrainingPatient]]:
    cohorts: dict[str, list[TrainingPatient]] = {name: [] for name in LESSONS}

    def label_of(name: str, seed: int) -> str:
        return LESSONS[name].labels[seed // 2 % len(LESSONS[name].labels)]

    def add(name: str, seed: int, images: Scan | Endoscopy) -> None:
        pixels = TASKS[name].prepare(Case(images), LESSONS[name].plan).pixels
        patient = TrainingPatient(f"phantom-{seed}", label_of(name, seed), (pixels,))
        if TASKS[name].reads_notes:
            notes = [clinic_note(patient.label, seed)]
            patient = replace(patient, record=record_row(notes, None, None, Site.OROPHARYNX))
        cohorts[name].append(patient)

    for seed in each_with_progress("Making and locating phantoms", range(NECKS)):
        neck, anatomy = Neck(seed, PIXELS_MM[seed % len(PIXELS_MM)]), None
        for name in ("staging", "cartilage", "resectability"):
            volume = neck.with_lesion(label_of(name, seed), ("left", "right")[seed % 2]).volume()
            anatomy = anatomy or locate(volume, locator)  # slow, so done once for each neck
            add(name, seed, Scan(volume, anatomy))
    for seed in range(FRAMES):
        frame = make_frame(seed, label_of("endoscopy", seed))
        add("endoscopy", seed, Endoscopy((Photo(frame.copy),)))
    return cohorts


def _bundle(name: str, patients: list[TrainingPatient], key: SiteKey) -> Bundle:
    task, lesson = TASKS[name], LESSONS[name]
    target = task.target(None, lesson.labels)
    classes = target.in_order(lesson.labels)
    options = ClassifierOptions(backbone=["small"], epochs=lesson.epochs, batch=3)
    spec = training_spec(
        options, task, target, classes, options.resolved(task, target, classes).recipe
    )
    build = Build(
        f"demo-{name}",
        task,
        target,
        lesson.plan,
        spec,
        key,
        progress,
        8,
        CREDIT,
        "phantoms",
        demo=True,
    )
    return build_bundle(build, patients, split_plan_for(patients, "patient", None, options.seed))[0]
