import base64
import json
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import needs
import pytest

from handlers.contract.sites import Site
from node.config import FhirSection
from node.demo.peers import free_port, stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.dicom.identity import Identity
from node.fhir.client import FhirServer
from node.fhir.record import read_record
from node.pipeline.records import record_reader

IDENTITY = Identity("PHANTOM-1", "", "", date(1960, 1, 1), "male")
ICD_10 = "http://hl7.org/fhir/sid/icd-10-cm"


@pytest.fixture
def resources():
    """The patient, the cancer, its T category and a note."""
    return fhir_resources("T2", 0)


def read_from(url, identity=IDENTITY):
    with closing(FhirServer(FhirSection(base_url=url, identifier_system="-"))) as server:
        return read_record(server, identity, IDENTIFIER_SYSTEM)


def read(resources, identity=IDENTITY):
    with stand_in_fhir_server(resources) as url:
        return read_from(url, identity)


def coded(code, system=ICD_10):
    return {"coding": [{"system": system, "code": code}]}


def searchset(*resources, following=None):
    links = [{"relation": "next", "url": following}] if following else []
    return {"resourceType": "Bundle", "link": links, "entry": [{"resource": r} for r in resources]}


@contextmanager
def scripted(replies):
    """`replies` maps a path to a body or to a status; gives the base URL and the requests seen."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.path)
            reply = replies.get(urlsplit(self.path).path, searchset())
            self.send_response(reply if isinstance(reply, int) else 200)
            self.end_headers()
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/fhir", seen
        server.shutdown()


def test_conditions_stage_and_notes_are_read(resources):
    record = read(resources)
    assert record.status == "matched"
    assert [cancer.site for cancer in record.cancers] == [Site.OROPHARYNX]
    assert (record.documented("t").value, record.documented("t").ajcc_edition) == ("T2", 8)
    assert "Biopsy shows carcinoma" in record.notes[0].text


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"patient_id": "phantom-1"}, "none"),
        ({"patient_id": ""}, "none"),
        ({"birth_date": date(1960, 1, 2)}, "mismatch"),
        ({"sex": "female"}, "mismatch"),
    ],
)
def test_only_an_exact_match_gives_anything(resources, change, status):
    record = read(resources, replace(IDENTITY, **change))
    assert (record.status, record.cancers, record.notes) == (status, (), ())


def test_two_matches_or_another_systems_give_nothing(resources):
    assert read([*resources, resources[0] | {"id": "twin"}]).status == "ambiguous"
    resources[0]["identifier"][0]["system"] = "urn:elsewhere"
    assert read(resources).status == "none"


def test_another_patients_items_are_dropped_though_the_server_sends_them(resources):
    theirs = [each | {"subject": {"reference": "Patient/other"}} for each in resources[1:]]
    record = read([resources[0], *theirs])
    assert (record.status, record.cancers, record.stages, record.notes) == ("matched", (), (), ())


@pytest.mark.parametrize(
    ("code", "site"),
    [
        *(("C32.0", Site.LARYNX), ("C01", Site.OROPHARYNX), ("C02.1", Site.ORAL_CAVITY)),
        *(("C12", Site.HYPOPHARYNX), ("c119", Site.NASOPHARYNX), ("C34.1", None), ("R22.1", None)),
    ],
)
def test_sites_from_icd_10(resources, code, site):
    resources[1]["code"] = coded(code)
    assert [cancer.site for cancer in read(resources).cancers] == ([site] if site else [])


@pytest.mark.parametrize(
    ("code", "is_buccal"), [("C06.0", True), ("C04.9", False), ("C06.9", None)]
)
def test_whether_a_mouth_cancer_is_buccal(resources, code, is_buccal):
    resources[1]["code"] = coded(code)
    assert read(resources).cancers[0].is_buccal is is_buccal


@pytest.mark.parametrize("status", ["refuted", "entered-in-error", "differential"])
def test_a_cancer_that_is_not_established_is_no_indication(resources, status):
    resources[1]["verificationStatus"] = coded(status, "any")
    assert read(resources).cancers == ()


def test_another_cancers_stage_is_not_shown(resources):
    lung = resources[1] | {"id": "lung", "code": coded("C34.1")}
    assert read([*resources, lung]).documented("t").value == "T2"
    resources[2]["focus"] = [{"reference": "Condition/lung"}]
    assert read([*resources, lung]).stages == ()
    del resources[2]["focus"]
    assert read([*resources, lung]).stages == ()
    assert read(resources).documented("t").value == "T2"


def test_one_bad_resource_loses_only_itself(resources):
    bad = resources[3] | {"id": "bad", "date": "2020-01-01T10:00:00"}
    assert len(read([bad, *resources]).notes) == 1


def test_availability_is_never_the_effective_date_and_a_day_counts_from_its_end(resources):
    resources[1]["recordedDate"] = "2020-05-01"
    resources[2] |= {"effectiveDateTime": "2019-01-01", "issued": "2020-06-01T00:00:00Z"}
    record = read(resources)
    assert record.as_of(datetime(2020, 5, 1, 9).astimezone()).cancers == ()
    later = record.as_of(datetime(2020, 5, 3, tzinfo=UTC))
    assert (len(later.cancers), later.stages) == (1, ())


def test_pages_and_binaries_are_followed_and_values_are_escaped(resources):
    patient, cancer, _, document = resources
    patient["identifier"][0]["value"] = "A|B,C&d"
    kind = "text/html; charset=iso-8859-1"
    document["content"] = [{"attachment": {"contentType": kind, "url": "Binary/1"}}]
    note = base64.b64encode("<p>Enroué</p><p>since May</p>".encode("latin-1")).decode()
    replies = {
        "/fhir/Patient": searchset(patient, {"resourceType": "OperationOutcome"}),
        "/fhir/Condition": searchset(following="/fhir?page=2"),
        "/fhir": searchset(cancer),
        "/fhir/DocumentReference": searchset(document),
        "/fhir/Binary/1": {"resourceType": "Binary", "data": note},
    }
    with scripted(replies) as (url, seen):
        record = read_from(url, replace(IDENTITY, patient_id="A|B,C&d"))
    assert parse_qs(urlsplit(seen[0]).query) == {"identifier": [r"urn:hyoid:demo|A\|B\,C&d"]}
    assert (len(record.cancers), record.notes[0].text) == (1, "Enroué since May")


def test_a_link_to_another_server_is_not_followed(resources):
    with scripted({}) as (elsewhere, seen_there):
        replies = {"/fhir/Patient": searchset(resources[0], following=f"{elsewhere}/Patient")}
        with scripted(replies) as (url, _):
            assert read_from(url).status == "unavailable"
    assert seen_there == []


@pytest.mark.parametrize(
    ("reply", "cause"),
    [(500, "HTTP 500"), (403, "not authorised"), (b"<html>", "not JSON"), ([], "not a Bundle")],
)
def test_a_failed_read_is_not_an_empty_record(resources, reply, cause):
    with scripted({"/fhir/Patient": searchset(resources[0]), "/fhir/Condition": reply}) as (url, _):
        record = read_from(url)
    assert record.status == "unavailable"
    assert cause in record.detail


def test_a_server_that_is_down_does_not_put_the_id_in_the_reason():
    record = read_from(f"http://127.0.0.1:{free_port()}/fhir")
    assert record.detail == "the record could not be read (the server cannot be reached)"


@pytest.mark.parametrize(
    ("generation", "patient", "cancer", "expected"),
    [
        (
            "mcode-stu1",
            "mCODEPatientExample01",
            "mCODEPrimaryCancerConditionExample01",
            ("T3", "N3", "IIIC"),
        ),
        (
            "mcode-stu4",
            "cancer-patient-jenny-m",
            "primary-cancer-condition-jenny-m",
            ("T3", "N0", "IIB"),
        ),
    ],
)
def test_hl7s_examples_give_a_stage_only_once_the_cancer_is_of_the_larynx(
    tmp_path, generation, patient, cancer, expected
):
    files = needs.data(f"fhir/{generation}").glob("*.json")
    by_id = {each["id"]: each for each in (json.loads(file.read_bytes()) for file in files)}
    identity = Identity(by_id[patient]["identifier"][0]["value"], "", "", None, None)
    theirs = [r for r in by_id.values() if r["resourceType"] != "Patient" or r["id"] == patient]

    def record():
        (tmp_path / "bundle.json").write_text(json.dumps(searchset(*theirs)))
        return record_reader(None, tmp_path / "bundle.json")(identity)

    assert (record().status, record().stages) == ("matched", ())
    by_id[cancer]["code"] = coded("C32.9")
    assert tuple(record().documented(part).value for part in ("t", "n", "stage")) == expected
