"""Which results go where, and how often."""

from datetime import date, timedelta
from unittest import mock

import pytest
from driving import analyze, associate, gives, hyoid, studies
from samples import changed, phantom, report_text, save_nifti, tiny_scan
from sqlalchemy.exc import SQLAlchemyError
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.demo.peers import free_port, stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.registry.installed import open_bundle
from node.storage.database.schema import InstalledModel
from node.storage.spool_index import catch_up

INDICATED = "HYOID_OROPHARYNX"


@pytest.fixture
def approved(node, staging_bundle):
    hyoid("models", "install", staging_bundle, "--config", node.config_path)
    hyoid(
        "models",
        "approve",
        "throat",
        "--by",
        "the test",
        "--override",
        "a test",
        "--config",
        node.config_path,
    )
    return node


def fhir_node(folder, url, bundle):
    fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"'
    node = SteppedNode(folder, f"{fhir}\nretry_seconds = 0")
    node.registry.install(open_bundle(bundle))
    node.start_archives()
    return node


def has_finding(report):
    return "Assumes known cancer" in report_text(report)


def test_an_unapproved_models_result_reaches_research_alone(node, staging_bundle, images):
    node.start_archives()
    node.registry.install(open_bundle(staging_bundle))
    status = node.process(images, INDICATED)
    (report,) = node.reports("research")
    assert has_finding(report)
    assert "Research use, not for diagnosis" in report_text(report)
    assert node.received("clinical") == []
    assert gives(status, "no_approved_model", destination="clinical")

    node.approve("throat")
    assert not node.worker.work_once()
    node.deliver()
    assert node.received("clinical") == []
    assert gives(node.status(), "approved_since", destination="clinical")


def test_a_clinical_destination_gets_the_approved_model_and_no_trace_of_a_shadow(
    approved, phantom_cohort, images, tmp_path
):
    hyoid(
        "train", "staging", "--cohort", phantom_cohort, "--out", tmp_path / "trial", "--epochs", 1
    )
    approved.registry.install(open_bundle(tmp_path / "trial"))
    approved.start_archives()
    assert approved.process(images, INDICATED)["state"] == "delivered"
    assert has_finding(*approved.reports("clinical"))
    for name, sees_shadow in (("clinical", False), ("research", True)):
        for result in approved.received(name):
            assert ("trial" in str(result)) == sees_shadow
            assert ("research" in result.SeriesDescription) == sees_shadow
    series = {name: {r.SeriesNumber for r in approved.received(name)} for name in approved.ports}
    assert len(series["research"]) == len(series["clinical"]) + 1


@pytest.mark.parametrize(
    ("called", "study_date", "reason"),
    [
        ("HYOID", f"{date.today():%Y%m%d}", "no_indication"),
        (INDICATED, f"{date.today() - timedelta(8):%Y%m%d}", "too_old"),
        (INDICATED, "", "no_study_date"),
        (INDICATED, f"{date.today() + timedelta(9):%Y%m%d}", "future_study_date"),
    ],
)
def test_the_clinical_archive_stays_quiet(approved, images, called, study_date, reason):
    approved.start_archives()
    status = approved.process(changed(images, StudyDate=study_date), called)
    assert approved.received("clinical") == []
    assert gives(status, reason, destination="clinical")
    assert has_finding(*approved.reports("research")) == (called == INDICATED)


def test_a_result_that_waits_does_not_grow_too_old(approved, images):
    uid, long_ago = images[0].StudyInstanceUID, f"{date.today() - timedelta(10):%Y%m%d}"
    approved.send(changed(images, StudyDate=long_ago), INDICATED)
    approved.run("reassess", uid)
    approved.go_on()
    approved.start_archives()
    status = approved.process(tiny_scan(1, StudyInstanceUID=uid))
    assert (len(approved.reports("clinical")), gives(status, "too_old")) == (1, False)
    status = approved.process(changed(images, ContrastBolusAgent=""))
    assert len(approved.reports("clinical")) == 1
    assert gives(status, "too_old") and gives(status, "results_in_doubt")


def test_a_waiting_result_is_withheld_once_its_model_is_retired(approved, images):
    assert approved.process(images, INDICATED)["state"] == "sending"
    hyoid("models", "retire", "throat", "--config", approved.config_path)
    approved.start_archives()
    approved.deliver()
    assert approved.received("clinical") == []
    assert gives(approved.status(), "approval_ended")


def test_a_waiting_research_result_is_withheld_once_its_destination_is_clinical(node, images):
    node.process(images)
    node.config.destinations[0].research = False
    node.start_archives()
    node.deliver()
    assert node.received("research") == []
    assert node.status()["state"] == "held"


def test_an_approval_s_locator_cannot_be_forged(approved):
    model = approved.registry.find("throat")
    with approved.store.database.writing() as session:
        session.get_one(InstalledModel, model.sha256).approved_with_locator = "0" * 64
    with pytest.raises(HyoidError, match="not signed"):
        approved.registry.models()


def test_a_demo_model_loads_nowhere_else(node, demo_bundles, tmp_path):
    demo_bundles["staging"].write(tmp_path / "demo")
    neck = save_nifti(phantom().ct, tmp_path / "neck.nii")
    for attempt in (
        lambda: hyoid("models", "install", tmp_path / "demo", "--config", node.config_path),
        lambda: analyze(
            neck, tmp_path / "out", "--model", tmp_path / "demo", "--site", "oropharynx"
        ),
        lambda: hyoid("evaluate", tmp_path / "demo", "--cohort", "any.csv"),
    ):
        with pytest.raises(HyoidError, match="is a demo model"):
            attempt()


def test_one_dead_destination_holds_up_no_other_and_gets_its_results_later(approved, images):
    approved.start_archives("research")
    status = approved.process(images, INDICATED)
    assert len(approved.reports("research")) == 1
    assert status["state"] == "sending"
    assert gives(status, "sending", destination="clinical")
    assert gives(status, "recheck_unreachable", pacs="clinical")
    approved.start_archives("clinical")
    approved.deliver()
    assert [len(approved.reports(name)) for name in approved.ports] == [1, 1]
    assert approved.status()["state"] == "delivered"


def test_the_study_again_with_our_results_in_it_is_not_analysed_again(node, images, monkeypatch):
    node.start_archives()
    node.process(images)
    results = node.received("research")
    monkeypatch.delattr("node.jobs.worker.Assessor")
    status = node.process([*images, *results])
    assert (status["state"], status["instances"]) == ("delivered", len(images))
    assert len(node.received("research")) == len(results)


def test_a_late_series_gives_a_new_result_only_if_it_is_better(node, images):
    def late(**attributes):
        return changed(
            scan(phantom().ct), StudyInstanceUID=images[0].StudyInstanceUID, **attributes
        )

    node.start_archives()
    node.process(changed(images, ContrastBolusAgent=""))
    node.process(late(ConvolutionKernel="BONE"))
    assert len(node.reports("research")) == 1
    node.process(late(SeriesNumber=7))
    first, second = node.reports("research")
    earlier = second.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert earlier.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == first.SOPInstanceUID
    assert "Replaces the result of" in report_text(second)
    assert "series 7" in report_text(second)


def test_nothing_goes_out_under_an_identity_that_was_corrected(node, images):
    node.process(images)
    node.start_archives()
    node.send(changed(images[:5], PatientID="RIGHT"))
    node.deliver()
    assert node.received("research") == []

    status = node.process(images[:5])
    assert (status["state"], node.received("research")) == ("held", [])
    assert gives(status, "images_disagree", field="ID")

    node.process(changed(images, PatientID="RIGHT"))
    assert {each.PatientID for each in node.received("research")} == {"RIGHT"}


def test_a_study_with_no_patient_id_reaches_no_clinical_archive(approved, images):
    approved.start_archives()
    status = approved.process(changed(images, PatientID=""), INDICATED)
    assert (approved.received("clinical"), gives(status, "no_patient_id")) == ([], True)


def test_a_study_moved_to_another_patient_is_flagged_and_loses_its_indication(approved, images):
    approved.start_archives()
    approved.process(images, INDICATED)
    status = approved.process(changed(images, PatientID="RIGHT"))
    assert gives(status, "misfiled", destination="clinical")
    _, second = approved.reports("research")
    assert "filed under another patient ID" in report_text(second)
    assert not has_finding(second)
    assert len(approved.reports("clinical")) == 1


def test_a_corrected_site_is_not_undone_when_the_pacs_routes_the_study_again(
    tmp_path, staging_bundle, images
):
    route = '[[indications]]\ncalled_ae_title = "HYOID_ORAL"\nsite = "oral cavity"'
    with SteppedNode(tmp_path, route) as node:
        node.registry.install(open_bundle(staging_bundle))
        node.start_archives()
        for title in (INDICATED, "HYOID_ORAL", INDICATED, "HYOID"):
            status = node.process(images, title)
        assert [has_finding(each) for each in node.reports("research")] == [True, False]
        assert gives(status, "indication_replaced", latest="HYOID_ORAL", earlier=INDICATED)


def test_forgetting_clears_a_stray_image_and_a_wrong_indication(approved, images):
    approved.start_archives()
    approved.process(images, INDICATED)
    uid = images[0].StudyInstanceUID
    status = approved.process(tiny_scan(1, StudyInstanceUID=uid, PatientID="STRAY"))
    assert status["state"] == "held"
    assert gives(status, "results_in_doubt", destination="clinical")

    hyoid("forget", uid, "--config", approved.config_path)
    assert approved.store.spool.segment_sizes() == {}
    status = approved.process(images)
    assert status["instances"] == len(images)
    assert gives(status, "results_in_doubt", destination="clinical")
    assert [has_finding(each) for each in approved.reports("research")] == [True, False]


def test_forgetting_clears_an_image_that_was_written_while_the_ledger_failed(node, monkeypatch):
    kept, forgotten = tiny_scan(1), tiny_scan(1)
    sender = associate(node)
    with monkeypatch.context() as patch:
        patch.setattr("node.storage.lifecycle.arrive", mock.Mock(side_effect=SQLAlchemyError))
        assert [sender.send_c_store(each).Status for each in kept + forgotten] == [0xA700] * 2
    sender.release()
    node.send(forgotten)
    node.go_on()
    node.run("forget", forgotten[0].StudyInstanceUID)
    catch_up(node.store)
    held = {each["study_uid"]: each["instances"] for each in studies(node.config_path)}
    assert held == {kept[0].StudyInstanceUID: 1, forgotten[0].StudyInstanceUID: 0}


def test_what_arrives_during_an_analysis_is_not_missed(node, images, monkeypatch):
    def correct_meanwhile(*_):
        monkeypatch.undo()
        node.send(changed(images, PatientID="RIGHT"))

    node.start_archives()
    monkeypatch.setattr("node.jobs.committer.wait_after", correct_meanwhile)
    assert node.process(images)["state"] == "receiving"
    assert node.worker.work_once()
    node.deliver()
    assert {each.PatientID for each in node.received("research")} == {"RIGHT"}


def test_with_fhir_down_an_indicated_study_gets_an_image_only_result(
    tmp_path, staging_bundle, images
):
    with fhir_node(tmp_path, f"http://127.0.0.1:{free_port()}", staging_bundle) as node:
        node.process(images)
        node.process(images, INDICATED)
        node.process(images, INDICATED)
        unindicated, indicated = node.reports("research")
    assert not has_finding(unindicated)
    assert "not assessed: no head-and-neck cancer is stated" in report_text(unindicated)
    assert "Image only: the chart could not be read" in report_text(indicated)


def test_with_no_matching_patient_the_result_says_so(tmp_path, staging_bundle, images):
    with stand_in_fhir_server([]) as url, fhir_node(tmp_path, url, staging_bundle) as node:
        node.process(images, INDICATED)
        assert "Image only: no matching patient" in report_text(*node.reports("research"))


def test_the_record_indicates_and_a_contradicting_one_holds(tmp_path, staging_bundle, images):
    resources = fhir_resources("T2", 0)
    resources[0]["gender"] = "female"
    with stand_in_fhir_server(resources) as url, fhir_node(tmp_path, url, staging_bundle) as node:
        status = node.process(images)
        assert (status["state"], node.received("research")) == ("held", [])
        resources[0]["gender"] = "male"
        node.process(images)
        text = report_text(*node.reports("research"))
    assert "oropharynx, from the chart (ICD-10 C10.9)" in text
    assert "cT2 (AJCC 8" in text
    assert "DISAGREES" in text  # this model knows only T1 and T3
