"""One evaluation of one model, and its JSON form."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from handlers.contract.task import Task
from models.bundle import Bundle
from models.evaluation.outcomes import PatientOutcome
from models.evaluation.summary import Summary
from node.training.patients import LeftOut

WITHOUT_IDS = "images without patient ids"
NOT_KNOWN_APART = "without patient IDs, nobody is known to have been held out"
CROSS_VALIDATED = "cross-validation tests the recipe, and the bundle learnt from all its patients"
BY_REAL_IDS = "the model knows its training patients by real IDs, which a built cohort lacks"


@dataclass(frozen=True)
class Evaluation:
    task: Task
    subjects: str
    """Such as "patients"."""
    design: str
    summary: Summary
    outcomes: Sequence[PatientOutcome]
    left_out: LeftOut
    flaw: str = ""
    """Why it is no held-out test of the bundle itself."""

    def as_json(self, bundle: Bundle) -> dict[str, Any]:
        return {
            "model": bundle.manifest.name,
            "sha256": bundle.sha256,
            "task": self.task.name,
            "subjects": self.subjects,
            "design": self.design,
            **self.summary.model_dump(mode="json"),
            "left_out": self.left_out,
            "patients": [
                self._patient(o) for o in sorted(self.outcomes, key=lambda o: o.patient.row)
            ],
        }

    def _patient(self, outcome: PatientOutcome) -> dict[str, Any]:
        classes, verdict = self.summary.classes, outcome.source and outcome.verdict
        return {
            "row": outcome.patient.row,
            "truth": outcome.patient.label,
            "source": outcome.source,
            "label": verdict and classes[verdict.choice],
            "possible": verdict and [classes[k] for k in verdict.possible],
            "probabilities": verdict
            and dict(zip(classes, verdict.probabilities.tolist(), strict=True)),
        }
