"""What the node makes of an archive that answers C-FIND."""

import copy

import pytest
from driving import gives
from samples import changed, report_text
from stepped_node import SteppedNode

from node.storage.database.schema import Study


def test_half_a_series_waits_for_the_rest(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    status = node.process(images[:60])
    assert (status["state"], pacs.files) == ("receiving", [])
    assert gives(status, "series_incomplete", arrived="60", expected="78")
    assert not node.worker.work_once()
    assert node.process(images[60:])["state"] == "delivered"
    assert pacs.modalities == ["SR", "OT"]


def test_a_series_that_stays_short_is_assessed_for_what_it_shows(lone_node, images):
    node = lone_node()
    node.start_pacs(images=images)
    node.process(images[:45])
    with node.store.database.writing() as session:
        study = session.query(Study).one()
        study.quiet_since, study.retry_at = study.quiet_since - 601, 0
    node.go_on()
    told = report_text(*node.reports("research"))
    assert "only 45 of the 78 images in the PACS arrived" in told
    assert "larynx" in node.status()["reason"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"PatientID": "RIGHT"}, {"code": "patient_differs", "field": "ID"}),
        ({"PatientBirthDate": "19710203"}, {"code": "patient_differs", "field": "birth date"}),
        ({"StudyInstanceUID": "1.2.3"}, {"code": "study_moved"}),
    ],
)
def test_nothing_is_filed_in_a_study_that_has_moved(lone_node, images, change, reason):
    node = lone_node()
    pacs = node.start_pacs(images=copy.deepcopy(images))
    node.send(images)
    node.worker.work_once()
    changed(pacs.images, **change)
    node.deliver()
    status = node.status()
    assert (status["state"], pacs.files) == ("held", [])
    assert gives(status, **reason)
    assert "RIGHT" not in status["reason"]

    node.send(pacs.images)
    node.go_on()
    assert pacs.modalities == ["SR", "OT"]
    for keyword, value in change.items():
        assert {each.get(keyword) for each in pacs.results} == {value}


def test_the_senders_archive_speaks_for_other_destinations_too(tmp_path, images):
    other = '[[sources]]\nae_title = "PACS"\nhost = "127.0.0.2"\narchive = "clinical"'
    with SteppedNode(tmp_path, other) as node:
        node.config.sources[0].archive = "clinical"
        node.start_pacs("clinical", images=changed(copy.deepcopy(images), PatientID="RIGHT"))
        research = node.start_pacs("research")
        assert (node.process(images)["state"], research.files) == ("held", [])


def test_a_research_archive_of_pseudonyms_stops_its_own_results_alone(node, images):
    node.config.destinations[1].research = True
    odd = node.start_pacs("research", images=changed(copy.deepcopy(images), PatientID="CASE-1"))
    node.start_archives("clinical")
    status = node.process(images)
    assert (status["state"], odd.files, len(node.reports("clinical"))) == ("delivered", [], 1)
    assert gives(status, "research_patient_differs", destination="research")


def test_a_respelt_name_and_an_archive_that_never_had_the_images_stop_nothing(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=[])
    assert node.process(images)["state"] == "delivered"
    pacs.images += changed(copy.deepcopy(images), PatientName="Phantom^N")
    assert node.process(changed(images, ContrastBolusAgent=""))["state"] == "delivered"
    assert len(node.reports("research")) == 2


def test_results_wait_while_an_archive_that_used_to_answer_does_not(lone_node, images):
    node = lone_node()
    pacs = node.start_pacs(images=images)
    node.send(images)
    node.worker.work_once()
    pacs.find_status = 0xA700
    node.deliver()
    assert (pacs.files, "status 0xA700" in node.status()["reason"]) == ([], True)
    node.config.destinations[0].query = False
    node.deliver()
    assert node.status()["state"] == "delivered"
