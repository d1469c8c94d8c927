"""A survival model's scores: as a page, as JSON, as a card, and as each patient's prediction."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from handlers.kinds.survival.eligibility import sites_served
from handlers.kinds.survival.handler import fact, input_name
from handlers.kinds.survival.trained import SurvivalSettings
from models.bundle import CARD, Bundle, Manifest
from models.estimates import Estimate
from models.grid import Array
from models.survival import plots
from models.survival.calibration import CalibrationGroup, calibration_fault
from models.survival.explanation import rules_in
from models.survival.inputs import Row
from models.survival.metrics import SurvivalScores
from models.survival.model import COX, ENSEMBLE, FUZZY, STAGE_ALONE, SurvivalModel
from models.survival.outcomes import YEAR_ENDS
from models.survival.validation import DENSE, FOREST, SVM
from node.base.spreadsheets import inert
from node.cohort.survival_table import Followed, outcomes_of
from node.training.cards import TEMPLATES
from node.training.report import FIGURES, PAGE, inline, write_files

PREDICTIONS = "predictions.csv"
RISKS = ("very low", "low", "middling", "high", "very high")
TITLES = {
    ENSEMBLE: "this model",
    FUZZY: "its fuzzy network",
    COX: "ridge Cox",
    DENSE: "dense network",
    SVM: "RBF SVM",
    FOREST: "10-tree forest",
    STAGE_ALONE: "stage alone",
    "without_t": "this model, T missing",
    "without_n": "this model, N missing",
    "without_t_and_n": "this model, T and N missing",
}


@dataclass(frozen=True)
class SurvivalEvaluation:
    split: str
    scores: SurvivalScores
    of_the_assessed: Estimate | None
    """The C-index among the patients whom a node would not turn down."""
    calibration_of_the_assessed: list[CalibrationGroup]
    left_out: dict[str, int]
    seen_in_training: int
    absent: list[str]
    """The columns that the model reads, and that no row fills."""
    predictions: list[tuple[Followed, Array, str]]
    """Each patient, their curve, and why a node would not assess them."""
    rules: tuple[dict[str, Any], ...] = ()

    @property
    def calibration_fault(self) -> str:
        return calibration_fault(self.calibration_of_the_assessed)

    @property
    def local_headline(self) -> str:
        """Of the patients whom a node would assess. Calibration comes first."""
        told = [each.describe() for each in reversed(self.calibration_of_the_assessed)]
        c_index = self.of_the_assessed.describe() if self.of_the_assessed else "not defined"
        return "; ".join([*told, f"C-index {c_index}"])

    @property
    def headline(self) -> str:
        own, by_stage = (self.scores.models[name].c_index for name in (ENSEMBLE, STAGE_ALONE))
        calibration = "".join(
            f"; {each.years}-year survival was predicted as {each.predicted:.0%}, and was "
            f"{each.observed.value:.0%}"
            for each in self.scores.calibration_of_all[-1:]
        )
        return (
            f"In {self.split}: C-index {own.describe()}, against {by_stage.value:.2f} for stage "
            f"alone{calibration}."
        )

    def as_json(self) -> dict[str, Any]:
        own, assessed = self.scores.models[ENSEMBLE].c_index, self.of_the_assessed
        return {
            "split": self.split,
            "c_index": own.value,
            "c_index_interval": [own.low, own.high],
            "seen_in_training": self.seen_in_training,
            "inputs_absent": self.absent,
            "left_out": self.left_out,
            "c_index_of_the_assessed": assessed.model_dump() if assessed else None,
            "calibration_fault": self.calibration_fault,
            "rules": self.rules,
            **self.scores.model_dump(mode="json"),
        }

    def as_text(self) -> str:
        template = TEMPLATES.get_template("survival-results.md")
        return template.render(evaluation=self, scores=self.scores, titles=TITLES)


def rules_in_words(model: SurvivalModel, rows: Sequence[Row]) -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "risk": RISKS[rule.risk],
            "strength": rule.strength,
            "fires_most_for": [fact(name, rule.conditions) for name in rule.conditions],
        }
        for rule in rules_in(model, rows)
    )


def card(
    manifest: Manifest,
    settings: SurvivalSettings,
    model: SurvivalModel,
    evaluations: Iterable[SurvivalEvaluation],
    credit: str,
) -> str:
    about = TEMPLATES.get_template("survival-card.md").render(
        manifest=manifest,
        settings=settings,
        fitted=model.fitted,
        served=sites_served(settings),
        inputs=[input_name(each.name) for each in model.fitted.encoder.inputs],
        credit=credit,
    )
    return "\n".join([about, *(each.as_text() for each in evaluations)])


def write_report(folder: Path, bundle: Bundle, evaluation: SurvivalEvaluation) -> None:
    cohort, curves, _ = zip(*evaluation.predictions, strict=True)
    page = TEMPLATES.get_template("survival-evaluation.html").render(
        bundle=bundle,
        evaluation=evaluation,
        scores=evaluation.scores,
        titles=TITLES,
        calibration=inline(plots.calibration_plot(evaluation.scores.calibration)),
        kaplan_meier=inline(plots.kaplan_meier_plot(np.array(curves), outcomes_of(cohort))),
    )
    writer = csv.writer(predictions := io.StringIO())
    writer.writerow(["patient_id", *(f"alive_at_{m}_months" for m in YEAR_ENDS), "not_assessed"])
    for patient, curve, refusal in evaluation.predictions:
        writer.writerow([inert(patient.written_id), *curve.round(6), refusal])
    texts = {
        PAGE: page,
        FIGURES: json.dumps(evaluation.as_json(), indent=1) + "\n",
        CARD: f"{bundle.contents[CARD].decode()}\n{evaluation.as_text()}",
        PREDICTIONS: predictions.getvalue(),
    }
    write_files(folder, texts)
