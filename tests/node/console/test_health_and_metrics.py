import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from driving import write_config
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import text

from node.admin.certificates import expiries
from node.config.settings import load_config
from node.console.server import serving_console
from node.storage.counters import Counted, count
from node.storage.database.schema import Awaited, Outcome, ResultSet, SetState, Study
from node.storage.store import Store, create_key_if_new

HOUR = 3600
TODAY = datetime.now(UTC).replace(microsecond=0)
TLS = '[tls]\ncertificate = "own.pem"\nca_file = "ca.pem"\n'


class Monitored:
    def __init__(self, folder, extra=""):
        self.config = load_config(write_config(folder, 11112, [("archive", 4242, False)], extra))
        self.config.limits.free_megabytes = 1
        create_key_if_new(self.config.node)
        self.store = Store.open(self.config.node)
        self.parts = dict.fromkeys(("listener", "models", "couriers", "accepting"), True)

    @contextmanager
    def serving(self):
        with serving_console(self.config, self.store, lambda: self.parts):
            yield self

    def get(self, path, host="127.0.0.1", headers=None):
        url = f"http://{host}:{self.config.console.port}{path}"
        return httpx.get(url, headers=headers, trust_env=False, verify=False, timeout=30)

    def verdict(self, path):
        reply = self.get(path)
        return reply.status_code, reply.json()["wrong"]

    def metrics(self):
        """By name, and then by label where there is one."""
        found = {}
        for family in text_string_to_metric_families(self.get("/metrics").raise_for_status().text):
            for sample in family.samples:
                name = sample.name.removeprefix("hyoid_")
                if sample.labels:
                    label = " ".join(sample.labels.values())
                    found.setdefault(name, {})[label] = sample.value
                else:
                    found[name] = sample.value
        return found

    def add(self, *rows):
        with self.store.database.writing() as session:
            session.add_all(rows)


@pytest.fixture
def console(tmp_path):
    with Monitored(tmp_path).serving() as served:
        yield served


def study(number, arrived=1.0, **columns):
    columns = {"needs_work": False, "outcome": Outcome.REPORTED} | columns
    return Study(uid=f"1.2.826.{number}", last_arrival_at=arrived, **columns)


def result_set(destination, created_at, state=SetState.PENDING):
    texts = ("content_digest", "patient_digest", "report_series_uid", "report_instance_uid")
    return ResultSet(
        study_uid="1.2.826.1",
        destination=destination,
        created_at=created_at,
        state=state,
        **dict.fromkeys(texts, "1.2.826.9"),
    )


def in_days(days):
    return TODAY + timedelta(days=days)


def certificate(subject, days_left):
    key = Ed25519PrivateKey.generate()
    name = x509.Name.from_rfc4514_string(f"CN={subject}")
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, in_days(-9000), in_days(days_left)
    )
    return builder.sign(key, None).public_bytes(serialization.Encoding.PEM)


def test_loading_and_draining_are_alive_but_not_ready(console):
    assert console.verdict("/healthz") == console.verdict("/readyz") == (200, [])
    console.parts |= {"models": False, "accepting": False}
    assert console.verdict("/healthz") == (200, [])
    assert console.verdict("/readyz") == (503, ["models", "accepting"])
    console.parts["listener"] = False
    assert console.verdict("/healthz") == (503, ["listener"])
    assert console.metrics()["part_up"] == console.parts


def test_a_full_disk_is_alive_but_not_ready(console):
    console.config.limits.free_megabytes = 2**40
    assert console.verdict("/readyz") == (503, ["disk"])
    assert console.verdict("/healthz") == (200, [])
    metrics = console.metrics()
    assert 0 < metrics["disk_free_bytes"] < metrics["disk_reserve_bytes"] == 2**60


def test_a_broken_database_is_shown_and_its_metrics_are_left_out(console):
    assert console.metrics()["ledger_up"] == 1
    console.store.database.engine.dispose()
    (console.store.folder / "ledger.sqlite").write_bytes(b"damaged" * 1000)
    assert console.verdict("/readyz") == (503, ["ledger"])
    metrics = console.metrics()
    assert metrics["ledger_up"] == 0
    assert "part_up" in metrics and "analyses_total" not in metrics


def test_a_writer_does_not_hold_up_monitoring(console):
    with console.store.database.writing() as session:
        session.execute(text("DELETE FROM counters"))
        assert console.verdict("/readyz") == (200, [])
        assert console.metrics()["ledger_up"] == 1


def test_counters_start_at_zero_and_keep_labels_that_the_settings_lost(console):
    before = console.metrics()
    assert all(set(before[f"{name}_total"].values()) == {0} for name in Counted)
    assert before["instances_received_total"] == {"PACS": 0}
    assert before["last_arrival_timestamp_seconds"] == before["queue_oldest_age_seconds"] == 0
    with console.store.database.writing() as session:
        for sender in ("PACS", "PACS", "OLD_PACS"):
            count(session, Counted.INSTANCES_RECEIVED, sender)
        count(session, Counted.DELIVERY_FAILURES, "archive")
    after = console.metrics()
    assert after["instances_received_total"] == {"PACS": 2, "OLD_PACS": 1}
    assert after["delivery_failures_total"] == {"archive": 1}
    assert after["result_sets_delivered_total"] == {"archive": 0}


def test_prometheus_gets_the_format_that_it_asks_for(console):
    reply = console.get(
        "/metrics", headers={"Accept": "application/openmetrics-text;version=1.0.0"}
    )
    assert reply.headers["Content-Type"].startswith("application/openmetrics-text")
    families = openmetrics.text_string_to_metric_families(reply.text)
    assert "hyoid_studies" in [each.name for each in families]


def test_each_study_is_in_one_state(console):
    now = time.time()
    console.add(
        study(1),
        study(2, arrived=now),
        study(3, outcome=Outcome.FAILED),
        study(4, waiting_for=Awaited.DIAGNOSIS),
        study(5, arrived=now - 5 * HOUR, needs_work=True, waiting_for=Awaited.RECORD),
        study(6, arrived=now - HOUR, needs_work=True, outcome=None),
    )
    metrics = console.metrics()
    expected = {"queued": 2, "waiting": 1, "reported": 2, "failed": 1}
    assert metrics["studies"] == dict.fromkeys(Outcome, 0) | expected
    assert metrics["last_arrival_timestamp_seconds"] == now
    assert metrics["queue_oldest_age_seconds"] // HOUR == 5


def test_the_match_rate_is_of_the_last_day(console):
    hours_ago = [("matched", 1), ("matched", 23), ("matched", 25), ("none", 2), (None, 2)]
    console.add(
        study(99),
        *(
            study(number, record_status=status, assessed_at=time.time() - hours * HOUR)
            for number, (status, hours) in enumerate(hours_ago)
        ),
    )
    assert console.metrics()["recently_assessed_studies"] == {
        **{"matched": 2, "none": 1, "not_asked": 1},
        **{"ambiguous": 0, "mismatch": 0, "unavailable": 0},
    }


def test_the_outbox_shows_a_removed_destination_and_names_no_study(console):
    now = time.time()
    console.add(study(1))
    console.add(
        result_set("archive", now - 9 * HOUR, SetState.DELIVERED),
        result_set("removed", now - 3 * HOUR),
        result_set("removed", now - HOUR),
    )
    metrics = console.metrics()
    assert metrics["outbox_result_sets"] == {"archive": 0, "removed": 2}
    hours = {name: age // HOUR for name, age in metrics["outbox_oldest_age_seconds"].items()}
    assert hours == {"archive": 0, "removed": 3}
    assert "1.2.826" not in console.get("/metrics").text


def test_a_scrape_shows_an_unreadable_certificate_and_then_its_replacement(tmp_path):
    (tmp_path / "own.pem").write_bytes(certificate("node", 10))
    with Monitored(tmp_path, TLS).serving() as console:
        before = console.metrics()
        (tmp_path / "ca.pem").write_bytes(certificate("root", 99))
        after = console.metrics()
    assert before["certificate_readable"] == {"tls.certificate": 1, "tls.ca_file": 0}
    ends = "certificate_expiry_timestamp_seconds"
    assert before[ends] == {"tls.certificate": in_days(10).timestamp()}
    assert after[ends]["tls.ca_file"] == in_days(99).timestamp()


def test_every_certificate_setting_is_read(tmp_path):
    extra = """
[[destinations]]
name = "web"
url = "https://127.0.0.1/dicom-web"
ca_file = "web.pem"
[fhir]
base_url = "https://127.0.0.1/fhir"
identifier_system = "urn:oid:1.2"
client_certificate = "client.pem"
ca_file = "ehr.pem"
"""
    key = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    for name, content in {
        "own": key + certificate("node", 300) + certificate("intermediate", -90),
        "ca": b"",
        "web": certificate("root", 3),
        "client": certificate("client", 4),
        "ehr": certificate("root", 5)[:200],
    }.items():
        (tmp_path / f"{name}.pem").write_bytes(content)
    config = load_config(write_config(tmp_path, 11112, [("archive", 4242, False)], extra + TLS))
    assert expiries(config) == {
        "tls.certificate": in_days(-90),
        "tls.ca_file": None,
        "destinations.web.ca_file": in_days(3),
        "fhir.client_certificate": in_days(4),
        "fhir.ca_file": None,
    }


@pytest.mark.parametrize(
    ("bundle", "days_left"),
    [
        pytest.param([("a", 900), ("b", 20)], 20, id="the first to end"),
        pytest.param([("a", 900), ("a", 20)], 900, id="renewed"),
        pytest.param([("a", 900), ("b", -2)], -2, id="just ended"),
        pytest.param([("a", 900), ("b", -400)], 900, id="left over"),
        pytest.param([("a", -100), ("b", -400)], -100, id="only leftovers"),
    ],
)
def test_which_authority_counts(tmp_path, bundle, days_left):
    (tmp_path / "ca.pem").write_bytes(b"".join(certificate(*each) for each in bundle))
    config = load_config(write_config(tmp_path, 11112, extra=TLS))
    assert expiries(config)["tls.ca_file"] == in_days(days_left)


def test_a_taken_port_is_one_error_and_the_node_goes_on(tmp_path, console, caplog):
    second = Monitored(tmp_path / "second")
    second.config.console = console.config.console
    second.parts["listener"] = False
    with second.serving():
        assert console.verdict("/healthz") == (200, [])
    (chart,) = [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert chart.levelname == "ERROR" and "Change console.port" in chart.getMessage()


def test_it_leaves_signals_alone_and_stops_with_a_client_connected(tmp_path):
    console, handler = Monitored(tmp_path), signal.getsignal(signal.SIGTERM)
    with socket.socket() as idle:
        with console.serving():
            idle.connect(("127.0.0.1", console.config.console.port))
            assert console.get("/healthz").is_success
            assert signal.getsignal(signal.SIGTERM) is handler
        assert "console" not in [each.name for each in threading.enumerate()]
    with console.serving():
        assert console.get("/healthz").is_success


def test_it_serves_on_ipv6(tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    console = Monitored(tmp_path)
    console.config.console.host = "::1"
    with console.serving():
        assert console.get("/healthz", "[::1]").is_success


def test_no_url_and_no_error_message_reaches_the_log(tmp_path, caplog):
    surname = "Quillfeather"

    def broken():
        raise ValueError(surname)

    caplog.set_level(logging.CRITICAL, "httpx")
    caplog.set_level(logging.INFO)
    console = Monitored(tmp_path)
    with serving_console(console.config, console.store, broken):
        assert console.get(f"/healthz?name={surname}").status_code == 500
        for page in (surname, "docs", "redoc", "openapi.json"):
            assert console.get(f"/{page}").status_code == 404
    assert any(each.name.startswith("uvicorn") for each in caplog.records)
    assert "ValueError" in caplog.text and surname not in caplog.text


def test_the_console_does_without_torch():
    script = "import sys, node.console.server; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
