"""The client against a search engine that someone else wrote."""

import base64
from dataclasses import replace

import ehr
from medplum_peer import put

from handlers.clinical.sites import Site
from node.cohort import patient_search
from node.fhir.client import FhirServer


def test_a_whole_record_is_found_by_its_searches(medplum):
    row = {"age": "60", "sex": "male", "site": "oropharynx", "t": "T3", "n": "N2b", "m": "M0"}
    row |= {"ajcc_edition": 7, "hpv": "positive", "ecog": "1", "smoking": "former"}
    binary = {"resourceType": "Binary", "id": "b", "contentType": "text/plain"}
    attachment = {"attachment": {"contentType": "text/plain", "url": "Binary/b"}}
    put(
        medplum,
        *ehr.as_resources(row),
        ehr.patient(),
        ehr.patient("OTHER", id="other"),
        ehr.condition("C32.0", "theirs", subject={"reference": "Patient/other"}),
        ehr.order(ehr.coded("R22.1")),
        ehr.procedure("Radiotherapy"),
        binary | {"data": base64.b64encode(b"Hoarse.").decode()},
        ehr.document("", content=[attachment]),
    )
    chart = ehr.read_from(medplum)
    assert (chart.status, chart.gaps) == ("matched", {})
    assert [each.site for each in chart.cancers] == ["oropharynx"]
    assert [each.value for each in chart.documented_stages()] == ["T3", "N2b", "M0"]
    assert {e.measure: e.value for e in chart.results} == {
        k: row[k] for k in ("hpv", "ecog", "smoking")
    }
    assert (chart.order.source, chart.notes[0].text) == ("ServiceRequest/order", "Hoarse.")
    assert [each.therapy for each in chart.treatments] == ["radiotherapy"]


def test_it_matches_one_patient_or_says_why_not(medplum):
    elsewhere = [{"system": "urn:north", "value": "NORTH-1"}]
    put(medplum, *(ehr.patient("TWIN", id=f"twin-{k}") for k in range(2)))
    put(medplum, ehr.patient(id="north", identifier=elsewhere), ehr.patient("A,B", id="comma"))
    put(medplum, ehr.patient("A", id="a"), ehr.patient("B", id="b"))
    expected = {
        "TWIN": "ambiguous",
        "NORTH-1": "none",
        "twin": "none",
        "A,B": "matched",
        "A|B": "none",
    }
    assert {
        value: ehr.read_from(medplum, replace(ehr.IDENTITY, patient_id=value)).status
        for value in expected
    } == expected


def test_a_cohort_s_patients_are_found_by_their_cancers_over_several_pages(medplum):
    diagnoses = [ehr.coded(code) for code in ("C11.0", "C11.1", "C11.9", "C119", "C34.1")]
    for number, code in enumerate([*diagnoses, ehr.coded("187692001", ehr.SNOMED)]):
        subject = {"reference": f"Patient/nose-{number}"}
        put(medplum, ehr.patient(f"NOSE-{number}", id=f"nose-{number}"))
        put(medplum, ehr.condition(name=f"nose-{number}", code=code, subject=subject))
    server = FhirServer(settings := ehr.settings(medplum))
    leads = patient_search.by_cancer(server, settings, [Site.NASOPHARYNX])
    found = [patient_search.person_of(each, server, settings).found_as.patient_id for each in leads]
    assert found == ["NOSE-0", "NOSE-1", "NOSE-2", "NOSE-3", "NOSE-5"]
    own = patient_search.by_search(server, patient_search.parse_search("Condition?code=C34.1"))
    assert [each.text for each in own] == ["Patient/nose-4"]
