"""Results written to Medplum's FHIR router, which is also the chart that the node reads."""

from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime

import ehr
import pytest
from clinic import DIAGNOSED, INDICATED, reassess
from driving import gives
from fhir.resources.R4B.bundle import Bundle
from hospital import neck_ct
from medplum_peer import FhirFront, everything, put
from samples import changed
from stepped_node import SteppedNode

from node.registry.installed import open_bundle

KINDS = ("DiagnosticReport", "Observation")


@pytest.fixture
def patient(medplum, request):
    """Each test has a patient of its own in the one server."""
    name = request.node.name.replace("_", "")[4:44]
    put(medplum, ehr.patient(name, id=name))
    return name


def chart(url, patient, *resources):
    own = {"subject": {"reference": f"Patient/{patient}"}}
    focus = {"focus": [{"reference": f"Condition/cancer-{patient}"}]}
    for each in resources:
        put(
            url, each | own | (focus if "focus" in each else {}) | {"id": f"{each['id']}-{patient}"}
        )


def ct_of(patient, accession="ACC-1"):
    return changed(neck_ct(0, "T3", patient, datetime.now()), AccessionNumber=accession)


def written(url, kind, patient):
    found = everything(url, kind, subject=f"Patient/{patient}")
    return [each for each in found if "tag" in each["meta"]]


@contextmanager
def writing(folder, medplum, *approved, keys="", reads=True):
    front = FhirFront(medplum)
    fhir = f'[fhir]\nbase_url = "{medplum}"\nidentifier_system = "urn:hyoid:demo"' * reads
    with SteppedNode(folder, front.section(keys) + fhir, ()) as node:
        for each in approved:
            is_shipped = isinstance(each, str)
            node.approve(each if is_shipped else node.registry.install(open_bundle(each)).name)
        yield node, front


def test_one_result_arrives_through_an_outage_a_refusal_and_a_lost_answer(
    tmp_path, medplum, patient, staging_bundle
):
    chart(medplum, patient, *DIAGNOSED)
    (token := tmp_path / "token").write_text("secret")
    accession, keys = "A|B^~&,山", f'token_file = "{token}"'
    with writing(tmp_path, medplum, staging_bundle, "brief", keys=keys) as (node, front):
        ct = changed(ct_of(patient, accession), SpecificCharacterSet="ISO_IR 192")
        assert gives(node.process(ct), "send_failed", detail="cannot be reached")
        with front:
            front.script = ["refuse", "fail", "lose"]
            for words in ("HTTP 422", "HTTP 500", "cannot be reached"):
                node.deliver()
                assert gives(node.status(), "send_failed", detail=words)
            node.deliver()
            assert node.status()["state"] == "delivered"
            checked = node.run("check", "--send-test").stdout
    assert "ok    destination ehr" in checked and "ok    test results to ehr" in checked
    assert front.logins == {"Bearer secret"}
    Bundle.model_validate(front.transactions[0])
    (report,), observations = (written(medplum, kind, patient) for kind in KINDS)
    assert {each["status"] for each in (report, *observations)} == {"preliminary"}
    assert report["basedOn"][0]["identifier"]["value"] == accession
    assert "not verified by a radiologist" in report["conclusion"]
    names = {f"Observation/{each['id']}" for each in observations}
    assert {each["reference"] for each in report["result"]} == names
    codes = sorted(each["code"]["coding"][0]["code"] for each in observations)
    assert codes == ["CLINICAL_BRIEF", "PRED_T"]
    (device,) = everything(medplum, "Device")
    (provenance,) = everything(medplum, "Provenance", target=f"DiagnosticReport/{report['id']}")
    assert provenance["agent"][0]["who"]["reference"] == f"Device/{device['id']}"
    assert staging_bundle.name in str(provenance["entity"]) and len(provenance["target"]) == 3


def test_a_replacement_and_a_withdrawal_retract_what_was_written(tmp_path, medplum, patient):
    chart(medplum, patient, *DIAGNOSED)
    models, ct = ("brief", "survival-pretreatment"), ct_of(patient)
    with writing(tmp_path, medplum, *models, keys="prognosis = true") as (node, front), front:
        before = ehr.read_from(medplum, identity := replace(ehr.IDENTITY, patient_id=patient))
        node.process(ct)
        titles = sorted(e["code"]["text"] for e in written(medplum, "DiagnosticReport", patient))
        assert titles == ["Hyoid results", "Hyoid survival estimate"]
        assert ehr.read_from(medplum, identity) == before
        reassess(node, ct)
        assert len(front.transactions) == 2

        chart(medplum, patient, *ehr.staged("cT1", "cN2b", "cM0"))
        reassess(node, ct)
        node.deliver()
        reports = written(medplum, "DiagnosticReport", patient)
        in_force = [each["conclusion"] for each in reports if each["status"] == "preliminary"]
        assert len(reports) == 4 and len(in_force) == 2 and "cT1" in str(in_force)
        assert "cT3" not in str([written(medplum, kind, patient) for kind in KINDS])

        front.script = ["lose"]
        node.run("withdraw", ct[0].StudyInstanceUID, "--reason", "wrong")
        node.deliver()
        node.deliver()
        assert "waiting" not in node.status()["reason"]
    left = [each for kind in KINDS for each in written(medplum, kind, patient)]
    assert {each["status"] for each in left} == {"entered-in-error"} and "cT1" not in str(left)
    Bundle.model_validate(front.transactions[-1])


def test_nothing_is_written_unless_exactly_one_patient_fits(
    tmp_path, medplum, patient, staging_bundle
):
    system = 'identifier_system = "urn:hyoid:demo"'
    with (
        writing(tmp_path, medplum, staging_bundle, keys=system, reads=False) as (node, front),
        front,
    ):
        status = node.process(ct := ct_of("UNKNOWN"), INDICATED)
        assert status["state"] == "held" and gives(status, "not_in_the_ehr", detail="no matching")
        put(medplum, ehr.patient("UNKNOWN", id="late", birthDate="1999-09-09"))
        assert gives(reassess(node, ct), "chart_contradicts", detail="birth date")
        assert not front.transactions
        put(medplum, ehr.patient("UNKNOWN", id="late"))
        node.run("retry", ct[0].StudyInstanceUID)
        node.go_on()
        assert len(written(medplum, "DiagnosticReport", "late")) == 1
