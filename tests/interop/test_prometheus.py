"""The metrics and the alerts, as Prometheus's own tool judges them."""

import re
import subprocess
from pathlib import Path

import httpx
import needs
import pytest
import trustme
from driving import write_config
from prometheus_client.parser import text_string_to_metric_families

from node.config.settings import load_config
from node.console.server import serving_console
from node.storage.store import Store, create_key_if_new

ROOT = Path(__file__).parents[2]
RULES = ROOT / "config" / "prometheus-alerts.yml"
CASES = Path(__file__).with_name("prometheus-alerts-test.yml")
ALERTS = set(re.findall(r"- alert: (\w+)", RULES.read_text()))


def promtool(*arguments, text=None):
    command = [needs.program("promtool"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def scrape(tmp_path_factory):
    """Of a node to which nothing has happened yet."""
    folder = tmp_path_factory.mktemp("node")
    trustme.CA().cert_pem.write_to_path(folder / "ca.pem")
    extra = '[tls]\ncertificate = "ca.pem"\nca_file = "ca.pem"\n'
    config = load_config(write_config(folder, 11112, [("archive", 4242, False)], extra))
    create_key_if_new(config.node)
    with serving_console(config, Store.open(config.node), lambda: {"listener": True}):
        reply = httpx.get(f"http://127.0.0.1:{config.console.port}/metrics", trust_env=False)
    return reply.raise_for_status().text


@pytest.fixture(scope="module")
def samples(scrape):
    return [each for family in text_string_to_metric_families(scrape) for each in family.samples]


def test_a_scrape_follows_the_conventions(scrape):
    promtool("check", "metrics", text=scrape)


def test_the_rules_are_valid():
    assert f"{len(ALERTS)} rules found" in promtool("check", "rules", RULES)


def test_each_alert_fires_when_it_should_and_only_then():
    cases = CASES.read_text()
    assert set(re.findall(r"alertname: (\w+)\n +exp_alerts:\n", cases)) == ALERTS
    assert set(re.findall(r"alertname: (\w+), exp_alerts: \[\]", cases)) == ALERTS
    promtool("test", "rules", CASES)


def test_every_series_that_the_rules_name_is_in_a_scrape(samples):
    rules = RULES.read_text()
    names = set(re.findall(r"hyoid_\w+", rules))
    assert names and names <= {each.name for each in samples}
    selected = set(re.findall(r'(hyoid_\w+)\{(\w+)!?="(\w+)"', rules))
    offered = {(each.name, *label) for each in samples for label in each.labels.items()}
    assert selected and selected <= offered
    assert set(re.findall(r"\$labels\.(\w+)", rules)) <= {label for _, label, _ in offered}


def test_the_guide_lists_every_metric_and_alert(samples):
    guide = (ROOT / "docs" / "it" / "monitoring.md").read_text()
    assert set(re.findall(r"`(hyoid_\w+)`", guide)) == {each.name for each in samples}
    assert set(re.findall(r"`(Hyoid\w+)`", guide)) == ALERTS
