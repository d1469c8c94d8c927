"""The search of a PACS for a patient's earlier imaging of the neck."""

from types import SimpleNamespace

import pytest
from driving import wait_for
from samples import changed, tiny_scan

from handlers.contract.brief import LookUp
from node.delivery.pacs_queries import PacsQueries
from node.demo.scanner import earlier_listing, listing
from node.dicom.earlier_studies import earlier_imaging

(HEADER,) = tiny_scan(1, IssuerOfPatientID="HERE")
UNSTATED = dict.fromkeys(("IssuerOfPatientID", "PatientBirthDate", "PatientName"), "")


def listing_of(*studies):
    return earlier_imaging(SimpleNamespace(find=lambda _: studies), HEADER)


@pytest.mark.parametrize(
    ("modalities", "description", "changes", "found"),
    [
        ("CT\\SR", "CT NECK W CONTRAST", {}, "CT"),
        ("CT", "CT_NECK_CHEST_ABDOMEN", {}, "CT"),
        ("MR", "MRI Head & Neck", {"IssuerOfPatientID": ""}, "MR"),
        ("CT\\PT", "FDG skull base to thigh", {}, "PET"),
        ("PT", "", {}, "PET"),
        ("PT", "PET brain", {}, "unclear"),
        ("CT", "", {}, "unclear"),
        ("", "CT neck", {}, "unclear"),
        ("CT", "CT neck", {"StudyDate": ""}, "unclear"),
        ("CT", "CT neck", {"PatientBirthDate": "19611111"}, "unclear"),
        ("CT", "CT neck", UNSTATED, "unclear"),
        ("CT", "CT chest", {}, None),
        ("MR", "MRI femoral neck", {}, None),
        ("US", "US neck", {}, None),
        ("CT", "CT neck", {"IssuerOfPatientID": "ELSEWHERE"}, None),
        ("CT", "CT neck", {"PatientID": "PHANTOM-12"}, None),
        ("CT", "CT neck", {"StudyDate": "29990101"}, None),
    ],
)
def test_only_this_patients_earlier_neck_studies_count(modalities, description, changes, found):
    (other,) = changed([earlier_listing(HEADER, modalities, description, 30)], **changes)
    imaging = listing_of(listing(HEADER), other)
    told = [each.modality for each in imaging.studies] + ["unclear"] * imaging.unclear
    assert imaging.look_up == LookUp.ANSWERED and told == ([found] if found else [])


def test_a_pacs_that_does_not_list_even_this_study_has_not_said_that_there_is_none():
    assert listing_of().look_up == LookUp.PATIENT_NOT_LISTED


def test_a_pacs_that_fails_or_is_slow_holds_up_nothing(lone_node, monkeypatch):
    monkeypatch.setattr("node.delivery.pacs_queries.EARLIER_STUDIES_SECONDS", 1)
    node = lone_node()
    queries, (destination,) = PacsQueries(node.config, node.store), node.config.destinations

    def look_up():
        return queries.earlier_imaging(destination, HEADER).look_up

    assert look_up() == LookUp.FAILED  # it is not yet running
    pacs = node.start_pacs(images=[HEADER])
    pacs.find_status = 0xC000
    assert look_up() == LookUp.FAILED
    pacs.find_status, pacs.slow_finds = 0xFF00, 3
    assert [look_up(), look_up()] == [LookUp.TIMED_OUT] * 2
    pacs.slow_finds = 0
    assert queries.recheck(destination, HEADER.StudyInstanceUID, HEADER).listed
    quiet = destination.model_copy(update={"query": False})
    assert queries.earlier_imaging(quiet, HEADER).look_up == LookUp.NOT_MADE
    wait_for(lambda: not pacs.server.active_associations)
    assert pacs.finds == 3  # the one that failed, the first that was slow, and the recheck
