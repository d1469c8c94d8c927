"""What earlier releases stored still opens. tests/stored is synthetic, and is never regenerated."""

import json
import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import ehr
import numpy as np
import pytest

from handlers.contract.case import Case, Indication
from handlers.contract.images import Endoscopy, Photo, Scan
from handlers.contract.record import ClinicalRecord, Note, RecordStatus
from handlers.contract.sites import Site
from handlers.contract.volume import Volume
from models.bundle import Bundle
from models.errors import HyoidError
from models.grid import Grid
from models.locator.anatomy import Anatomy, Structure
from node.config import NodeSection
from node.dicom.reading import parse
from node.pipeline.loading import load_model
from node.registry import Registry
from node.storage import deliveries, jobs, outbox, waiting
from node.storage.inbox import catch_up
from node.storage.overview import study_statuses
from node.storage.store import Store
from node.training.seen import Seen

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
    record = ClinicalRecord(RecordStatus.MATCHED, notes=(Note(text="stridor", available_at=then),))
    return Case(Scan(volume, anatomy), (Indication(Site.LARYNX, "the test"),), record, then)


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
    assert finding.probabilities["T1"] == pytest.approx(0.52126, abs=1e-4)
    assert "not calibrated" in finding.performance
    with pytest.raises(HyoidError, match="does not record whom it was trained on"):
        Seen.read(registry.bundle(model), store.key)


@pytest.mark.parametrize("name", ["staging", "sides", "cartilage", "resectability", "endoscopy"])
def test_a_format_2_bundle_gives_the_answer_that_it_gave_and_knows_its_patients(store, name):
    bundle = Bundle.read(STORED / "0.2.0" / name)
    finding = load_model(bundle, store.key).assess(case_for(bundle.manifest.task))
    then = json.loads((STORED / "0.2.0/answers.json").read_text())[name]
    assert finding.probabilities == pytest.approx(then["probabilities"], abs=2e-4)
    assert finding.answer == then["answer"]
    assert Seen.read(bundle, store.key).has_id([then["trained_on"], "new"], store.key) == {
        then["trained_on"]
    }


def test_a_revision_2_ledger_keeps_its_wait_and_its_survival_report(tmp_path):
    shutil.copytree(STORED / "0.1.0", tmp_path / "node")
    shutil.copy(STORED / "0.3.0/ledger.sqlite", tmp_path / "node/data")
    store = Store.open(
        NodeSection(data_dir=tmp_path / "node/data", keys_dir=tmp_path / "node/keys")
    )
    assert jobs.read_job(store, waiting.next_due(store)).wait.awaited == "diagnosis"
    with store.ledger.reading() as session:
        report = outbox.prognosis_for(session, "cancer", "board")
    assert next(deliveries.offered_files(store, report.id))[:2] == ("1.2.5", b"a prognosis")


def test_a_survival_bundle_gives_the_estimate_that_it_gave():
    row = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
    resources = ehr.as_resources(row | {"ajcc_edition": 7})
    record = ehr.read(*resources, identity=replace(ehr.IDENTITY, birth_date=None))
    case = Case(Endoscopy(()), (Indication(Site.OROPHARYNX, "the test"),), record, sex="male")
    chance = load_model(Bundle.read(STORED / "0.3.0/survival"), None).assess(case).survival[5]
    assert chance.value == pytest.approx(0.53392, abs=1e-4)
    assert (chance.low, chance.high) == pytest.approx((0.467, 0.597), abs=0.02)
