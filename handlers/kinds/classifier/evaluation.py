"""A classifier's results on a cohort: as text, as a page, as JSON and as evidence."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from handlers.contract.evidence import CHANCE, Evidence, PredictionOutcome
from handlers.contract.finding import percent
from handlers.contract.task import Task
from handlers.geometry.shading import greyscale, to_image, with_heat
from handlers.kinds.classifier.verdict import TRENDS, ModelVerdict, named
from handlers.kinds.common.cards import describe_left_out, inline, render
from handlers.kinds.common.protocol import (
    Evaluation,
    LeftOut,
)
from models.bundle import Bundle
from models.evaluation import plots
from models.evaluation.baseline import Baseline
from models.evaluation.learning_curve import LearningCurve
from models.evaluation.outcomes import PatientOutcome
from models.evaluation.summary import Summary

WITHOUT_IDS = "images without patient ids"
NOT_KNOWN_APART = "without patient IDs, nobody is known to have been held out"
CROSS_VALIDATED = "cross-validation tests the recipe, and the bundle learnt from all its patients"
EXAMPLES_OF_A_KIND, EXAMPLE_PIXELS = 4, 288
ANSWERS_FROM = {
    "image": "images",
    "record": "notes",
    "fused": "images and notes",
    "record_knn": "notes, nearest neighbours (KNN)",
    "record_logistic": "notes, logistic regression",
    "fused_mean": "both, weighted mean",
    "fused_vote": "both, weighted vote",
}


@dataclass(frozen=True)
class ClassifierEvaluation:
    """One classifier's answers for a set of test patients, and the figures that follow."""

    task: Task
    subjects: str
    """Such as "patients"."""
    design: str
    summary: Summary
    outcomes: Sequence[PatientOutcome]
    verdict: ModelVerdict
    left_out: LeftOut
    flaw: str = ""
    """Why it does not count as a held-out test of the bundle itself."""
    is_imported: bool = False
    baseline: Baseline | None = None
    curve: LearningCurve | None = None
    """These two need the training patients, so only the test that follows training has them."""

    def as_text(self) -> str:
        return self._render("results.md")

    def for_the_node(self, bundle: Bundle, cohort: Path) -> Evaluation:
        summary, text = self.summary, self.as_text()
        evidence = Evidence(
            data=f"a test on {cohort.resolve().name}",
            cases=dict(zip(summary.classes, map(sum, summary.confusion), strict=True)),
            headline=_headline(summary),
            # A threshold set for sensitivity can lose to the commonest class and still rank well.
            beats_chance=summary.beats_guessing or bool(summary.auc and summary.auc.low > CHANCE),
            flaw=self.flaw,
            results=text,
            replies=[_reply(each, summary.classes) for each in self.outcomes],
        )
        reads_images = bundle.manifest.settings["plan"] is not None
        return Evaluation(
            self._as_json(bundle),
            text,
            evidence,
            reads_images,
            partial(self._page, bundle),
            verdict=f"{self.verdict.text}\n{self.verdict.next_step}",
        )

    def _page(self, bundle: Bundle) -> str:
        summary, answered = self.summary, [each for each in self.outcomes if each.source]
        truth = np.array([each.truth for each in answered])
        probabilities = np.array([each.verdict.probabilities for each in answered])
        calibration = plots.calibration_plot(
            summary.classes, summary.positive, truth, probabilities
        )
        aucs = {each.patients: each.auc for each in self.curve.points} if self.curve else {}
        baseline = self.baseline.auc.value if self.baseline else None
        return self._render(
            "evaluation.html",
            bundle=bundle,
            confusion=inline(plots.confusion_matrix(summary.classes, summary.confusion)),
            roc=inline(plots.roc_curves(summary, truth, probabilities)),
            calibration=inline(calibration),
            curve=aucs and inline(plots.learning_curve(aucs, baseline)),
            examples=list(_examples(self)),
            with_text=[each.patient.row for each in answered if each.patient.has_burned_in_text],
        )

    def _render(self, template: str, **values: object) -> str:
        values |= {"answers_from": ANSWERS_FROM, "left_out": describe_left_out(self.left_out)}
        values |= {"named": named, "trends": TRENDS}
        return render(template, evaluation=self, summary=self.summary, **values)

    def _as_json(self, bundle: Bundle) -> dict[str, Any]:
        return {
            "model": bundle.manifest.name,
            "sha256": bundle.sha256,
            "task": self.task.name,
            "subjects": self.subjects,
            "design": self.design,
            "verdict": self.verdict.model_dump(mode="json"),
            **self.summary.model_dump(mode="json"),
            "baseline": self.baseline and self.baseline.model_dump(mode="json"),
            "learning_curve": self.curve and self.curve.model_dump(mode="json"),
            "left_out": self.left_out,
            "patients": [
                self._patient(o) for o in sorted(self.outcomes, key=lambda o: o.patient.row)
            ],
        }

    def _patient(self, outcome: PatientOutcome) -> dict[str, Any]:
        reply = _reply(outcome, self.summary.classes)
        return {
            "row": outcome.patient.row,
            "truth": reply.truth,
            "source": outcome.source,
            "label": reply.label,
            "possible": reply.possible or None,
            "probabilities": reply.probabilities or None,
        }


def _examples(evaluation: ClassifierEvaluation) -> Iterator[dict[str, Any]]:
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
            view, heat = outcome.strongest[0], np.asarray(outcome.strongest[1])
            pixels, verdict = np.asarray(outcome.patient.scans[0])[view], outcome.verdict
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


def _headline(summary: Summary) -> str:
    told = [f"accuracy {summary.accuracy.describe('.0%')}"]
    if summary.sets and (share := summary.sets.indeterminate.value):
        told.append(f"{share:.0%} were indeterminate, and were scored by their likeliest class")
    if share := summary.abstained.value:
        told.append(f"it abstained on {share:.0%}")
    if summary.auc:
        told.append(f"AUC {summary.auc.describe()}")
    return "; ".join(told)


def _reply(outcome: PatientOutcome, classes: list[str]) -> PredictionOutcome:
    reply = PredictionOutcome(truth=outcome.patient.label, traits=dict(outcome.patient.traits))
    if outcome.source:
        verdict = outcome.verdict
        reply.label = classes[verdict.choice]
        reply.possible = [classes[k] for k in verdict.possible]
        reply.probabilities = dict(zip(classes, verdict.probabilities.tolist(), strict=True))
    return reply
