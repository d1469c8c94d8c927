"""A survival model's scores: as a page, as JSON, as evidence, and as each patient's prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from handlers.contract.evidence import CHANCE, Evidence
from handlers.kinds.common.cards import inline, render
from handlers.kinds.common.protocol import Evaluation
from handlers.kinds.survival.facts import Followed, outcomes_of
from handlers.kinds.survival.handler import fact
from models.bundle import Bundle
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
    """One survival model's results on one cohort."""

    split: str
    scores: SurvivalScores
    of_the_assessed: Estimate | None
    """The C-index among the patients whom a node would assess."""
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
        """The calibration and the C-index, among the patients whom a node would assess."""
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
        return render("survival-results.md", evaluation=self, scores=self.scores, titles=TITLES)

    def for_the_node(self, bundle: Bundle) -> Evaluation:
        died = [patient.died for patient, _, refusal in self.predictions if not refusal]
        evidence = Evidence(
            data=self.split,
            cases={"died": sum(died), "alive": len(died) - sum(died)},
            headline=self.local_headline,
            beats_chance=bool(self.of_the_assessed and self.of_the_assessed.low > CHANCE),
            calibration_fault=self.calibration_fault,
            flaw="the model learnt from some of its patients" if self.seen_in_training else "",
            results=self.as_text(),
        )
        header = ["patient_id", *(f"alive_at_{m}_months" for m in YEAR_ENDS), "not_assessed"]
        rows = [[each.written_id, *curve.round(6), why] for each, curve, why in self.predictions]
        return Evaluation(
            self.as_json(),
            evidence.results,
            evidence,
            reads_images=False,
            page=partial(self._page, bundle),
            tables={PREDICTIONS: [header, *rows]},
            notes=list(self._notes()),
        )

    def _notes(self) -> Iterator[str]:
        if self.seen_in_training:
            yield f"No test: the model learnt from {self.seen_in_training} of these patients."
        if self.absent:
            yield f"No row has a value under {', '.join(self.absent)}."
        if self.calibration_fault:
            yield "`hyoid models recalibrate` can fit it to these patients."
        yield f"Each patient's estimate is in {PREDICTIONS}, beside the full evaluation."

    def _page(self, bundle: Bundle) -> str:
        cohort, curves, _ = zip(*self.predictions, strict=True)
        return render(
            "survival-evaluation.html",
            bundle=bundle,
            evaluation=self,
            scores=self.scores,
            titles=TITLES,
            calibration=inline(plots.calibration_plot(self.scores.calibration)),
            kaplan_meier=inline(plots.kaplan_meier_plot(np.array(curves), outcomes_of(cohort))),
        )


def rules_in_words(model: SurvivalModel, rows: Sequence[Row]) -> tuple[dict[str, Any], ...]:
    return tuple(
        {
            "risk": RISKS[rule.risk],
            "strength": rule.strength,
            "fires_most_for": [fact(name, rule.conditions) for name in rule.conditions],
        }
        for rule in rules_in(model, rows)
    )
