"""A clinical PACS gets nothing when there is no answer, and loses one that no longer holds."""

from contextlib import closing
from dataclasses import replace
from datetime import date, timedelta

import ehr
import pytest
from browser import served
from clinic import DIAGNOSED, INDICATED, reassess, rejected, uids, with_chart
from driving import gives
from samples import changed, report_text

from node.analysis.assessor import Assessor
from node.registry.installed import open_bundle
from node.storage.reasons import Code, Reason

CHILD = f"{date.today().year - 9}0101"


@pytest.fixture
def approved(node, staging_bundle):
    node.approve(node.registry.install(open_bundle(staging_bundle)).name)
    node.start_archives()
    return node


def refuse_all(monkeypatch, has_failed):
    """Each model gives "not assessed" from now on."""
    study = Assessor.study

    def refused(*arguments):
        whole, why = study(*arguments), {"not_assessed": "a test", "has_failed": has_failed}
        answers = tuple(replace(each, finding=None, **why) for each in whole.answers)
        survival_results = tuple(
            replace(each, prognosis=None, **why) for each in whole.survival_results
        )
        return replace(whole, answers=answers, survival_results=survival_results)

    monkeypatch.setattr(Assessor, "study", refused)


def test_with_no_answer_only_research_is_told(approved, images):
    status = approved.process(changed(images, PatientBirthDate=CHILD), INDICATED)
    assert approved.received("clinical") == []
    assert "not assessed" in report_text(*approved.reports("research"))
    assert gives(status, "no_answer", destination="clinical") and gives(
        status, "notes", detail="staging not assessed"
    )


def test_a_shadow_models_answer_does_not_count_and_the_console_says_why(
    tmp_path, images, staging_bundle
):
    with with_chart(tmp_path, [ehr.condition()], "survival-pretreatment") as node:
        node.registry.install(open_bundle(staging_bundle))
        status = node.process(images)
        assert node.received("clinical") == [] and status["state"] != "delivered"
        with served(node.config, node.store) as console, closing(console.client()) as client:
            page = client.get(f"/studies/{status['study_uid']}").text
    assert "no survival estimate for clinical" in page and "Only in the console" in page


def test_a_model_that_fails_sends_nothing(tmp_path, images, staging_bundle, monkeypatch):
    refuse_all(monkeypatch, has_failed=True)
    with with_chart(tmp_path, DIAGNOSED, staging_bundle, "survival-pretreatment") as node:
        status = node.process(images)
        assert (status["state"], node.received("clinical")) == ("held", [])
        with served(node.config, node.store) as console, closing(console.client()) as client:
            page = client.get(f"/studies/{status['study_uid']}").text
    assert str(Reason(Code.NO_ANSWER, destination="clinical")) in page and "Delivered" not in page


def test_a_survival_estimate_goes_alone_when_the_images_give_no_answer(
    tmp_path, images, staging_bundle
):
    with with_chart(tmp_path, DIAGNOSED, staging_bundle, "survival-pretreatment") as node:
        status = node.process(images[:20] + images[24:])
        (report,) = node.received("clinical")
    assert "survival" in report.SeriesDescription
    assert gives(status, "no_answer", destination="clinical")


def test_findings_that_can_no_longer_be_given_are_withdrawn_once(approved, images):
    approved.process(images, INDICATED)
    approved.process(changed(images, PatientName="NEW^NAME"), INDICATED)
    sent, adult = approved.received("clinical"), images[0].PatientBirthDate
    assert len(approved.reports("clinical")) == 2

    status = approved.process(changed(images, PatientBirthDate=CHILD), INDICATED)
    notices = approved.received("clinical")[len(sent) :]
    assert all("WITHDRAWN" in each.SeriesDescription for each in notices)
    assert "the model no longer gives an answer" in notices[-1].ImageComments
    assert rejected(approved) == uids(sent)
    assert gives(status, "results_withdrawn", destination="clinical")
    assert gives(status, "withdrawn_lapsed")
    assert not {"results_in_doubt", "estimate_in_doubt"} & set(status["codes"])
    assert not [each for each in approved.received("research") if each.Modality == "KO"]

    reassess(approved, images)
    assert len(approved.received("clinical")) == len(sent) + len(notices)
    approved.process(changed(images, PatientBirthDate=adult), INDICATED)
    assert "Assumes known cancer" in report_text(approved.reports("clinical")[2])


def test_a_refuted_diagnosis_takes_its_results_back(tmp_path, images, staging_bundle):
    resources = list(DIAGNOSED)
    with with_chart(tmp_path, resources, staging_bundle, "survival-pretreatment") as node:
        node.process(images)
        sent = node.received("clinical")
        assert len(node.reports("clinical")) == 2
        resources.clear()
        reassess(node, images)
        assert rejected(node) == uids(sent) and len(node.reports("clinical")) == 2


def test_a_failure_withdraws_nothing_and_is_flagged(tmp_path, images, staging_bundle, monkeypatch):
    with with_chart(tmp_path, DIAGNOSED, staging_bundle, "survival-pretreatment") as node:
        node.process(images)
        sent = node.received("clinical")
        refuse_all(monkeypatch, has_failed=True)
        status = reassess(node, images)
        assert uids(node.received("clinical")) == uids(sent)
    assert gives(status, "results_in_doubt", destination="clinical")
    assert gives(status, "estimate_in_doubt", destination="clinical")


def test_an_old_study_is_withdrawn_only_on_request(approved, images):
    changed(images, StudyDate=f"{date.today() - timedelta(30):%Y%m%d}")
    approved.send(images, INDICATED)
    reassess(approved, images)
    sent = approved.received("clinical")
    status = approved.process(changed(images, PatientBirthDate=CHILD), INDICATED)
    assert sent and not rejected(approved) and gives(status, "results_in_doubt")
    reassess(approved, images)
    assert rejected(approved) == uids(sent)


def test_an_older_estimate_outlasts_the_start_of_treatment_but_not_distant_spread(tmp_path, images):
    resources = list(DIAGNOSED)
    with with_chart(tmp_path, resources, "survival-pretreatment") as node:
        node.send(changed(images, StudyDate=f"{date.today() - timedelta(9):%Y%m%d}"))
        reassess(node, images)
        (estimate,) = node.received("clinical")
        resources.append(ehr.procedure("Radiotherapy to the neck", 1))
        assert gives(reassess(node, images), "estimate_in_doubt")
        assert not rejected(node)
        resources.append(ehr.condition("C78.0", "lungs"))
        reassess(node, images)
        assert rejected(node) == {estimate.SOPInstanceUID}
