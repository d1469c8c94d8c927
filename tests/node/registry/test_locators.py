"""An approved model keeps the locator that it was approved with."""

from unittest import mock

import planted
import pytest
import thresholds
from contour_files import Egg, rtstruct
from driving import analyze, audit_log
from releases import FIRST_LOCATOR, bolder_locator, release_with
from samples import flip_a_byte, phantom, renamed, report_text, save_dicom, save_nifti, scan
from stepped_node import SteppedNode, locate_once

from handlers.catalogue import ALL_TASKS
from handlers.geometry.images import Modality
from handlers.kinds.classifier.handler import ClassifyingHandler
from models.bundle import WEIGHTS
from models.errors import HyoidError
from models.locator.anatomy import STRUCTURES, Anatomy
from models.locator.locator import Locator
from node.admin.verifying import faults_in
from node.imaging.rejections import evidence_in
from node.registry.installed import open_bundle
from node.registry.locators import WITHOUT_LOCATOR
from node.report.study_entry import StudyEntry
from node.storage.database.schema import InstalledModel, Study

STATED = "HYOID_OROPHARYNX"
OLD, NEW = FIRST_LOCATOR.sha256[:12], bolder_locator().sha256[:12]


@pytest.fixture
def site(tmp_path, staging_bundle):
    """A node that has approved `throat` with the first locator."""
    with release_with(FIRST_LOCATOR, tmp_path / "first"), SteppedNode(tmp_path / "node") as node:
        node.bundle = open_bundle(staging_bundle)
        planted.evaluation(
            node.store, node.registry.install(node.bundle), locator=FIRST_LOCATOR.sha256
        )
        node.run("models", "approve", "throat", "--by", "the test")
        node.start_archives()
        yield node


@pytest.fixture
def upgrade(site, tmp_path):
    return lambda: site.enter_context(release_with(bolder_locator(), tmp_path / "second"))


@pytest.fixture
def runs(site, monkeypatch):
    """Each locator's runs. A test may put a function in `instead` for either of them."""

    class Runs(list):
        instead: dict

    def locate(volume, locator):
        is_old = (
            locator.settings.training_scans == FIRST_LOCATOR.manifest.settings["training_scans"]
        )
        made.append(OLD if is_old else NEW)
        return made.instead.get(made[-1], locate_once)(volume, locator)

    made = Runs()
    made.instead = {}
    with monkeypatch.context() as patch:
        patch.setattr("node.analysis.exams.locate", locate)
        yield made


def stored_entry(node):
    with node.store.database.reading() as session:
        return StudyEntry.stored_for(session.query(Study).one(), node.store.key).as_json()


def made_by(report):
    return {each.SoftwareVersions for each in report.ContributingEquipmentSequence}


def served_with(node, name="throat"):
    model = node.registry.find(name)
    assert model.state == "approved"
    return (model.earlier_locator or node.registry.locator().sha256)[:12]


def test_the_first_locator_finds_what_it_found():
    whole = locate_once(phantom().volume(), Locator.load(FIRST_LOCATOR)).whole
    found = {name: [*each.centre, each.volume_ml] for name, each in whole.items()}
    assert found == {
        "larynx": pytest.approx([0.21, 4.21, 1.69, 23.45], abs=0.1),
        "mandible": pytest.approx([-0.1, -25.6, 62.04, 70.52], abs=0.1),
    }


def test_the_tasks_without_a_locator_are_those_that_read_no_ct():
    without = {name for name, task in ALL_TASKS.items() if task.modality != Modality.CT}
    assert without | {"locator", "survival"} == set(WITHOUT_LOCATOR)


def test_an_upgrade_changes_no_approved_result(site, upgrade, runs, images, tmp_path):
    options = "--config", site.config_path, "--site", "oropharynx"
    save_nifti(phantom().ct, nifti := tmp_path / "ct.nii")
    sources = save_dicom(images, tmp_path / "ct"), nifti
    before = [analyze(each, tmp_path / "out", *options) for each in sources]
    site.process(images, STATED)
    entry, sent = stored_entry(site), len(site.received("clinical"))

    upgrade()
    runs.clear()
    assert [analyze(each, tmp_path / "out", *options) for each in sources] == before
    site.process(images, STATED)
    assert stored_entry(site) == entry and entry["locator"]["version"] == OLD
    assert runs == [OLD] * 3

    for name in ("next", "other"):
        site.registry.install(renamed(site.bundle, name))
    runs.clear()
    assess = ClassifyingHandler.assess
    with mock.patch.object(ClassifyingHandler, "assess", autospec=True, side_effect=assess) as spy:
        site.process(images, STATED)
    assert runs == [OLD, NEW]
    own, *larger = (e.args[1].scan.anatomy.whole["larynx"].volume_ml for e in spy.call_args_list)
    assert round(own, 1) == entry["anatomy"]["larynx"]["volume_ml"] < min(larger) - 0.5
    approved, shadow, _ = stored_entry(site)["findings"]
    assert approved == entry["findings"][0]
    assert shadow["locator"]["version"] == NEW
    assert len(site.received("clinical")) == sent  # it has been told nothing new
    assert made_by(site.reports("clinical")[0]) == {approved["version"], OLD}
    assert {OLD, NEW} < made_by(site.reports("research")[-1])


def test_contours_have_their_own_locator_only_if_a_study_has_some(site, upgrade, runs, images):
    site.approve("contours")
    upgrade()
    site.approve("throat")
    site.process(images, STATED)
    assert runs == [NEW]
    site.process([rtstruct(images, {"GTVp": Egg((18, -5, 30), (23, 12, 14))})], STATED)
    entry = stored_entry(site)
    used = {each["model"]: (entry | each)["locator"]["version"] for each in entry["findings"]}
    assert used == {"contours": OLD, "throat": NEW}
    assert {OLD, NEW} < made_by(site.reports("clinical")[-1])


def test_each_model_is_reported_on_the_series_that_its_locator_chose(site, upgrade, runs):
    site.enter_context(thresholds.thresholds_in_place_of_networks())
    ct = thresholds.painted(thresholds.usual_shapes(0))
    whole, shorter = scan(ct), scan(ct)[:-2]
    for image in shorter:
        image.StudyInstanceUID, image.SeriesNumber = whole[0].StudyInstanceUID, 9
        image.LossyImageCompression = "01"
    nothing = Anatomy({}, dict.fromkeys(STRUCTURES, "not found"))
    runs.instead = {
        NEW: lambda volume, locator: (
            nothing if len(volume.origins) == len(whole) else locate_once(volume, locator)
        )
    }
    upgrade()
    site.approve(site.registry.install(thresholds.threshold_bundle()).name)
    site.process(whole + shorter, STATED)

    entry = stored_entry(site)
    series = {e["model"]: (entry | e)["series_uid"] for e in entry["findings"]}
    assert series == {"throat": whole[0].SeriesInstanceUID, "painter": shorter[0].SeriesInstanceUID}
    report = site.reports("clinical")[0]
    assert set(evidence_in(report)) == {each.SOPInstanceUID for each in whole + shorter}
    assert {OLD, NEW} < made_by(report) and ", which chose " in report_text(report)
    (outlines,) = (each for each in site.received("clinical") if each.Modality == "SEG")
    assert outlines.ReferencedSeriesSequence[0].SeriesInstanceUID == series["painter"]
    assert outlines.FrameOfReferenceUID == shorter[0].FrameOfReferenceUID


@pytest.mark.parametrize("fault", ["it fails", "it is damaged", "it finds nothing"])
@pytest.mark.parametrize(("faulty", "answers"), [(NEW, "throat"), (OLD, "next")])
def test_one_locator_s_fault_costs_only_its_own_models(
    site, upgrade, runs, images, tmp_path, fault, faulty, answers
):
    upgrade()
    site.registry.install(renamed(site.bundle, "next"))
    if fault == "it is damaged":
        folder = "locator" if faulty == NEW else f"earlier-locators/{OLD}"
        flip_a_byte(tmp_path / "second" / folder / WEIGHTS)
    elif fault == "it fails":
        runs.instead = {faulty: lambda *_: 1 / 0}
    else:
        runs.instead = {faulty: lambda *_: Anatomy({}, dict.fromkeys(STRUCTURES, "not found"))}
    site.process(images, STATED)
    entry = stored_entry(site)
    assert [each["model"] for each in entry["findings"]] == [answers]
    assert entry["locator"]["version"] != faulty
    assert len(site.reports("clinical")) == (answers == "throat")
    alerts = [each.version for each in site.registry.models() if each.failure]
    assert alerts == ([] if fault == "it finds nothing" else [faulty])


def test_a_result_that_waits_through_an_upgrade_is_delivered(site, upgrade, images):
    site.send(images, STATED)
    site.worker.work_once()
    upgrade()
    site.deliver()
    assert len(site.reports("clinical")) == 1


def test_a_model_moves_only_with_new_evidence_and_a_new_approval(site, upgrade):
    site.approve("survival-oral")
    upgrade()
    assert (served_with(site), served_with(site, "survival-oral")) == (OLD, NEW)
    listed = site.run("models", "list").stdout
    assert f"served with the earlier locator {OLD}" in listed and "hyoid evaluate" in listed
    assert "an earlier locator, kept for throat" in listed
    assert site.registry.find("locator").version == NEW
    approve = "models", "approve", "throat", "--by", "the test"
    with pytest.raises(HyoidError, match="made with another locator"):
        site.run(*approve)
    planted.evaluation(site.store, site.registry.find("throat"), locator=bolder_locator().sha256)
    assert served_with(site) == OLD
    assert f"served with the current locator, {NEW}" in site.run(*approve).stdout
    assert served_with(site) == NEW and OLD not in site.run("models", "list").stdout


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_rollback_goes_back_to_the_locator_too(site, upgrade, is_withdrawn):
    upgrade()
    site.approve(site.registry.install(renamed(site.bundle, "throat", trained_on=None)).sha256)
    rollback = "models", "rollback", "throat", "--by", "the test"
    if is_withdrawn:
        site.run("withdraw", "--model", OLD)
        with pytest.raises(HyoidError, match="made with another locator"):
            site.run(*rollback)
    else:
        site.run(*rollback)
    assert served_with(site) == (NEW if is_withdrawn else OLD)


def test_installing_locators_ends_no_approval(site, upgrade, tmp_path):
    mine, later = bolder_locator("mine"), bolder_locator("later")
    mine.write(tmp_path / "mine")
    assert f"earlier locator {OLD}" in site.run("models", "install", tmp_path / "mine").stdout
    site.approve(site.registry.install(renamed(site.bundle, "next")).name)
    site.registry.install(later)
    upgrade()
    assert site.registry.locator().sha256 == later.sha256
    assert (served_with(site), served_with(site, "next")) == (OLD, mine.sha256[:12])

    site.run("models", "retire", "later")
    assert site.registry.locator().version == NEW
    assert (served_with(site), served_with(site, "next")) == (OLD, mine.sha256[:12])
    assert list(faults_in(site.store)) == []
    site.run("backup", tmp_path / "backup")
    assert (tmp_path / "backup/models" / mine.sha256 / WEIGHTS).exists()
    flip_a_byte(site.store.folder / "models" / mine.sha256 / WEIGHTS)
    assert len(list(faults_in(site.store))) == 1


@pytest.mark.parametrize("is_shipped", [False, True])
@pytest.mark.parametrize("command", [("models", "retire"), ("withdraw", "--model")])
def test_stopping_a_locator_ends_its_approvals_and_says_so(site, upgrade, command, is_shipped):
    upgrade()
    if not is_shipped:
        site.registry.install(bolder_locator("mine"))
        site.approve("throat")
    assert "It is now a shadow model" in site.run(*command, stopped := served_with(site)).stdout
    assert stopped not in [each.version for each in site.registry.running()]
    assert "approval lapsed" in [each["event"] for each in audit_log(site.config_path)]
    site.registry.install(FIRST_LOCATOR if is_shipped else bolder_locator("mine"))
    assert site.registry.find("throat").state == "shadow"


def test_the_shipped_locator_cannot_be_retired_while_it_is_the_current_one(site):
    site.registry.install(bolder_locator("mine"))
    site.run("models", "retire", "mine")
    with pytest.raises(HyoidError, match="cannot be retired"):
        site.run("models", "retire", "locator")
    assert served_with(site) == OLD


def test_an_upgrade_revives_no_approval_that_had_lapsed(site, upgrade):
    site.registry.install(bolder_locator("mine"))
    with site.store.database.writing() as session:  # Hyoid 0.10 kept no such row
        session.delete(session.get_one(InstalledModel, FIRST_LOCATOR.sha256))
    upgrade()
    site.registry.install(bolder_locator("later"))
    assert site.registry.find("throat").note == "approved with another locator: approve it again"


def test_a_locator_named_to_analyze_makes_every_ct_model_shadow(site, upgrade, images, tmp_path):
    upgrade()
    bolder_locator("mine").write(tmp_path / "mine")
    options = "--config", site.config_path, "--site", "oropharynx", "--model", tmp_path / "mine"
    (entry,) = analyze(save_dicom(images, tmp_path / "ct"), tmp_path / "out", *options)
    assert entry["locator"]["model"] == "mine"
    assert [each["model_state"] for each in entry["findings"]] == ["shadow"]
