"""Trains the demo's models, from scratch, on phantoms."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from handlers.catalogue import TASKS
from handlers.contract.case import Case
from handlers.contract.images import Endoscopy, Photo, Plan, Scan
from handlers.contract.sites import Site
from handlers.locating import locate
from handlers.notes import record_row
from models.bundle import Bundle
from models.classifier.patient import Patient
from models.classifier.training import Brief
from models.locator.locator import Locator
from node.demo.nose import LOOKS, make_frame
from node.demo.phantom import DIAMETERS_MM, Neck
from node.demo.records import clinic_note
from node.progress import each_with_progress
from node.storage.keys import SiteKey
from node.training.building import Build, build_bundle
from node.training.choices import Choices
from node.training.design import design_for

NECKS, FRAMES = 42, 105
"""They have the seeds below these numbers; any other seed gives an unseen phantom."""
PIXELS_MM = (0.75, 1.5, 1.5, 1.5, 1.5)
"""Coarse necks are quick to make, but a model that met no fine one would abstain on them."""
CREDIT = "Synthetic necks and endoscopic frames, each with one round lesion, and synthetic notes."


@dataclass(frozen=True)
class Lesson:
    """Smaller views than the task's own, for speed."""

    labels: tuple[str, ...]
    plan: Plan
    epochs: int


LESSONS = {
    "staging": Lesson(tuple(DIAMETERS_MM), Plan(count=20, pixels=64, field_mm=144), 32),
    "cartilage": Lesson(("no invasion", "invasion"), Plan(count=6, pixels=64, field_mm=96), 24),
    "resectability": Lesson(
        ("resectable upfront", "borderline"), Plan(count=4, pixels=64, field_mm=176), 24
    ),
    "endoscopy": Lesson(tuple(LOOKS), Plan(pixels=64), 30),
}


def train_demo_models(locator: Locator, key: SiteKey) -> dict[str, Bundle]:
    cohorts = phantom_cohorts(locator)
    return {name: _bundle(name, patients, key) for name, patients in cohorts.items()}


def phantom_cohorts(locator: Locator) -> Mapping[str, list[Patient]]:
    cohorts: dict[str, list[Patient]] = {name: [] for name in LESSONS}

    def label_of(name: str, seed: int) -> str:
        return LESSONS[name].labels[seed // 2 % len(LESSONS[name].labels)]

    def add(name: str, seed: int, images: Scan | Endoscopy) -> None:
        pixels = TASKS[name].prepare(Case(images), LESSONS[name].plan).pixels
        patient = Patient(f"phantom-{seed}", label_of(name, seed), (pixels,))
        if TASKS[name].reads_notes:
            notes = [clinic_note(patient.label, seed)]
            patient = replace(patient, record=record_row(notes, None, None, Site.OROPHARYNX))
        cohorts[name].append(patient)

    for seed in each_with_progress("Making and locating phantoms", range(NECKS)):
        neck, anatomy = Neck(seed, PIXELS_MM[seed % len(PIXELS_MM)]), None
        for name in ("staging", "cartilage", "resectability"):
            volume = neck.with_lesion(label_of(name, seed), ("left", "right")[seed % 2]).volume()
            anatomy = anatomy or locate(volume, locator)  # once a neck, as it is the slow step
            add(name, seed, Scan(volume, anatomy))
    for seed in range(FRAMES):
        frame = make_frame(seed, label_of("endoscopy", seed))
        add("endoscopy", seed, Endoscopy((Photo(frame.copy),)))
    return cohorts


def _bundle(name: str, patients: list[Patient], key: SiteKey) -> Bundle:
    task, lesson = TASKS[name], LESSONS[name]
    target = task.target(None, lesson.labels)
    classes = target.in_order(lesson.labels)
    choices = Choices(backbones=["small"], epochs=lesson.epochs, batch=3)
    brief = Brief(
        classes, choices.resolved(task, target, classes).recipe, choices.aims(task, target, classes)
    )
    build = Build(
        f"demo-{name}", task, target, lesson.plan, brief, key, 8, CREDIT, "phantoms", demo=True
    )
    return build_bundle(build, patients, design_for(patients, "patient", None, choices.seed))[0]
