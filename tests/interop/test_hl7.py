"""Results as ORU^R01: received by python-hl7, and validated by hl7apy."""

import json
import re
import ssl
from contextlib import contextmanager
from datetime import datetime

import ehr
import hl7
import pytest
from certificates import Authority
from clinic import DIAGNOSED, INDICATED, reassess
from driving import gives
from hl7_peer import Hl7Receiver, Received
from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.parser import parse_message
from hospital import neck_ct
from outlined import outlined_result
from samples import changed
from sqlalchemy import update
from stepped_node import SteppedNode

from models.errors import HyoidError
from node.config.destinations import Destination
from node.config.report import ReportSection
from node.config.settings import Config, RetentionSection
from node.delivery.hl7 import Hl7Peer
from node.jobs import retention
from node.registry.installed import open_bundle
from node.report.message import findings_message, sample_message
from node.report.oru import oru
from node.storage.database.schema import ResultSet

TO = Destination(name="r", protocol="hl7", host="127.0.0.1", port=1)


@pytest.fixture
def ct():
    return changed(neck_ct(0, "T3", "PHANTOM-1", datetime.now()), AccessionNumber="ACC-1")


@contextmanager
def reporting(folder, resources, *approved, keys="", names=()):
    reply = lambda _: ehr.searchset(ehr.patient(), *resources)  # noqa: E731
    with ehr.scripted({}, otherwise=reply) as (url, _):
        interface = Hl7Receiver()
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(folder, interface.section(keys) + fhir, names) as node:
            for each in approved:
                is_shipped = isinstance(each, str)
                node.approve(each if is_shipped else node.registry.install(open_bundle(each)).name)
            yield node, interface


def validated(raw):
    """hl7apy takes any OBX-5 for an ST of 199 characters, though a TX or FT may have 65,536."""
    raw = re.sub(r"(OBX\|\d+\|(?:TX|FT)(?:\|[^|]*){2}\|)[^|]{199,65536}\|", r"\1long|", raw)
    message = parse_message(raw.strip(), VALIDATION_LEVEL.STRICT)
    assert message.validate() and message.name == "ORU_R01"
    return message


def test_one_result_arrives_through_an_outage_a_refusal_and_lost_answers(
    tmp_path, ct, staging_bundle
):
    with reporting(tmp_path, DIAGNOSED, staging_bundle) as (node, interface):
        status = node.process(ct)
        assert status["state"] == "sending" and "cannot be reached" in status["reason"]
        with interface:
            interface.script = ["refuse", "lose", "wrong id"]
            for words in ("(AE, error 204)", "closed the connection", "another message"):
                node.deliver()
                assert gives(status := node.status(), "send_failed", detail=words)
                assert "PHANTOM" not in status["reason"]
            node.deliver()
            assert node.status()["state"] == "delivered"
            assert node.process(ct)["state"] == "delivered"  # routed again
    first, *repeats = interface.messages
    assert [each.raw for each in repeats] == [first.raw] * 2
    validated(first.raw)
    assert (first.accession, first.patient_id, first.status) == ("ACC-1", "PHANTOM-1", "P")
    assert (first.message["MSH.12"], first.message["OBR.3"]) == ("2.5.1", "ACC-1")
    assert {status for *_, status in first.observations()} == {"P"}
    assert first.value("STATUS") == "AI result, not verified by a radiologist"
    assert first.value("PRED_T") in first.value("PARAGRAPH")
    assert "does not detect or exclude cancer" in first.value("PARAGRAPH")
    # The brief and the survival models are not approved.
    assert not [code for code, *_ in first.observations() if "BRIEF" in code or "SURV" in code]


def test_a_duplicate_error_counts_only_after_a_lost_answer(tmp_path, ct):
    with reporting(tmp_path, DIAGNOSED, "brief") as (node, interface), interface:
        interface.script = ["repeat", "lose", "repeat"]
        assert gives(node.process(ct), "send_failed", detail="error 205")
        node.deliver()
        node.deliver()
        assert node.status()["state"] == "delivered" and len(interface.messages) == 1


def test_a_replacement_is_a_correction_and_is_not_wiped_out_by_the_withdrawal(tmp_path, ct):
    chart = [*DIAGNOSED, ehr.document("Biopsy shows squamous cell carcinoma of the left tonsil.")]
    with reporting(tmp_path, chart, "brief") as (node, interface), interface:
        node.process(ct)
        chart[:] = [ehr.condition(), *ehr.staged("cT1", "cN0", "cM0")]
        status = reassess(node, ct)
        node.deliver()
        first, second = interface.messages
        assert "cT3" in first.value("BRIEF_STAGE") and "cT1" in second.value("BRIEF_STAGE")
        assert second.status == "C" and second.control_id != first.control_id
        assert second.observations("BRIEF_SIDE") == [["BRIEF_SIDE", "", "", "D"]]
        assert status["state"] == "delivered" and "Delete" not in node.status()["remedy"]
        validated(second.raw)

        days = dict.fromkeys(("delivered_days", "held_days", "skipped_days"), 0)
        assert retention.expire_once(node.store, RetentionSection(**days))
        node.run("withdraw", ct[0].StudyInstanceUID, "--reason", "wrong")
        node.deliver()
        *_, last = interface.messages
        assert len(interface.messages) == 3 and (last.status, last.accession) == ("C", "ACC-1")
        assert last.value("STATUS").startswith("WITHDRAWN") and "wrong" not in last.raw
        assert last.observations("BRIEF_STAGE") == [["BRIEF_STAGE", "", "", "W"]]
        validated(last.raw)


def test_two_studies_of_one_order_replace_each_other_and_say_so(tmp_path, ct, staging_bundle):
    def status_of(images):
        return json.loads(node.run("status", images[0].StudyInstanceUID, "--json").stdout)[
            "studies"
        ][0]

    other = changed(neck_ct(0, "T3", "PHANTOM-1", datetime.now()), AccessionNumber="ACC-1")
    with reporting(tmp_path, [], staging_bundle) as (node, interface), interface:
        for images in (ct, other):
            node.send(images, INDICATED)
            node.go_on()
        assert gives(status_of(ct), "replaced_by_another_study")
        for command, images in (("withdraw", other), ("reassess", ct)):
            node.run(command, images[0].StudyInstanceUID)
            node.go_on()
        assert not gives(status_of(ct), "replaced_by_another_study")
    told = [(e.value("STUDY_UID"), e.status, e.value("STATUS")[:4]) for e in interface.messages]
    first, second = ct[0].StudyInstanceUID, other[0].StudyInstanceUID
    assert told == [
        (first, "P", "AI r"),
        (second, "C", "AI r"),
        (second, "C", "WITH"),
        (first, "C", "AI r"),
    ]


def test_one_withdrawal_covers_a_correction_whose_answer_was_lost(tmp_path, ct):
    with reporting(tmp_path, chart := [*DIAGNOSED], "brief") as (node, interface), interface:
        node.process(ct)
        chart[:], interface.script = [ehr.condition(), *ehr.staged("cT1", "cN0")], ["lose"]
        reassess(node, ct)
        node.run("withdraw", ct[0].StudyInstanceUID)
        node.deliver()
    assert [e.value("STATUS")[:4] == "WITH" for e in interface.messages] == [False, False, True]


@pytest.mark.parametrize("moved", [{"AccessionNumber": "ACC-2"}, {"PatientID": "PHANTOM-2"}])
def test_a_misfiled_result_is_withdrawn_where_it_was_filed(tmp_path, ct, staging_bundle, moved):
    with reporting(tmp_path, [], staging_bundle) as (node, interface), interface:
        node.process(ct, INDICATED)
        node.process(changed(ct, **moved), INDICATED)
        node.deliver()
    told = {
        (e.patient_id, e.accession, e.status, e.value("STATUS")[:4]) for e in interface.messages
    }
    new = moved.get("PatientID", "PHANTOM-1"), moved.get("AccessionNumber", "ACC-1")
    old = "PHANTOM-1", "ACC-1"
    assert told == {(*old, "P", "AI r"), (*old, "C", "WITH"), (*new, "P", "AI r")}


def test_it_is_under_the_rules_of_approval_identity_and_prognosis(tmp_path, ct):
    with reporting(tmp_path, DIAGNOSED, names=["clinical"]) as (node, interface), interface:
        pacs = node.start_pacs("clinical", images=list(ct))
        assert gives(node.process(ct), "no_approved_model", destination="reporting")
        for name in ("brief", "survival-pretreatment"):
            node.approve(name)
        pacs.patient_ids[ct[0].StudyInstanceUID] = "SOMEBODY-ELSE"
        node.config.destinations.reverse()  # so that the PACS's own delivery is not what stops it
        assert gives(reassess(node, ct), "patient_differs") and not interface.messages
        pacs.patient_ids.clear()
        reassess(node, ct)
        assert [each.kind for each in interface.messages] == ["HYOID_RESULTS"]
        node.config.destinations[0].prognosis = True
        reassess(node, ct)
        findings, survival = interface.messages
        assert (survival.kind, survival.status) == ("HYOID_SURVIVAL", "P")
        assert survival.value("SURVIVAL") and "urvival" not in findings.raw
        validated(survival.raw)


def test_a_study_with_no_accession_number_is_not_sent(tmp_path, ct):
    with reporting(tmp_path, DIAGNOSED, "brief") as (node, interface), interface:
        assert gives(node.process(changed(ct, AccessionNumber="")), "no_accession")
    assert not interface.messages


def test_a_set_is_not_sent_by_another_protocol_than_it_was_made_for(tmp_path, ct):
    with reporting(tmp_path, DIAGNOSED, "brief") as (node, interface):
        node.process(ct)
        with node.store.database.writing() as session:
            session.execute(update(ResultSet).values(protocol="dicom"))
        with interface:
            node.deliver()
        assert gives(node.status(), "protocol_changed") and not interface.messages


@pytest.mark.filterwarnings("ignore:.*VR")
@pytest.mark.parametrize("text", ["A|B^C~D\\E&F", "A\rOBX|1\nB\x1c\x0b", "山田\\F\\Ж", '""'])
def test_a_name_and_an_accession_stay_text(text):
    family = text.replace("^", "")
    file = changed([sample_message()], AccessionNumber=text + "Z" * (text != '""'), PatientID="1")[
        0
    ]
    file.PatientName = f"{family}Z^Zoë^^Dr=山田^太郎"
    sent = oru(file, (), TO)
    assert not {*b"\n\x0b\x1c"} & {*sent} and b'|""|' not in sent
    received = Received(hl7.parse(sent.decode()))
    assert [str(each[0]) for each in received.message][:5] == ["MSH", "PID", "ORC", "OBR", "OBX"]
    assert received.accession.removesuffix("Z") == text
    names = [received.message[f"PID.5.{place}"] for place in ("1.1", "1.2", "1.5", "2.1", "2.8")]
    assert names == [f"{family}Z", "Zoë", "Dr", "山田", "I"]


def test_lesions_have_numbers_and_a_disagreement_is_flagged():
    chart = ehr.read(ehr.patient(), ehr.condition(), *ehr.staged("cT1", "cN0", edition=8))
    template = ReportSection(
        paragraph="HEAD AND NECK\nTumour: {findings}\nChart: {chart}\n{Status}"
    )
    raw = oru(findings_message(outlined_result(chart=chart), template), (), TO).decode()
    validated(raw)
    message = Received(hl7.parse(raw))
    assert (
        message.observations("DISAGREEMENT")[0][2]
        == message.observations("PRED_OUTLINES")[0][2]
        == "A"
    )
    nodes = [float(value) for _, value, *_ in message.observations("NODE_SHORT_AXIS")]
    assert len(nodes) == 3 and 10 < float(message.value("PRIMARY_LONG_AXIS")) < 60
    heading, tumour, status = message.value("PARAGRAPH").split("\r")
    assert heading == "HEAD AND NECK" and tumour.startswith("Tumour: Hyoid's outlines: Primary")
    assert status.endswith("does not detect or exclude cancer.")
    agreeing = oru(findings_message(outlined_result(), template), (), TO).decode()
    assert "DISAGREEMENT" not in agreeing and "|A|" not in agreeing


def test_tls_is_mutual_and_checks_the_receiver(tmp_path):
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    certificate, key = ours.issue("node")
    tls = {"certificate": certificate, "private_key": key, "ca_file": ours.folder / "ca.pem"}

    def send(interface, section, **keys):
        address = {"name": "r", "protocol": "HL7", "host": "127.0.0.1", "port": interface.port}
        config = Config(tls=section, destinations=[address | keys])
        peer = Hl7Peer(config, config.destinations[0])
        return peer.check(), peer.send_test()

    with Hl7Receiver(ours.context(ours.issue("engine"), is_server=True)) as interface:
        assert "with TLS" in send(interface, tls)[0]
        with pytest.raises(HyoidError, match="this node's certificate"):
            send(interface, None, ca_file=ours.folder / "ca.pem")
        with pytest.raises(HyoidError, match="closed the connection"):
            send(interface, tls, tls=False)
        assert [each.patient_id for each in interface.messages] == ["HYOID-TEST"]
    context = theirs.context(theirs.issue("engine"), is_server=True)
    context.verify_mode = ssl.CERT_NONE
    with Hl7Receiver(context) as interface:
        with pytest.raises(HyoidError, match="its certificate is refused"):
            send(interface, tls)
        assert not interface.messages
        send(interface, None, ca_file=theirs.folder / "ca.pem")
        assert len(interface.messages) == 1
