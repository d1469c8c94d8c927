"""For each of the demo's models, a study that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass

from pydicom import Dataset

from handlers.questions.endoscopy import CARCINOMA
from node.demo.nose import make_frame
from node.demo.phantom import Lesion, Neck
from node.demo.records import fhir_resources
from node.demo.scanner import photograph, scan
from node.fhir.source import Json

SEED = 1000
NECKS = {
    "staging": ("T2", "left"),
    "cartilage": ("invasion", "right"),
    "resectability": ("borderline", "left"),
}


@dataclass(frozen=True)
class Unseen:
    task: str
    images: list[Dataset]
    chart: list[Json]
    truth: str
    lesion: Lesion | None = None


def unseen_studies() -> Iterator[Unseen]:
    for number, (task, (label, side)) in enumerate(NECKS.items(), 1):
        phantom, patient = Neck(SEED + number, 0.75).with_lesion(label, side), f"PHANTOM-{number}"
        images, chart = scan(phantom.ct, patient_id=patient), fhir_resources(label, SEED, patient)
        yield Unseen(task, images, chart, phantom.lesion.describe(), phantom.lesion)
    frames = [make_frame(SEED + k, c) for k, c in enumerate(("normal", CARCINOMA, "normal"))]
    images, chart = photograph(frames, "PHANTOM-4"), fhir_resources(CARCINOMA, SEED, "PHANTOM-4")
    yield Unseen("endoscopy", images, chart, f"{CARCINOMA} in image 2 of 3")
