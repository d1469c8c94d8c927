"""The page that shows what came back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydicom import Dataset

from handlers.contract.finding import percent
from node.demo.unseen import Unseen
from node.report.study_entry import FindingEntry, StudyEntry


@dataclass(frozen=True)
class Shown:
    unseen: Unseen
    entry: StudyEntry
    report: Dataset
    source: str
    """The zip file that holds the study."""

    @property
    def finding(self) -> FindingEntry | None:
        return next(iter(self.entry.findings), None)

    @property
    def peak_distance_mm(self) -> float | None:
        peak, lesion = getattr(self.finding, "heatmap_peak_lps_mm", None), self.unseen.lesion
        return float(np.linalg.norm(peak - lesion.centre)) if peak and lesion else None

    @property
    def heatmaps(self) -> list[str]:
        return [name for name in self.entry.files if "heatmap" in name and name.endswith("png")]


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
