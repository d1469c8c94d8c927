"""Evaluations and live predictions put straight in a ledger, where a test needs many."""

import time
from datetime import date

from pydicom.uid import generate_uid

from handlers.contract.evidence import PredictionOutcome
from node.monitoring.predictions import Predicted, PredictionRecord
from node.registry import evidence
from node.storage.database.schema import Study

USUAL = {"scanner": "ACME One", "kernel": "SOFT", "slice thickness": "2.0 mm"}


def answer(label, sure=0.8):
    if label is None:
        return {}
    chances = {name: sure if name == label else 1 - sure for name in ("T1", "T3")}
    return {"label": label, "possible": [label], "probabilities": chances}


def evaluation(store, model, each_class=12, **changes):
    """In which it was always right."""
    replies = [
        PredictionOutcome(**answer(c), truth=c, traits=USUAL) for c in ("T1", "T3") * each_class
    ]
    fields = {
        "made_on": date.today(),
        "by": "the test",
        "data": "a test on planted",
        "cases": {"T1": each_class, "T3": each_class},
        "headline": "accuracy 100%",
        "beats_chance": True,
        "results": "## Results\n\n| figure | value |\n|---|---|\n| accuracy | 100% |",
        "replies": replies,
    }
    evidence.keep(store, model.name, model.sha256, evidence.Evidence(**fields | changes))


def prediction(store, model, label, traits=USUAL, patient_id=None, sure=0.8, **more):
    uid = generate_uid()
    named = {"model": model.name, "version": model.version, "model_state": model.state}
    said = PredictionRecord(handler=model.task, **named, **answer(label, sure), **more)
    kept = Predicted(
        findings=[said], assessed_at=time.time(), patient_id=patient_id or uid, traits=traits
    )
    digest = store.patient_digest(kept.patient_id)
    with store.database.writing() as session:
        study = Study(uid=uid, last_arrival_at=time.time(), patient_digest=digest)
        study.needs_work, study.outcome = False, "held"
        session.add(study)
        session.flush()
        kept.add_to(session, store.key, uid)
