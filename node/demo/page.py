"""The page that shows what came back."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydicom import Dataset

from handlers.staging.handler import StagingEvaluation
from models.bundle import Bundle
from node.demo.model import PHANTOMS
from node.demo.phantom import Lesion
from node.report.wording import percent


def write_page(
    out: Path, entry: dict[str, Any], lesion: Lesion, bundle: Bundle, report: Dataset
) -> Path:
    templates = Environment(
        loader=PackageLoader("node.demo"), autoescape=True, undefined=StrictUndefined
    )
    (finding,) = entry["findings"]
    peak = finding["heatmap_peak_lps_mm"]
    html = templates.get_template("index.html").render(
        finding=finding,
        probability=percent(finding["probabilities"][finding["label"]]),
        lesion=lesion,
        peak_distance_mm=peak and float(np.linalg.norm(peak - lesion.centre)),
        phantoms=PHANTOMS,
        evaluation=StagingEvaluation.model_validate(bundle.manifest.evaluation),
        heatmaps=[
            name for name in entry["files"] if name.startswith("heat") and name.endswith("png")
        ],
        report=list(_outline(report, 0)),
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
