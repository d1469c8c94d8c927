"""Local calibration: testing it, refitting it, and what a report may then say."""

import json
from datetime import date

import ehr
import needs
import numpy as np
import pandas as pd
import pytest
from driving import hyoid, write_config
from ehr import as_resources, document, procedure

from handlers.errors import NotAssessedError
from handlers.kinds.survival import training
from handlers.kinds.survival.recalibration import recalibrate
from models.bundle import Bundle
from models.errors import HyoidError
from models.shipped import shipped_bundle
from node.analysis.loading import load_model
from node.cli.options import open_node
from node.demo.peers import free_port
from node.registry.eligibility import approve
from node.registry.installed import Registry
from node.training.commands import keep_evidence
from node.training.context import NodeContext
from scripts import survival_tables

BEFORE, ORAL = "survival-pretreatment", "survival-oral"
MOUTH = {"age": "60", "sex": "male", "site": "oral cavity", "t": "T3", "n": "N2b", "m": "M0"}
MOUTH |= {"ajcc_edition": 7, "margin": "negative"}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hospitals")
    for name, source in (("quebec", "quebec.csv"), ("hancock", "hancock")):
        survival_tables.write_table(name, needs.data(f"clinical/{source}"), folder / f"{name}.csv")
    return {BEFORE: folder / "quebec.csv", ORAL: folder / "hancock.csv"}


@pytest.fixture
def config(tmp_path):
    path = write_config(tmp_path, free_port())
    hyoid("init", tmp_path)
    return path


def reported(store, name=ORAL, row=MOUTH):
    registry = Registry(store)
    model = registry.find(name)
    return ehr.estimate(
        load_model(registry.bundle(model), None),
        *as_resources(row, pathologic=name == ORAL),
        local_test=model.local_test,
        is_calibrated=model.is_calibrated,
    )


@pytest.mark.parametrize("name", [BEFORE, ORAL])
def test_at_another_hospital_the_held_out_prediction_comes_within_the_observed(tables, name):
    before = training.evaluate(shipped_bundle(name), tables[name], NodeContext(), False)
    made = recalibrate(shipped_bundle(name), tables[name], NodeContext())
    assert "too low" in before.calibration_fault and not made.evaluation.calibration_fault
    for each in made.evaluation.scores.calibration_of_all:
        assert each.observed.low < each.predicted < each.observed.high
    after = training.evaluate(made.bundle, tables[name], NodeContext(), False)
    assert after.seen_in_training == made.evaluation.scores.n
    assert after.of_the_assessed.value == pytest.approx(before.of_the_assessed.value, abs=0.003)
    assert name == ORAL or before.as_json()["c_index"] > 0.70
    again = recalibrate(made.bundle, tables[name], NodeContext()).bundle
    assert again.contents["survival.json"] == made.bundle.contents["survival.json"]


def test_approval_needs_calibration_and_recalibrating_gives_it(tables, config, tmp_path):
    settings, store = open_node(config)
    given = ("--cohort", tables[BEFORE], "--config", config)
    hyoid("evaluate", BEFORE, *given, "--out", tmp_path / "report")
    page = (tmp_path / "report/evaluation.html").read_text()
    assert page.count("data:image/png") == 2 and "not acceptable" in page and "very high" in page
    with pytest.raises(HyoidError, match=r"5-year survival was \d+ points too low.*recalibrate"):
        approve(store, settings.models, BEFORE, "A. Person")
    first = reported(store, BEFORE)
    assert first.performance.startswith("Tested at this hospital, in a test on quebec.csv: 5-year")

    told = hyoid("models", "recalibrate", BEFORE, *given, "--out", tmp_path / "ours").stdout
    assert "cross-validated" in told
    hyoid("models", "install", tmp_path / "ours", "--config", config)
    approved = approve(store, settings.models, BEFORE, "A. Person")
    assert approved.sha256 == Bundle.read(tmp_path / "ours").sha256
    assert reported(store, BEFORE).survival[5].value > first.survival[5].value + 0.1


def test_the_oral_model_gives_a_risk_group_until_it_is_recalibrated(tables, config):
    settings, store = open_node(config)
    bundle, prognosis = shipped_bundle(ORAL), reported(store)
    assert (prognosis.survival, prognosis.probabilities) == ({}, {})
    assert "%" not in str(prognosis) and "too low" in prognosis.performance
    early = MOUTH | {"t": "T1", "n": "N0"}
    assert (reported(store, row=early).label, prognosis.label) == ("lower risk", "higher risk")

    tested = training.evaluate(bundle, tables[ORAL], NodeContext(), False)
    keep_evidence(bundle, tested.for_the_node(bundle), NodeContext(store))
    approve(store, settings.models, ORAL, "A. Person", override="we know")
    assert reported(store).risk_group

    handler = load_model(recalibrate(bundle, tables[ORAL], NodeContext()).bundle, None)
    prognosis = ehr.estimate(handler, *as_resources(MOUTH, pathologic=True))
    assert prognosis.survival and prognosis.performance.startswith("Recalibrated on hancock.csv")


def test_or_until_it_passes_a_local_test(tables, config, tmp_path):
    """At a simulated hospital whose patients die as it predicts."""
    _, store = open_node(config)
    bundle, rows = shipped_bundle(ORAL), pd.concat([pd.read_csv(tables[ORAL])] * 3)
    predicted = training.evaluate(bundle, tables[ORAL], NodeContext(), False).predictions
    curve = {int(patient.id): each for patient, each, _ in predicted}
    draws = np.random.default_rng(0).uniform(size=len(rows))
    years = np.array([(curve[i] > u).sum() for i, u in zip(rows["patient_id"], draws, strict=True)])
    rows = rows.assign(patient_id=range(len(rows)), months=12 * years + 6, died=1 * (years < 5))
    rows.to_csv(tmp_path / "ours.csv", index=False)
    tested = training.evaluate(bundle, tmp_path / "ours.csv", NodeContext(), False)
    keep_evidence(bundle, tested.for_the_node(bundle), NodeContext(store))
    assert reported(store).survival and reported(store).risk_group is None


def test_too_few_deaths_are_refused_with_their_number(tables, tmp_path):
    pd.read_csv(tables[BEFORE]).head(30).to_csv(tmp_path / "few.csv", index=False)
    with pytest.raises(HyoidError, match=r"has \d+ deaths within 5 years, and needs 15"):
        recalibrate(shipped_bundle(BEFORE), tmp_path / "few.csv", NodeContext())


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (document("Had induction chemotherapy, and then surgery."), "came before"),
        (document(f"Radiotherapy to the neck in {date.today().year - 4}."), "came before"),
        (document(f"Partial glossectomy in {date.today().year - 4}."), "earlier operation"),
        (document("Recurrent carcinoma of the tongue."), "recurrent"),
        (procedure("Boost", 60), "not known whether surgery was the first"),
    ],
)
def test_the_oral_model_needs_surgery_to_be_known_as_the_first_treatment(entry, reason):
    handler, chart = load_model(shipped_bundle(ORAL), None), as_resources(MOUTH, pathologic=True)
    later = document("s/p partial glossectomy, pT3 pN2b. Started radiotherapy.", name="later")
    assert ehr.estimate(handler, *chart, later).label
    with pytest.raises(NotAssessedError, match=reason):
        ehr.estimate(handler, *chart, entry)


def test_evaluate_still_gives_the_oral_models_numbers(tables, tmp_path):
    told = hyoid("evaluate", ORAL, "--cohort", tables[ORAL], "--out", tmp_path, "--json").stdout
    assert 0.5 < json.loads(told)["calibration_of_all"][-1]["predicted"] < 0.6
