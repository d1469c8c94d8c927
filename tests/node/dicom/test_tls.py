import socket
from datetime import UTC, datetime, timedelta

import pytest
from certificates import Authority
from driving import associate, audit_log, is_closed, wait_for
from samples import tiny_scan


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def outsider(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("outsider"))


def call(node, context, **options):
    return associate(node, port=node.config.tls.port, tls_args=(context, "127.0.0.1"), **options)


def test_only_a_certificate_of_the_hospitals_own_gets_in(lone_node, hospital, outsider):
    node = lone_node(hospital.section())
    assert is_closed(node.config.node.port)
    assert not call(node, hospital.context()).is_established
    assert not call(node, hospital.context(outsider.issue("pacs"))).is_established
    assert not associate(node, port=node.config.tls.port).is_established
    ours = hospital.context(hospital.issue("pacs"))
    assert call(node, ours, calling="OTHER").is_rejected

    with socket.create_connection(("127.0.0.1", node.config.tls.port)) as stalled:
        stalled.sendall(b"\x16")  # a handshake that goes no further holds up nobody
        association = call(node, ours)
        assert association.send_c_store(tiny_scan(1)[0]).Status == 0
        association.release()
    wait_for(lambda: not node.open_associations())
    events = audit_log(node.config_path)
    assert {each["cause"] for each in events if each["event"] == "refused"} == {
        "tls",
        "unknown_sender",
        "wrong_port",
    }
    assert [each["has_tls"] for each in events if each["event"] == "received"] == [True]


def test_the_plain_port_is_for_the_senders_that_are_excused_alone(lone_node, hospital):
    scanner = '[[sources]]\nae_title = "CT1"\nhost = "127.0.0.1"\ntls = false'
    node = lone_node(scanner + hospital.section())
    assert associate(node).is_rejected
    excused = associate(node, calling="CT1")
    assert excused.send_c_echo().Status == 0
    excused.release()


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("ours", "ok    destination research: answers over TLS"),
        ("another host's", "its certificate is refused (IP address mismatch"),
        ("another authority's", "its certificate is refused (unable to get local issuer"),
        ("trusts another authority", "it refuses this node's certificate"),
        ("plain", "it does not complete a TLS handshake"),
    ],
)
def test_results_go_only_to_a_pacs_that_proves_itself(lone_node, hospital, outsider, kind, message):
    signer = outsider if kind == "another authority's" else hospital
    files = signer.issue("pacs", "10.0.0.1" if kind == "another host's" else "127.0.0.1")
    trusting = outsider if kind == "trusts another authority" else hospital
    node = lone_node(hospital.section())
    pacs = node.start_pacs(tls=None if kind == "plain" else trusting.context(files, True))
    assert message in node.run("check", "--send-test").stdout
    assert len(pacs.files) == 3 * (kind == "ours")


def test_check_warns_before_a_certificate_ends_and_names_a_bad_file(lone_node, hospital):
    node = lone_node(hospital.section(not_after=datetime.now(UTC) + timedelta(days=5)))
    assert "FAIL  certificate tls.certificate: it expires on" in node.run("check").stdout
    node.config.tls.private_key.write_bytes(hospital.issue("other")[1].read_bytes())
    assert "its private_key cannot be used: they are not a pair" in node.run("check").stdout


def test_a_renewed_certificate_is_used_with_no_restart(lone_node, hospital):
    node = lone_node(hospital.section(not_after=datetime.now(UTC) - timedelta(days=1)))
    ours = hospital.context(hospital.issue("pacs"))
    assert not call(node, ours).is_established
    hospital.issue("node")
    association = call(node, ours)
    assert association.send_c_echo().Status == 0
    association.release()
