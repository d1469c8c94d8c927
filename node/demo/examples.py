"""For each of the demo's models, a study that it has not seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydicom import Dataset

from handlers.contract.finding import percent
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


@dataclass(frozen=True)
class Shown:
    unseen: Unseen
    entry: dict[str, Any]
    report: Dataset
    source: str
    """The zip file that holds the study."""

    @property
    def finding(self) -> dict[str, Any] | None:
        return next(iter(self.entry["findings"]), None)

    @property
    def peak_distance_mm(self) -> float | None:
        peak, lesion = self.finding and self.finding["heatmap_peak_lps_mm"], self.unseen.lesion
        return float(np.linalg.norm(peak - lesion.centre)) if peak and lesion else None

    @property
    def heatmaps(self) -> list[str]:
        return [name for name in self.entry["files"] if "heatmap" in name and name.endswith("png")]


def write_page(out: Path, shown: list[Shown]) -> Path:
    templates = Environment(
        loader=PackageLoader("node.demo"), autoescape=True, undefined=StrictUndefined
    )
    html = templates.get_template("index.html").render(
        shown=shown, percent=percent, outline=_outline
    )
    (out / "index.html").write_text(html, "utf-8")
    return out / "index.html"


def _outline(item: Dataset, depth: int) -> Iterator[tuple[int, str, str]]:
    """(depth, name, value) for each item of an SR that a person would read."""
    for child in item.get("ContentSequence", []):
        match child.ValueType:
            case "TEXT":
                value = child.TextValue
            case "CODE":
                value = child.ConceptCodeSequence[0].CodeMeaning
            case "NUM":
                measured = child.MeasuredValueSequence[0]
                value = (
                    f"{measured.NumericValue} {measured.MeasurementUnitsCodeSequence[0].CodeValue}"
                )
            case "CONTAINER":
                value = ""
            case _:
                continue
        yield depth, child.ConceptNameCodeSequence[0].CodeMeaning, value
        yield from _outline(child, depth + 1)
