"""Puts an evaluation in the node's ledger, where an approval can rest on it."""

import logging
from datetime import date
from pathlib import Path

from handlers.geometry.images import Modality
from models.bundle import Bundle
from models.evaluation.outcomes import PatientOutcome
from models.evaluation.summary import Summary
from node.registry.evidence import Evidence, PredictionOutcome, keep
from node.storage import audit
from node.storage.store import Store
from node.training.cards import results_section
from node.training.evaluation import Evaluation
from node.training.survival_report import SurvivalEvaluation

log = logging.getLogger(__name__)

CHANCE = 0.5
"""Of an AUC, and of a C-index."""


def keep_evaluation(
    store: Store, bundle: Bundle, evaluation: Evaluation, cohort: Path, locator: Bundle
) -> None:
    summary, auc = evaluation.summary, evaluation.summary.auc
    is_located = evaluation.task.modality == Modality.CT and bundle.manifest.settings["plan"]
    evidence = Evidence(
        made_on=date.today(),
        by=audit.account(),
        data=f"a test on {cohort.resolve().name}",
        cases=dict(zip(summary.classes, map(sum, summary.confusion), strict=True)),
        headline=_headline(summary),
        # A threshold set for sensitivity can lose to the commonest class and still rank well.
        beats_chance=summary.beats_guessing or bool(auc and auc.low > CHANCE),
        flaw=evaluation.flaw,
        locator=locator.sha256 if is_located else None,
        results=results_section(evaluation),
        replies=[_reply(each, summary.classes) for each in evaluation.outcomes],
    )
    keep(store, bundle.manifest.name, bundle.sha256, evidence)
    if evidence.flaw:
        log.warning("this evaluation cannot support an approval: %s", evidence.flaw)


def keep_survival_evaluation(store: Store, bundle: Bundle, evaluation: SurvivalEvaluation) -> None:
    """Of the patients whom a node would assess."""
    died = [patient.died for patient, _, refusal in evaluation.predictions if not refusal]
    c_index = evaluation.of_the_assessed
    evidence = Evidence(
        made_on=date.today(),
        by=audit.account(),
        data=evaluation.split,
        cases={"died": sum(died), "alive": len(died) - sum(died)},
        headline=evaluation.local_headline,
        beats_chance=bool(c_index and c_index.low > CHANCE),
        calibration_fault=evaluation.calibration_fault,
        flaw="the model learnt from some of its patients" if evaluation.seen_in_training else "",
        results=evaluation.as_text(),
    )
    keep(store, bundle.manifest.name, bundle.sha256, evidence)


def _headline(summary: Summary) -> str:
    told = [f"accuracy {summary.accuracy.describe('.0%')}"]
    if summary.sets and (share := summary.sets.indeterminate.value):
        told[0] += f", taking the likeliest class of the {share:.0%} that were indeterminate"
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
