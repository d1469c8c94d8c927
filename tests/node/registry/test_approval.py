"""What an approval needs, what it records, and what it lets out."""

import json
from datetime import date, timedelta

import ehr
import planted
import pytest
from driving import audit_log, gives
from samples import nose_table, tiny_scan
from stepped_node import SteppedNode

from handlers.kinds.classifier.evaluation import NOT_KNOWN_APART
from models.bundle import MANIFEST, Bundle
from models.errors import HyoidError
from node.admin.key_rotation import rotate
from node.registry.evidence import evidence_for
from node.registry.installed import open_bundle
from node.storage.database.schema import Study
from node.storage.store import Store

INDICATED = "HYOID_OROPHARYNX"
APPROVE = ("models", "approve", "throat", "--by", "the lead radiologist")


@pytest.fixture
def model(node, staging_bundle):
    return node.registry.install(open_bundle(staging_bundle))


def next_version(path):
    bundle = open_bundle(path)
    files = {name: content for name, content in bundle.contents.items() if name != MANIFEST}
    return Bundle.assemble(bundle.manifest, files | {"model-card.md": b"The second."})


def states(node):
    return {each.version: each.state for each in node.registry.models() if each.name == "throat"}


@pytest.mark.parametrize(
    ("evaluations", "cause"),
    [
        ([], "has not been evaluated"),
        ([{"cases": {"T1": 200, "T3": 9}}], "each class needs 10.*T3: 9"),
        ([{"flaw": "it is no test"}], "it is no test"),
        ([{"locator": "0" * 64}], "another locator"),
        ([{}, {"beats_chance": False}], "not shown to beat chance"),
    ],
)
def test_it_is_refused_without_enough_evidence(node, model, evaluations, cause):
    for changes in evaluations:
        planted.evaluation(node.store, model, **changes)
    for override in ((), ("--override", "  ")):
        with pytest.raises(HyoidError, match=cause):
            node.run(*APPROVE, *override)
    assert states(node) == {model.version: "shadow"}


def test_it_records_who_when_the_evidence_and_a_review_date(node, model):
    planted.evaluation(node.store, model, 10)
    planted.evaluation(node.store, model, 2, data="a small trial")
    node.run(*APPROVE, "--override", "not needed")
    (event,) = (each for each in audit_log(node.config_path) if each["event"] == "model approved")
    in_a_year = str(date.today() + timedelta(365))
    assert (event["approved_by"], event["review_on"]) == ("the lead radiologist", in_a_year)
    assert "planted" in event["evidence"] and "T3: 10" in event["evidence"]
    assert event["override"] == ""
    listed = json.loads(node.run("models", "list", "--json").stdout)["models"][1]
    assert (listed["state"], listed["review_on"]) == ("approved", in_a_year)


def test_a_withdrawn_version_needs_an_override_whatever_its_evidence(node, model):
    planted.evaluation(node.store, model)
    node.run(*APPROVE)
    node.run("withdraw", "--model", model.version)
    with pytest.raises(HyoidError, match="its results were withdrawn"):
        node.run("models", "approve", model.version, "--by", "the test")
    assert "without a sufficient test" in node.approve(model.version).local_test


def test_an_override_is_recorded_reviewed_sooner_and_outlasts_a_key_rotation(node, model):
    planted.evaluation(node.store, model, 2)
    with pytest.raises(HyoidError, match="must be after today"):
        node.run(*APPROVE, "--override", "validated elsewhere", "--review", date.today())
    node.run(*APPROVE, "--override", "validated elsewhere")
    assert rotate(node.config.node) == []
    shown = node.run("models", "show", "throat").stdout
    assert f"by override; review by {date.today() + timedelta(90)}" in shown
    assert "Override: validated elsewhere." in shown and "each class needs 10" in shown
    assert len(evidence_for(Store.open(node.config.node), model.sha256)) == 1


def test_evaluations_are_kept_and_only_a_held_out_one_can_count(node, nose_cohort, tmp_path):
    train = ("train", "endoscopy", "--cohort", nose_cohort, "--backbone", "small", "--epochs", 1)
    node.run(*train, "--folds", 2, "--out", tmp_path / "nose")
    node.run("models", "install", tmp_path / "nose")
    (evidence,) = evidence_for(node.store, node.registry.find("nose").sha256)
    assert len(evidence.replies) == 30 and len(evidence.cases) == 3
    with pytest.raises(HyoidError, match="cross-validation tests the recipe"):
        node.run("models", "approve", "nose", "--by", "the test")

    node.run(*train, "--without-patient-ids", "--out", tmp_path / "unnamed")
    others = nose_table(tmp_path, range(30, 39))
    node.run("evaluate", tmp_path / "unnamed", "--cohort", others, "--out", tmp_path / "report")
    recorded = evidence_for(node.store, open_bundle(tmp_path / "unnamed").sha256)
    assert [each.flaw for each in recorded] == [NOT_KNOWN_APART] * 2


def test_a_new_version_runs_in_shadow_is_approved_and_is_rolled_back(
    node, model, staging_bundle, images
):
    def versions_in_the_last_result():
        node.run("reassess", images[0].StudyInstanceUID)
        node.go_on()
        told = (str(node.reports(name)[-1]) for name in ("clinical", "research"))
        return [{v for v in states(node) if v in text} for text in told]

    with pytest.raises(HyoidError, match="No version was replaced"):
        node.run("models", "rollback", "throat", "--by", "the test")
    node.start_archives()
    first = node.approve("throat").version
    node.process(images, INDICATED)
    second = node.registry.install(next_version(staging_bundle)).version
    assert versions_in_the_last_result() == [{first}, {first, second}]
    node.approve(second)
    assert versions_in_the_last_result() == [{second}, {second}]
    assert "rolled back" in node.run("models", "rollback", "throat", "--by", "the test").stdout
    assert versions_in_the_last_result() == [{first}, {first}]
    assert states(node) == {first: "approved", second: "retired"}


def test_a_rollback_never_brings_back_the_version_that_it_is_from(node, model, staging_bundle):
    roll_back = ("models", "rollback", "throat", "--by", "the test")
    first = node.approve("throat").version
    second = node.approve(node.registry.install(next_version(staging_bundle)).version).version
    node.approve(second)  # a review
    node.registry.retire(second)
    node.run(*roll_back)
    with pytest.raises(HyoidError, match="No version was replaced"):
        node.run(*roll_back)
    assert states(node) == {first: "approved", second: "retired"}

    node.approve(second)
    planted.evaluation(node.store, model, beats_chance=False)
    with pytest.raises(HyoidError, match="not shown to beat chance"):
        node.run(*roll_back)


@pytest.mark.parametrize("then", ["reassessed", "sent again", "it was only a review"])
def test_a_study_from_before_the_approval_is_not_sent_when_its_record_wakes_it(
    tmp_path, staging_bundle, images, then
):
    is_a_renewal = then == "it was only a review"
    resources = [ehr.patient()]
    with ehr.scripted({}, otherwise=lambda _: ehr.searchset(*resources)) as (url, _):
        fhir = f'[fhir]\nbase_url = "{url}"\nidentifier_system = "urn:hyoid:demo"'
        with SteppedNode(tmp_path, fhir) as node:

            def wake():
                with node.store.database.writing() as session:
                    session.query(Study).update({Study.look_again_at: 0})
                node.go_on()

            node.start_archives()
            node.registry.install(open_bundle(staging_bundle))
            if is_a_renewal:
                node.approve("throat")
            assert node.process(images)["state"] == "waiting"
            node.approve("throat")
            resources.append(ehr.condition())
            node.send(tiny_scan(1, StudyInstanceUID=images[0].StudyInstanceUID))
            wake()
            assert len(node.reports("clinical")) == is_a_renewal
            if not is_a_renewal:
                assert gives(node.status(), "before_approval")
                if then == "reassessed":
                    node.run("reassess", images[0].StudyInstanceUID)
                else:
                    node.send(images)
                node.go_on()
                assert len(node.reports("clinical")) == 1
