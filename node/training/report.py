"""Writes an evaluation as one HTML page that needs no other file, as JSON and as a model card."""

import base64
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from handlers.contract.finding import percent
from models.bundle import MANIFEST, Bundle
from models.errors import HyoidError
from models.evaluation import plots
from node.base.private_files import make_folder, write_file
from node.report.drawing import greyscale, to_image, with_heat
from node.training.cards import TEMPLATES
from node.training.evaluation import Evaluation

PAGE, FIGURES, CARD = "evaluation.html", "evaluation.json", "model-card.md"
EXAMPLES_OF_A_KIND = 4
EXAMPLE_PIXELS = 288


def require_report_folder(folder: Path, bundle_folder: Path | None = None) -> None:
    if folder.is_file():
        raise HyoidError(f"{folder} is a file. The report needs a folder.")
    is_inside = bundle_folder and folder.resolve().is_relative_to(bundle_folder.resolve())
    if is_inside or (folder / MANIFEST).exists():
        raise HyoidError(f"The report cannot go in a model's own folder, such as {folder}.")


def write_report(folder: Path, bundle: Bundle, evaluation: Evaluation, card: str) -> None:
    answered = [each for each in evaluation.outcomes if each.source]
    truth = np.array([each.truth for each in answered])
    probabilities = np.array([each.verdict.probabilities for each in answered])
    summary = evaluation.summary
    page = TEMPLATES.get_template("evaluation.html").render(
        bundle=bundle,
        evaluation=evaluation,
        summary=summary,
        confusion=inline(plots.confusion_matrix(summary.classes, summary.confusion)),
        roc=inline(plots.roc_curves(summary, truth, probabilities)),
        calibration=inline(
            plots.calibration_plot(summary.classes, summary.positive, truth, probabilities)
        ),
        examples=list(_examples(evaluation)),
        with_text=[each.patient.row for each in answered if each.patient.has_burned_in_text],
    )
    figures = json.dumps(evaluation.as_json(bundle), indent=1) + "\n"
    write_files(folder, {PAGE: page, FIGURES: figures, CARD: card})


def write_files(folder: Path, texts: dict[str, str]) -> None:
    """For their owner alone: a report shows patients' images, or names patients."""
    make_folder(folder, texts)
    for name, text in texts.items():
        write_file(folder / name, text)


def _examples(evaluation: Evaluation) -> Iterator[dict[str, Any]]:
    """The errors and then the right answers, evenly from the surest to the least sure."""
    classes = evaluation.summary.classes
    mapped = [
        each
        for each in evaluation.outcomes
        if each.strongest and not each.patient.has_burned_in_text
    ]
    mapped.sort(key=lambda each: -each.verdict.probabilities[each.verdict.choice])
    for is_right in (False, True):
        kind = [each for each in mapped if each.is_right == is_right]
        for place in np.linspace(0, len(kind) - 1, min(len(kind), EXAMPLES_OF_A_KIND)):
            outcome = kind[round(place)]
            assert outcome.strongest is not None
            view, heat = outcome.strongest
            pixels, verdict = outcome.patient.scans[0][view], outcome.verdict
            is_photo, window = pixels.ndim == 3, evaluation.task.window
            beneath = to_image(pixels / 255) if is_photo else greyscale(pixels, *window)
            png = io.BytesIO()
            hu = None if is_photo else pixels
            with_heat(beneath, heat, (EXAMPLE_PIXELS,) * 2, is_photo, hu).save(png, "png")
            yield {
                "picture": inline(png.getvalue()),
                "row": outcome.patient.row,
                "is_right": is_right,
                "truth": outcome.patient.label,
                "answer": classes[verdict.choice],
                "probability": percent(verdict.probabilities[verdict.choice]),
                "is_indeterminate": len(verdict.possible) > 1,
            }


def inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
