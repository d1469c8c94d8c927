"""An upgrade rewords results. That alone must not send a destination a second one."""

import shutil
from dataclasses import replace

import pytest
from clinic import DIAGNOSED, INDICATED, reassess, with_chart
from paths import STORED
from stepped_node import SteppedNode

from handlers.kinds.classifier.handler import ClassifyingHandler
from models.bundle import Bundle
from node.config.settings import load_config
from node.jobs.retention import expire_once
from node.storage.database.schema import Study


@pytest.mark.parametrize("name", ["hyoid.toml", "cluster.toml"])
def test_the_example_configs_of_0_6_still_load(name):
    assert load_config(STORED / "0.6.0/config" / name).node.ae_title == "HYOID"


@pytest.mark.parametrize("is_compared", [True, False])
def test_a_result_that_0_6_delivered_is_not_sent_again(tmp_path, monkeypatch, is_compared):
    if not is_compared:  # shows that the words have indeed changed since
        monkeypatch.setattr("node.delivery.result_sets.is_only_reworded", lambda *_: False)
    folder = shutil.copytree(STORED / "0.6.0/delivered", tmp_path / "node")
    model = Bundle.read(STORED / "0.2.0/endoscopy")
    model.write(folder / "data/models" / model.sha256)
    with SteppedNode(folder, names=["research"]) as node:
        node.start_archives()
        node.go_on()
        assert node.status()["state"] == "delivered"
        for _ in range(2):
            node.run("reassess", node.status()["study_uid"])
            node.go_on()
        assert node.status()["state"] == "delivered"
        assert len(node.reports("research")) == (0 if is_compared else 1)


def upgrade(monkeypatch, **changes):
    """To a release with other words, and perhaps with another value."""
    assess = ClassifyingHandler.assess

    def reworded(self, case):
        finding = assess(self, case)
        return replace(finding, value=replace(finding.value, **changes), performance="Reworded.")

    monkeypatch.setattr(ClassifyingHandler, "assess", reworded)
    for module in ("node.report.header", "node.delivery.upgrades"):
        monkeypatch.setattr(f"{module}.version", lambda _: "99.0.0")


def expire(node):
    with node.store.database.writing() as session:
        session.query(Study).update({Study.settled_at: Study.settled_at - 40 * 86400})
    assert expire_once(node.store, node.config.retention)


@pytest.mark.parametrize(
    ("changes", "reports"), [({}, 1), ({"probabilities": {"T1": 0.99, "T3": 0.01}}, 2)]
)
def test_after_an_upgrade_only_a_changed_answer_is_sent(
    tmp_path, monkeypatch, images, staging_bundle, changes, reports
):
    with with_chart(tmp_path, DIAGNOSED, staging_bundle) as node:
        node.process(images, INDICATED)
        upgrade(monkeypatch, **changes)
        node.process(images, INDICATED)
        assert reassess(node, images)["state"] == "delivered"
        assert len(node.reports("clinical")) == reports


def test_a_site_that_is_corrected_after_expiry_and_an_upgrade_is_sent(
    tmp_path, monkeypatch, images, staging_bundle
):
    larynx = '[[indications]]\ncalled_ae_title = "LARYNX"\nsite = "larynx"'
    with SteppedNode(tmp_path, larynx, ["research"]) as node:
        node.registry.install(Bundle.read(staging_bundle))
        node.start_archives()
        node.process(images, INDICATED)
        expire(node)
        upgrade(monkeypatch)
        node.process(images, "LARYNX")
        assert len(node.reports("research")) == 2


@pytest.mark.parametrize("change", ["accession", "images", "stage"])
def test_after_an_upgrade_a_correction_is_still_sent(
    tmp_path, monkeypatch, images, staging_bundle, change
):
    resources = list(DIAGNOSED)
    with with_chart(tmp_path, resources, staging_bundle) as node:
        node.process(images[1:] if change == "images" else images, INDICATED)
        upgrade(monkeypatch)
        if change == "stage":
            del resources[1:]
        if change == "accession":
            for image in images:
                image.AccessionNumber = "CORRECTED"
        node.process(images, INDICATED)
        reassess(node, images)
        assert len(node.reports("clinical")) == 2
