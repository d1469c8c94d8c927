"""HL7's, Synthea's and HAPI's examples, and replies recorded from Epic and Cerner."""

import json
from dataclasses import replace
from datetime import date

import ehr
import needs
import pytest

from node.analysis.chart_reader import ChartReader
from node.fhir.chart import read_chart
from node.fhir.client import FhirServer
from node.fhir.source import NotAuthorisedError, NotOfferedError, UnavailableError
from node.imaging.identity import Identity

EPIC = "https://fhir.epic.com/interconnect-fhir-oauth/api/FHIR/R4"
CERNER = "https://fhir-open.cerner.com/r4/ec2458f2-1e24-41c8-b71b-0e701af7583d"


def resources_in(path):
    loaded = json.loads(path.read_bytes())
    if isinstance(loaded, list):  # an index of recordings
        return []
    is_bundle = loaded["resourceType"] == "Bundle"
    return [each["resource"] for each in loaded.get("entry", [])] if is_bundle else [loaded]


def known_as(patient_id, **more):
    return replace(Identity(patient_id, "", "", None, None), **more)


def latest(chart):
    return {each.measure: chart.latest(each.measure).value for each in chart.results}


def test_every_file_is_read_as_if_it_were_our_patients_and_invents_no_cancer():
    files = sorted(needs.data("fhir").rglob("*.json"))
    assert len(files) > 400
    for path in files:
        theirs = [each for each in resources_in(path) if each["resourceType"] != "Patient"]
        chart = ehr.read(*(each | {"subject": ehr.SUBJECT} for each in theirs))
        assert (chart.status, chart.cancers) == ("matched", ()), path
        assert chart.gaps.keys() <= {"notes"}, path


@pytest.mark.parametrize(
    ("generation", "patient", "cancer", "stage", "results", "therapies"),
    [
        (
            *("mcode-stu1", "mCODEPatientExample01", "mCODEPrimaryCancerConditionExample01"),
            [("T3", True, 8), ("N3", True, 8), ("M0", True, 8), ("IIIC", True, 8)],
            {"ecog": "0"},
            ["chemotherapy", "radiotherapy", "surgery"],
        ),
        (
            *("mcode-stu4", "cancer-patient-jenny-m", "primary-cancer-condition-jenny-m"),
            [("T3", True, 8), ("N0", True, 8), ("M0", False, 8), ("IIB", True, 8)],
            {"histology": "other carcinoma", "ecog": "0", "smoking": "current"}
            | {"pack_years": 20, "margin": "negative"},
            ["chemotherapy", "surgery"],  # her radiotherapy names the breast by a code of its own
        ),
    ],
)
def test_hl7s_examples_give_a_stage_only_once_the_cancer_is_of_the_larynx(
    tmp_path, generation, patient, cancer, stage, results, therapies
):
    files = needs.data(f"fhir/{generation}").glob("*.json")
    by_id = {each["id"]: each for each in (json.loads(file.read_bytes()) for file in files)}
    born = date.fromisoformat(by_id[patient]["birthDate"])
    identity = known_as(by_id[patient]["identifier"][0]["value"], birth_date=born)
    theirs = [r for r in by_id.values() if r["resourceType"] != "Patient" or r["id"] == patient]

    def record():
        (tmp_path / "bundle.json").write_text(json.dumps(ehr.searchset(*theirs)))
        return ChartReader(None, tmp_path / "bundle.json")(identity)

    before = record()
    assert (before.status, before.stages, before.treatments) == ("matched", (), ())
    by_id[cancer]["code"] = ehr.coded("C32.9")
    after = record()
    assert [(e.value, e.pathologic, e.ajcc_edition) for e in after.documented_stages()] == stage
    assert latest(after) == results
    assert sorted({each.therapy for each in after.treatments}) == therapies


def test_syntheas_patients_never_smoked_and_have_no_cancer_of_the_neck():
    bundles = sorted(needs.data("fhir/synthea").glob("*.json"))
    assert len(bundles) == 4
    for path in bundles:
        (patient,) = (each for each in resources_in(path) if each["resourceType"] == "Patient")
        born = date.fromisoformat(patient["birthDate"])
        chart = ChartReader(None, path)(
            known_as(patient["identifier"][0]["value"], birth_date=born)
        )
        assert (chart.status, chart.gaps, chart.cancers, chart.treatments) == (
            "matched",
            {},
            (),
            (),
        )
        assert latest(chart) == {"smoking": "never"}


class Replay:
    """Recorded replies, with the vendor's address in them changed to our own."""

    def __init__(self, name, base):
        self.folder, self.base, self.url = needs.data(f"fhir/{name}"), base, None
        self.index = json.loads((self.folder / "index.json").read_bytes())

    def file(self, start):
        (path,) = self.folder.glob(f"{start}*")
        status = next((each["status"] for each in self.index if each["file"] == path.name), 200)
        return lambda _: (
            status,
            path.read_bytes().replace(self.base.encode(), self.url.encode()),
            {},
        )

    def patient(self, start):
        return ehr.searchset(*resources_in(next(self.folder.glob(f"{start}*"))))


def server_at(url, system):
    settings = ehr.settings(url).model_copy(update={"identifier_system": system})
    return FhirServer(settings), settings


def test_epics_replies_give_the_right_statuses():
    epic = Replay("epic-sandbox", EPIC)
    recorded = {"Condition": "017", "DiagnosticReport": "021", "DocumentReference": "022"}
    recorded |= {"MedicationRequest": "029", "Observation": "032", "Procedure": "056"}
    recorded |= {
        "ServiceRequest": "062",
        "Binary/fMx3jGctXpu4WmCzzoRKrs5c2W5ZMnYacw3jdNRhZPSg4": "070",
    }
    replies = {path: epic.file(number) for path, number in recorded.items()}
    replies["Patient"] = epic.patient("000")
    identity = known_as("203714", birth_date=date(2014, 11, 14), sex="female", accession="1")
    with ehr.scripted(replies) as (epic.url, seen):
        server, settings = server_at(epic.url, "urn:oid:1.2.840.114350.1.13.0.1.7.5.737384.14")
        chart = read_chart(server, identity, settings)
        assert all("code" in r.query for r in seen if r.path == "Observation")
        replies |= {"DocumentReference": epic.file("021"), "Observation": epic.file("031")}
        second = read_chart(server, identity, settings)
        replies["Patient"] = epic.file("017")
        refused = read_chart(server, identity, settings)
    assert (chart.status, chart.results) == ("matched", ())  # her smoking was never assessed
    assert chart.sections == {
        **dict.fromkeys(("conditions", "order", "notes"), "not authorised"),
        "procedures": "no data",  # what is kept back is from the patient and from other hospitals
        **dict.fromkeys(("observations", "medications"), "read"),
    }
    assert "Allergies" in chart.notes[0].text and "<" not in chart.notes[0].text
    assert (second.sections["notes"], second.sections["observations"]) == (
        "no data",
        "could not read",
    )
    assert (refused.status, "not authorised" in refused.detail) == ("unavailable", True)


def test_epics_pages_are_all_read():
    epic = Replay("epic-sandbox", EPIC)
    pages = {
        each["query"]: each["file"]
        for each in epic.index
        if each["file"][:3] in map("{:03}".format, range(34, 41))
    }

    def page(request):
        session = request.query.get("sessionID")
        return epic.file(pages[f"sessionID={session[0]}"] if session else "033")(request)

    with ehr.scripted({"Observation": page}) as (epic.url, seen):
        found = server_at(epic.url, "-")[0].search("Observation", {}).found
    recorded = [
        r
        for name in ("033", *pages.values())
        for r in resources_in(next(epic.folder.glob(f"{name}*")))
    ]
    assert (len(seen), len(found)) == (8, sum(r["resourceType"] == "Observation" for r in recorded))


@pytest.mark.parametrize(("name", "base"), [("epic-sandbox", EPIC), ("cerner-sandbox", CERNER)])
def test_each_recorded_error_is_told_for_what_it_is(name, base):
    replay = Replay(name, base)
    errors = [each for each in replay.index if each["status"] != 200]
    assert errors
    with ehr.scripted({e["file"]: replay.file(e["file"]) for e in errors}) as (replay.url, _):
        server = server_at(replay.url, "-")[0]
        for each in errors:
            with pytest.raises(UnavailableError) as raised:
                server.search(each["file"], {})
            expected = {403: NotAuthorisedError, 404: NotOfferedError, 400: UnavailableError}
            assert raised.type == expected[each["status"]]


def test_cerners_patient_matches_and_another_patients_documents_stay_out():
    cerner = Replay("cerner-sandbox", CERNER)

    def documents(request):
        return (
            ehr.searchset()
            if "-pageContext" in request.query
            else cerner.file("cerner_open")(request)
        )

    replies = {"Patient": cerner.patient("026"), "DocumentReference": documents}
    with ehr.scripted(replies, otherwise=cerner.file("097")) as (cerner.url, seen):
        replies["Condition"] = ehr.searchset()
        server, settings = server_at(cerner.url, "urn:oid:2.16.840.1.113883.3.787.0.0")
        chart = read_chart(server, known_as("171", birth_date=date(1990, 9, 15)), settings)
        assert (chart.status, chart.sex, chart.notes) == ("matched", "male", ())
        assert not any(each.path.startswith("Binary") for each in seen)
        assert read_chart(server, known_as("171", sex="female"), settings).status == "mismatch"

        replies["Patient"]["entry"][0]["resource"]["id"] = "12724067"
        chart = read_chart(server, known_as("171", birth_date=date(1990, 9, 15)), settings)
    assert chart.sections["notes"] == "could not read"  # their Binaries were not recorded
    assert len({each.path for each in seen if each.path.startswith("Binary/XML-")}) == 10


def test_hapis_next_link_to_its_own_host_is_not_followed_from_ours():
    page = json.loads(needs.data("fhir/hapi/patient_bundle.json").read_bytes())
    with ehr.scripted({}) as (elsewhere, seen_there):
        for link in page["link"]:
            link["url"] = f"{elsewhere}?{link['url'].partition('?')[2]}"
        with ehr.scripted({"Patient": page}) as (url, _):
            assert "fhir.base_url" in ehr.read_from(url).detail
    assert seen_there == []
