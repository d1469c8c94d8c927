"""The demo's example studies, and the files and page that show their results."""

import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

from handlers.contract.finding import percent
from handlers.contract.outlines import Outlines
from handlers.questions.endoscopy import CARCINOMA
from models.segmenter.settings import SEGMENTATION
from node.demo.nose import make_frame
from node.demo.phantom import Lesion, Neck
from node.demo.records import fhir_resources, follow_up_resources
from node.demo.scanner import earlier_listing, listing, photograph, scan
from node.fhir.source import Json
from node.imaging.parsing import encode, parse
from node.registry.model_info import BRIEF
from node.report.brief_wording import in_a_line
from node.report.header import FIRST_SERIES_NUMBER
from node.report.structured_report import REPORT_SERIES_NUMBER
from node.report.study_entry import FindingEntry, StudyEntry
from node.storage.overview import stored_results
from node.storage.store import Store

SEED = 1000
NECKS = {
    "staging": ("T2", "left"),
    "cartilage": ("invasion", "right"),
    "resectability": ("borderline", "left"),
}
EARLIER_STUDIES = (
    ("MR", "MR neck", 445),
    ("PT", "PET whole body", 250),
    ("CT", "CT neck", 180),
    ("CT", "CT chest", 180),
)


@dataclass(frozen=True)
class Example:
    """A study for one of the demo's models, which was not trained on it."""

    task: str
    images: list[Dataset]
    chart: list[Json]
    truth: str
    lesion: Lesion | None = None
    earlier: tuple[tuple[str, str, int], ...] = ()
    """The modality, description and age in days of the patient's other studies."""

    @property
    def listings(self) -> list[Dataset]:
        image = self.images[0]
        return [listing(image), *(earlier_listing(image, *each) for each in self.earlier)]


def example_studies() -> Iterator[Example]:
    # Its chart understates the T category, so that the report has a disagreement to show.
    phantom, _ = Neck(SEED, 0.75).with_nodes("T3", "left")
    images, chart = (
        scan(phantom.ct, patient_id="PHANTOM-0"),
        fhir_resources("T2", SEED, "PHANTOM-0"),
    )
    truth = f"{phantom.lesion.describe()}, with three nodes; the chart says T2"
    yield Example(SEGMENTATION, images, chart, truth, phantom.lesion)
    for number, (task, (label, side)) in enumerate(NECKS.items(), 1):
        phantom, patient = Neck(SEED + number, 0.75).with_lesion(label, side), f"PHANTOM-{number}"
        images, chart = scan(phantom.ct, patient_id=patient), fhir_resources(label, SEED, patient)
        yield Example(task, images, chart, phantom.lesion.describe(), phantom.lesion)
    frames = [make_frame(SEED + k, c) for k, c in enumerate(("normal", CARCINOMA, "normal"))]
    images, chart = photograph(frames, "PHANTOM-4"), fhir_resources(CARCINOMA, SEED, "PHANTOM-4")
    yield Example("endoscopy", images, chart, f"{CARCINOMA} in image 2 of 3")
    # No image model assesses a treated neck, so the brief leads its summary.
    images = scan(Neck(SEED + 5, 0.75).without_lesion(), patient_id="PHANTOM-5")
    chart = follow_up_resources("PHANTOM-5", images[0].AccessionNumber)
    truth = "a follow-up scan, 14 months after surgery for a pT2 pN1 cancer of the left tonsil"
    yield Example(BRIEF, images, chart, truth, earlier=EARLIER_STUDIES)


@dataclass(frozen=True)
class ExampleResult:
    """What the PACS received for an example. `source` names the zip file of its study."""

    example: Example
    entry: StudyEntry
    report: Dataset
    source: str

    @property
    def finding(self) -> FindingEntry | None:
        return next((e for e in self.entry.findings if e.handler == self.example.task), None)

    @property
    def peak_distance_mm(self) -> float | None:
        peak, lesion = getattr(self.finding, "heatmap_peak_lps_mm", None), self.example.lesion
        return float(np.linalg.norm(peak - lesion.centre)) if peak and lesion else None

    @property
    def pictures(self) -> list[str]:
        """The key images or the heatmaps that its own model made."""
        own = "-outline-" if self.example.task == SEGMENTATION else "-heatmap-"
        return [name for name in self.entry.files if own in name and name.endswith(".png")]


def save_result(example: Example, received: list[bytes], store: Store, out: Path) -> ExampleResult:
    """Writes to `out` the study, the results that the PACS received, and a PNG of each picture."""
    study_uid = example.images[0].StudyInstanceUID
    entry = StudyEntry.from_json(stored_results(store, study_uid))
    entry.files = []
    results = [(r, file) for file in received if (r := parse(file)).StudyInstanceUID == study_uid]
    for result, file in results:
        name = f"{example.task}-{_name_of(result, entry)}"
        if result.SOPClassUID == SecondaryCaptureImageStorage:
            Image.fromarray(result.pixel_array).save(out / f"{name}.png")
            entry.files.append(f"{name}.png")
        (out / f"{name}.dcm").write_bytes(file)
        entry.files.append(f"{name}.dcm")
    source = "phantom.zip" if example.task == "staging" else f"phantom-{example.task}.zip"
    with zipfile.ZipFile(out / source, "w") as zipped:
        for image in example.images:
            zipped.writestr(f"{image.InstanceNumber:03}.dcm", encode(image))
    return ExampleResult(example, entry, results[0][0], source)


def _name_of(result: Dataset, entry: StudyEntry) -> str:
    if result.Modality == "SEG":
        return "outlines"
    if result.Modality == "SR":
        return "report" if result.SeriesNumber == REPORT_SERIES_NUMBER else "measurements"
    if not (place := result.SeriesNumber - FIRST_SERIES_NUMBER):
        return "summary"
    is_outline = place == 1 and entry.findings[0].kind == Outlines.kind
    return f"{'outline' if is_outline else 'heatmap'}-{result.InstanceNumber}"


def write_page(out: Path, shown: list[ExampleResult]) -> Path:
    loader = PackageLoader("node.demo")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    template = templates.get_template("index.html")
    html = template.render(shown=shown, percent=percent, in_a_line=in_a_line, outline=_outline)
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
                unit = measured.MeasurementUnitsCodeSequence[0].CodeValue
                value = f"{measured.NumericValue} {unit}"
            case "CONTAINER":
                value = ""
            case _:
                continue
        yield depth, child.ConceptNameCodeSequence[0].CodeMeaning, value
        yield from _outline(child, depth + 1)
