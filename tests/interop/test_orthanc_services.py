"""TLS, storage commitment, DICOMweb, queries and withdrawal, each against Debian's Orthanc."""

import copy
from pathlib import Path

import needs
import pytest
from certificates import Authority
from driving import audit_log, gives, wait_for
from orthanc import orthanc
from samples import assert_conforms, changed, save_dicom
from stepped_node import SteppedNode

from node.analysis.loading import warm_models
from node.demo.peers import free_port
from node.imaging.parsing import encode, parse
from node.service.node import running_node
from node.storage.database.schema import Study

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


def beside(node, **changes):
    """It routes only when it is told to."""
    ports = node.ports["research"], node.config.node.port
    return node.enter_context(
        orthanc(node.config_path.parent, *ports, **{"LuaScripts": []} | changes)
    )


def upload(pacs, images):
    (study,) = {pacs.post("/instances", content=encode(e)).json()["ParentStudy"] for e in images}
    return study


def route(node, pacs, resources):
    pacs.post("/modalities/hyoid/store", json=resources).raise_for_status()
    wait_for(lambda: not node.open_associations())


def move(pacs, keeps_its_uids):
    kept = ["StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"] * keeps_its_uids
    change = {"Replace": {"PatientID": "RIGHT"}, "Keep": kept, "Force": True}
    (patient,) = pacs.get("/patients").json()
    pacs.post(f"/patients/{patient}/modify", json=change).raise_for_status()
    pacs.delete(f"/patients/{patient}").raise_for_status()


def results(pacs):
    found = pacs.post(
        "/tools/find", json={"Level": "Instance", "Query": {"SeriesDescription": "AI*"}}
    )
    files = [parse(pacs.get(f"/instances/{each}/file").content) for each in found.json()]
    return sorted(files, key=lambda each: each.SeriesNumber)


def test_mutual_tls_both_ways_with_commitment(lone_node, images, tmp_path):
    site = Authority(tmp_path / "certificates")
    node, (certificate, key) = lone_node("commitment = true" + site.section()), site.issue("pacs")
    hyoid = {"AET": "HYOID", "Host": "127.0.0.1", "Port": node.config.tls.port, "UseDicomTls": True}
    pacs = beside(
        node,
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(certificate),
        DicomTlsPrivateKey=str(key),
        DicomTlsTrustedCertificates=str(site.folder / "ca.pem"),
        DicomTlsRemoteCertificateRequired=True,
        DicomModalities={"hyoid": hyoid},
    )
    assert "answers over TLS" in node.run("check").stdout
    route(node, pacs, [upload(pacs, images)])
    node.go_on()
    wait_for(lambda: node.status()["state"] == "delivered", 30)
    assert [each.Modality for each in results(pacs)] == ["OT", "SR"]
    received, *_, committed, _ = audit_log(node.config_path)
    assert (received["has_tls"], committed["event"]) == (True, "committed")


def test_a_result_that_the_archive_lost_fails_its_commitment_and_is_sent_again(
    lone_node, images, tmp_path
):
    node = lone_node("commitment = true")
    (tmp_path / "lose.lua").write_text(
        "function ReceivedInstanceFilter(tags)\n"
        "  if tags.Modality == 'OT' and not lost then lost = true return false end\n"
        "  return true\nend"
    )
    pacs = beside(node, LuaScripts=[str(tmp_path / "lose.lua")])
    node.send(images)
    node.worker.work_once()
    wait_for(lambda: node.deliver() or node.status()["state"] == "delivered", 60)
    events = [each["event"] for each in audit_log(node.config_path)][2:-1]
    stored = "result stored"
    assert events == [stored, stored, "not committed", stored, "committed"]
    assert [each.Modality for each in results(pacs)] == ["OT", "SR"]


@pytest.mark.parametrize("keeps_its_uids", [True, False])
def test_a_study_moved_to_another_patient_gets_nothing_under_the_old_one(
    lone_node, images, keeps_its_uids
):
    node = lone_node()
    pacs = beside(node)
    study = upload(pacs, images)
    route(node, pacs, [each["ID"] for each in pacs.get("/instances?expand").json()][:70])
    node.go_on()
    assert gives(node.status(), "series_incomplete", arrived="70", expected="78")
    route(node, pacs, [study])
    node.worker.work_once()

    move(pacs, keeps_its_uids)
    node.deliver()
    assert (node.status()["state"], results(pacs)) == ("held", [])

    route(node, pacs, pacs.get("/studies").json())
    node.go_on()
    assert [each.PatientID for each in results(pacs)] == ["RIGHT"] * 2
    assert len(pacs.get("/patients").json()) == 1


def test_a_running_node_finds_a_study_that_was_moved_after_delivery(lone_node, images):
    node = lone_node()
    upload(pacs := beside(node), images)
    assert node.process(images)["state"] == "delivered"
    move(pacs, keeps_its_uids=True)
    with node.store.database.writing() as session:
        session.query(Study).one().recheck_at -= 3600
    node.listener.stop()
    with running_node(node.config, warm_models(node.registry, node.store.key)()):
        wait_for(lambda: len(results(pacs)) == 4, 60)
    notices = [each for each in results(pacs) if "WITHDRAWN" in each.SeriesDescription]
    assert [each.PatientID for each in notices] == ["RIGHT"] * 2
    assert len(pacs.get("/patients").json()) == 1
    status = node.status()
    assert (status["state"], status["codes"][0]) == ("held", "misfiled")


def test_stow_rs_with_a_login_a_segmentation_a_recheck_and_a_withdrawal(tmp_path, images):
    if not DICOMWEB.exists():
        needs.lacking("Orthanc's DICOMweb plugin")
    (tmp_path / "password").write_text("wrong\n")
    web = f"""
[[destinations]]
name = "web"
url = "http://127.0.0.1:{(http_port := free_port())}/dicom-web"
user = "hyoid"
password_file = "password"
research = true
segmentation = true
"""
    login = {"AuthenticationEnabled": True, "RegisteredUsers": {"hyoid": "right"}}
    with (
        SteppedNode(tmp_path, web, names=[]) as node,
        orthanc(
            tmp_path,
            free_port(),
            1,
            HttpPort=http_port,
            Plugins=[str(DICOMWEB)],
            LuaScripts=[],
            **login,
        ) as pacs,
    ):
        pacs.auth = "hyoid", "right"
        assert "HTTP 401: check its login" in node.process(images)["reason"]
        (tmp_path / "password").write_text("right\n")
        wrong = upload(pacs, changed(copy.deepcopy(images[:1]), PatientID="OTHER"))
        node.deliver()
        assert gives(node.status(), "research_patient_differs", destination="web", field="ID")
        pacs.delete(f"/studies/{wrong}")

        upload(pacs, images)
        node.run("retry", uid := images[0].StudyInstanceUID)
        node.go_on()
        assert node.status()["state"] == "delivered"
        assert [each.Modality for each in results(pacs)] == ["OT", "SR", "SEG"]
        node.run("withdraw", uid)
        node.deliver()
        assert [each.SeriesNumber for each in results(pacs)] == [9000, 9001, 9100, 9199, 9200]
        assert len(pacs.get("/studies").json()) == 1
        for path in save_dicom(results(pacs), tmp_path / "results").iterdir():
            assert_conforms(path)

        told = node.run("check", "--send-test").stdout
        assert "answers DICOMweb (research); answers queries" in told
        assert [each.PatientID for each in results(pacs)].count("HYOID-TEST") == 3
        node.config_path.write_text(node.config_path.read_text().replace("/dicom-web", ""))
        assert "is its url the DICOMweb root?" in node.run("check").stdout
