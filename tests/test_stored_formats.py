"""What earlier releases stored still opens. tests/stored is synthetic, and is never regenerated."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path

import ehr
import numpy as np
import pytest
from releases import FIRST_LOCATOR, bolder_locator, release_with

from handlers.clinical.chart import Chart, ChartStatus, Note
from handlers.clinical.sites import Site
from handlers.contract.case import Case, Indication
from handlers.geometry.images import Endoscopy, Photo, Scan
from handlers.geometry.volume import Volume
from handlers.kinds.common.seen import RECALIBRATED_ON, Seen
from handlers.kinds.survival.facts import SurvivalFacts
from handlers.kinds.survival.trained import TrainedSurvival
from models.bundle import Bundle
from models.errors import HyoidError
from models.grid import Grid
from models.locator.anatomy import Anatomy, Structure
from models.locator.locator import Locator
from node.admin import logins
from node.admin.restoring import restore
from node.admin.verifying import faults_in
from node.analysis.loading import load_model, warm_models
from node.config.settings import ModelsSection, NodeSection, RetentionSection
from node.delivery import withdrawal
from node.imaging.parsing import parse
from node.jobs.prior_results import PriorResults
from node.jobs.retention import expire_once
from node.monitoring.watch import watches
from node.registry import eligibility
from node.registry.installed import Registry
from node.report.message import ResultMessage
from node.storage import (
    audit,
    clock,
    confirmations,
    contacts,
    feedback,
    identities,
    lifecycle,
    previews,
)
from node.storage.database.schema import Fetch, ResultSet, StatedIndication, StoredPrediction, Study
from node.storage.overview import prediction_context, study_statuses
from node.storage.queues import deliveries, jobs, outbox, pacs_state, waiting
from node.storage.reasons import Code, Reason
from node.storage.spool_index import catch_up
from node.storage.store import Store

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def store(tmp_path):
    shutil.copytree(STORED / "0.1.0", tmp_path / "node")
    return Store.open(NodeSection(data_dir=tmp_path / "node/data", keys_dir=tmp_path / "node/keys"))


def fixed_case(phase=0):
    def cube(corner):
        return Structure(Grid(np.ones((9, 9, 9)), np.array(corner, float), np.full(3, 4.0)))

    z, y, x = np.indices((60, 100, 100))
    hu = (80 + 150 * np.sin(x / 7 + phase) * np.cos(y / 5 + z / 9)).astype(np.float32)
    origins = np.array([(0, 0, 3.0 * k) for k in range(60)])
    volume = Volume(
        origins, np.array([0, 2, 0]), np.array([2, 0, 0]), (100, 100), 3, hu.__getitem__
    )
    anatomy = Anatomy({"larynx": cube((84, 90, 30)), "mandible": cube((84, 60, 120))}, {})
    then = datetime(2026, 1, 1, tzinfo=UTC)
    chart = Chart(ChartStatus.MATCHED, notes=(Note(text="stridor", available_at=then),))
    return Case(Scan(volume, anatomy), (Indication(Site.LARYNX, "the test"),), chart, then)


def case_for(task, phase=0):
    """With a mandible wide enough to have two rami, or a photograph."""
    case = fixed_case(phase)
    if task == "endoscopy":
        y, x = np.indices((180, 240)) / 2
        waves = 40 * np.sin(x / 9 + phase) * np.cos(y / 7)
        rgb = ((200, 110, 110) + waves[..., None]) * (np.hypot(x - 60, y - 45) < 42)[..., None]
        return Case(Endoscopy((Photo(lambda: rgb.astype(np.uint8)),)))
    jaw = Structure(Grid(np.ones((12, 9, 24)), np.array([54.0, 60, 100]), np.full(3, 4.0)))
    anatomy = Anatomy(case.scan.anatomy.whole | {"mandible": jaw}, {})
    site = Site.ORAL_CAVITY if task == "resectability" else Site.LARYNX
    scan, stated = replace(case.scan, anatomy=anatomy), (Indication(site, "the test"),)
    return replace(case, images=scan, indications=stated)


def test_the_spool_ledger_and_outbox_open(store):
    catch_up(store)
    (study,) = study_statuses(store)
    assert (study.state, study.instances) == ("sending", 2)
    job = jobs.read_job(store, study.study_uid)
    assert [parse(store.spool.read(at)).PatientID for at in job.locations] == ["PHANTOM-1"] * 2
    due = deliveries.next_due(store, "archive")
    assert next(deliveries.offered_files(store, due.id))[:2] == ("1.2.3", b"a result")


def test_an_installed_bundle_gives_the_answer_that_it_gave(store):
    registry = Registry(store)
    _, model, *_ = registry.models()
    finding = load_model(registry.bundle(model), store.key).assess(fixed_case())
    assert "1 note" in finding.inputs
    assert finding.value.probabilities["T1"] == pytest.approx(0.52126, abs=1e-4)
    assert "not calibrated" in finding.performance
    with pytest.raises(HyoidError, match="does not list its training patients"):
        Seen.read(registry.bundle(model), store.key)


@pytest.mark.parametrize("name", ["staging", "sides", "cartilage", "resectability", "endoscopy"])
def test_a_format_2_bundle_gives_the_answer_that_it_gave_and_knows_its_patients(store, name):
    bundle = Bundle.read(STORED / "0.2.0" / name)
    finding = load_model(bundle, store.key).assess(case_for(bundle.manifest.task))
    then = json.loads((STORED / "0.2.0/answers.json").read_text())[name]
    assert finding.value.probabilities == pytest.approx(then["probabilities"], abs=2e-4)
    assert finding.answer == then["answer"]
    assert Seen.read(bundle, store.key).has_id([then["trained_on"], "new"], store.key) == {
        then["trained_on"]
    }


@pytest.mark.parametrize("folder", ["0.6.0/survival-oral", "0.7.0/recalibrated"])
def test_a_survival_bundle_gives_the_curve_that_it_gave(folder):
    bundle = Bundle.read(STORED / folder)
    trained = TrainedSurvival.read(bundle)
    facts = SurvivalFacts(60, "male", Site.ORAL_CAVITY, "T3", "N2b", edition=7)
    then = json.loads((STORED / "0.7.0/answers.json").read_text())[folder]
    # The ordering by T and N, which came after the first was made, may move it a little.
    assert trained.model.survival([trained.settings.row(facts)])[0] == pytest.approx(then, abs=5e-3)
    is_recalibrated = bundle.manifest.format == 3
    assert (trained.known_error is None) == is_recalibrated == (RECALIBRATED_ON in bundle.contents)
    if is_recalibrated:
        assert Seen.read(bundle, None, RECALIBRATED_ON).has_id(["s1", "new"], None) == {"s1"}


def test_a_revision_2_ledger_keeps_its_wait_and_its_survival_report(tmp_path):
    shutil.copytree(STORED / "0.1.0", tmp_path / "node")
    shutil.copy(STORED / "0.3.0/ledger.sqlite", tmp_path / "node/data")
    store = Store.open(
        NodeSection(data_dir=tmp_path / "node/data", keys_dir=tmp_path / "node/keys")
    )
    assert jobs.read_job(store, waiting.next_due(store)).wait.awaited == "diagnosis"
    with store.database.reading() as session:
        report = outbox.prognosis_for(session, "cancer", "board")
    assert next(deliveries.offered_files(store, report.id))[:2] == ("1.2.5", b"a prognosis")


def test_a_survival_bundle_gives_the_estimate_that_it_gave():
    row = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
    resources = ehr.as_resources(row | {"ajcc_edition": 7})
    born = date.fromisoformat(resources[0]["birthDate"])
    chart = ehr.read(*resources, identity=replace(ehr.IDENTITY, birth_date=born))
    case = Case(Endoscopy(()), (Indication(Site.OROPHARYNX, "the test"),), chart, sex="male")
    bundle = Bundle.read(STORED / "0.3.0/survival")
    trained, facts = (
        TrainedSurvival.read(bundle),
        SurvivalFacts(60, "male", Site.OROPHARYNX, "T3", "N2b"),
    )
    halves = trained.model.curves([trained.settings.row(facts)])
    assert (halves["fuzzy"] + halves["cox"])[0, -1] / 2 == pytest.approx(0.53392, abs=1e-4)
    # This model learnt that more nodes are better, so its report now pools the N categories.
    chance = load_model(bundle, None).assess(case).survival[5]
    assert chance.value == pytest.approx(0.51111, abs=1e-4)
    assert chance.high - chance.low == pytest.approx(0.597 - 0.467, abs=0.02)


def test_an_upgrade_alone_deletes_nothing(store):
    with store.database.writing() as session:
        session.query(ResultSet).update({ResultSet.state: "delivered"})
    assert not expire_once(store, RetentionSection())
    assert expire_once(store, RetentionSection(delivered_days=0))


def test_a_revision_3_data_folder_restores_from_its_backup_under_its_rotated_key(tmp_path):
    node = NodeSection(data_dir=tmp_path / "data", keys_dir=STORED / "0.4.0/keys")
    restore(node, STORED / "0.4.0/backup")
    store = Store.open(node)
    assert list(faults_in(store)) == []
    states = {each.study_uid: (each.state, each.instances) for each in study_statuses(store)}
    assert states == {"1.2.1": ("delivered", 0), "1.2.2": ("withdrawn", 0), "1.2.3": ("skipped", 3)}
    assert {"model approved", "expired", "key rotated"} < {e["event"] for e in audit.entries(store)}
    held = [parse(store.spool.read(at)) for at in jobs.read_job(store, "1.2.3").locations]
    assert PriorResults.of(store, "1.2.3").rejected_uids < {each.SOPInstanceUID for each in held}
    notices = deliveries.offered_files(store, deliveries.next_due(store, "research").id)
    assert [parse(content).Modality for _, content, _ in notices] == ["KO", "OT"]

    registry = Registry(store)
    model = registry.find("throat")
    finding = load_model(registry.bundle(model), store.key).assess(case_for("staging"))
    assert (model.state, finding.value.probabilities["T1"]) == (
        "approved",
        pytest.approx(0.50416, abs=2e-4),
    )
    with store.database.reading() as session:
        encrypted = (
            session.query(StoredPrediction).filter_by(study_uid="1.2.1").one().sealed_findings
        )
    prediction = json.loads(store.key.decrypt(encrypted, prediction_context("1.2.1")))
    assert (prediction["patient_id"], prediction["findings"][0]["model"]) == ("PHANTOM-1", "throat")
    assert "before Hyoid 0.5" in registry.approvals(model)[0].evidence and model.review_on
    eligibility.approve(store, ModelsSection(), "throat", "a reviewer", "a review")
    assert [each.override for each in registry.approvals(model)] == ["a review", ""]
    assert [each.label for each in watches(store, [model])[0].live.studies] == ["T1"] * 2
    withdrawn = withdrawal.of_model(store, model.version, "", is_dry=False)
    assert [(e.study_uid, e.was_withdrawn) for e in withdrawn] == [
        ("1.2.1", False),
        ("1.2.2", True),
    ]


def sound_store_of(release, folder):
    """Its database, beside the spool and the key of 0.4.0."""
    node = NodeSection(data_dir=folder / "data", keys_dir=STORED / "0.4.0/keys")
    shutil.copytree(STORED / "0.4.0/backup", node.data_dir)
    shutil.copy(STORED / release / "ledger.sqlite", node.data_dir)
    store = Store.open(node)
    assert list(faults_in(store)) == []
    return store


@pytest.mark.parametrize("release", ["0.4.0/backup", "0.5.0", "0.6.0", "0.8.0", "0.9.0", "0.10.0"])
def test_an_approval_is_served_with_its_locator_whichever_is_shipped(release, tmp_path):
    with release_with(bolder_locator(), tmp_path / "shipped"):
        store = sound_store_of(release, tmp_path)
        models = warm_models(Registry(store), store.key)()
    (model,) = (info for info, _ in models.handlers if info.name == "throat")
    locator = models.locator_of(model)
    assert (model.state, locator.state) == ("approved", "approved")
    assert locator.sha256 == FIRST_LOCATOR.sha256 != models.locator_info.sha256
    assert isinstance(models.locators[locator], Locator)


def test_a_revision_5_ledger_keeps_its_evidence_pairs_logins_and_opinions(tmp_path):
    store = sound_store_of("0.5.0", tmp_path)
    model = Registry(store).find("throat")
    assert (model.state, model.review_on) == ("approved", date(2027, 12, 31))
    (watch,) = watches(store, [model])
    assert (len(watch.evaluated.paired), watch.live.accuracy.n) == (24, 1)
    assert logins.authenticated(store, "reader", "a password for tests").role == "viewer"
    assert identities.with_patient_ids(store, ["phantom-1"]) == ["1.2.3"]
    with store.database.reading() as session:
        (opinion,) = feedback.by_study(session, store.key, ["1.2.3"])["1.2.3"]
        (picture,) = previews.of_study(session, "1.2.3")
        assert (opinion.note, previews.png_of(picture, store.key)) == ("a note", b"a picture")


def test_a_revision_6_ledger_keeps_the_claim_on_a_job(tmp_path):
    store = sound_store_of("0.6.0", tmp_path)
    assert [each["event"] for each in audit.entries(store)][-1] == "retry asked"
    with store.database.writing() as session:
        stale, own = (jobs.read_job(store, "1.2.3", each) for each in ("another token", "a token"))
        assert lifecycle.conclude(session, stale, lifecycle.AnalysisOutcome("skipped")) is None
        assert lifecycle.conclude(session, own, lifecycle.AnalysisOutcome("skipped")).uid == "1.2.3"


def test_a_revision_7_ledger_keeps_node_time_failures_and_what_a_pacs_does(tmp_path):
    store = sound_store_of("0.8.0", tmp_path)
    with store.database.reading() as session:
        assert clock.now(session) == pytest.approx(1_800_000_000, abs=600)
    assert Registry(store).find("throat").failure == "a failure"
    assert pacs_state.known(store, "an address").answers
    assert jobs.read_job(store, "1.2.3").model_in_hand == "a model"
    reasons = {each.study_uid: each.reason for each in study_statuses(store)}
    assert "identity was not rechecked" in reasons["1.2.1"]


def test_a_revision_8_database_keeps_its_reason_codes(tmp_path):
    statuses = {each.study_uid: each for each in study_statuses(sound_store_of("0.9.0", tmp_path))}
    # This study was given every code of revision 8, so that none can be renamed unnoticed.
    every = statuses["1.2.826.0.1.3680043.8.498.34134525320520685269283028155555511410"].reasons
    assert len(every) == 78 and [each.code for each in every].count(Code.UNCODED) == 1
    assert statuses["1.2.1"].unchecked
    assert Reason(Code.RECHECK_NOT_LISTED, pacs="clinical") in statuses["1.2.1"].reasons
    assert {Code.WITHDRAWN_ON_REQUEST, Code.SEND_FAILED, Code.STOPPED} < {
        each.code for each in statuses["1.2.2"].reasons
    }
    assert Reason(Code.SERIES_INCOMPLETE, arrived=3, expected=78) in statuses["1.2.3"].reasons


def test_a_revision_10_database_keeps_confirmed_values_and_a_clinicians_login(tmp_path):
    store = sound_store_of("0.11.0", tmp_path)
    chart = Chart(ChartStatus.MATCHED, patient_key="a patient 1960-01-01")
    chart = confirmations.applied_to(chart, store)
    (stage,) = chart.stages
    assert (stage.value, stage.pathologic, stage.ajcc_edition) == ("T4a", True, 8)
    assert stage.happened_at.date() == date(2026, 3, 2)
    assert [(each.measure, each.value) for each in chart.results] == [("depth_mm", 4.5)]
    assert logins.authenticated(store, "surgeon", "a password for tests").is_clinician


def test_a_revision_9_database_keeps_what_was_left_out_and_what_was_postponed(tmp_path):
    store = sound_store_of("0.10.0", tmp_path)
    (status,) = study_statuses(store, ["1.2.1"])
    assert (
        Reason(Code.CLASS_LEFT_OUT, destination="research", kind="Segmentation") in status.reasons
    )
    with store.database.reading() as session:
        assert session.get_one(Study, "1.2.1").delay == (lifecycle.POSTPONED,)
        assert "has done 40%" in str(session.get_one(Study, "1.2.3").delay[0])


def test_a_revision_11_database_keeps_messages_fetches_sites_and_right_answers(tmp_path):
    store = sound_store_of("0.12.0", tmp_path)
    with store.database.reading() as session:
        file = outbox.report_of(session, store.key, deliveries.next_due(store, "reporting"))
        given = feedback.by_study(session, store.key, ["1.2.3"])["1.2.3"][-1]
        assert session.get_one(StatedIndication, "1.2.3").indication == "larynx"
        assert session.get_one(Fetch, "1.2.3").is_complete
    assert ResultMessage.in_file(file).groups[0].fields[1].value == 100
    assert (given.finding.answer, given.finding.right_answer, given.note) == ("T1", "T3", "a note")
    assert contacts.latest(store)[contacts.Peering.SENDING, "reporting"].cause == "a cause"
    assert logins.authenticated(store, "nurse", "a password for tests").sees_survival


def test_viewers_lose_survival_at_revision_11_and_other_logins_keep_it(tmp_path):
    allowed = {e.name: e.sees_survival for e in logins.users(sound_store_of("0.11.0", tmp_path))}
    assert allowed["surgeon"] and not allowed["reader"]
