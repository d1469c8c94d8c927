"""Finding patients with a Bulk Data export."""

import json
from unittest import mock

import ehr
import past_patients as past
import pytest
from pydantic import ValidationError

from handlers.clinical.sites import Site
from models.errors import HyoidError
from node.cohort.patient_search import by_export
from node.config.fhir import origin_of
from node.fhir import bulk_export

KICK_OFF = "Group/neck/$export"


def ndjson(*resources):
    return b"\r\n".join(json.dumps(each).encode() for each in resources)


def diagnosed(patient_id, icd_10):
    return ehr.condition(icd_10, subject={"reference": f"Patient/{patient_id}"})


FILE = ndjson(diagnosed("a", "C32.0"), diagnosed("b", "I10"), diagnosed("c", "C02.1"))


def exporting(*before, url="/fhir/file", file=FILE, **manifest):
    """An EHR's replies. Its status gives each of `before`, and then the manifest."""
    waiting = list(before)
    done = {"requiresAccessToken": True, "output": [{"type": "Condition", "url": url}]} | manifest
    return {
        KICK_OFF: (202, b"", {"Content-Location": "/jobs/1"}),
        "jobs/1": lambda r: 202 if r.method == "DELETE" else waiting.pop(0) if waiting else done,
        "file": file,
    }


@pytest.fixture
def find(tmp_path):
    (token := tmp_path / "token").write_text("secret")

    def found(replies, **more):
        with (
            ehr.scripted(replies) as (url, found.requests),
            mock.patch.object(bulk_export._Export, "_wait", found.pauses.append),
        ):
            settings = ehr.settings(url, login={"method": "bearer", "token_file": token}, **more)
            return [each.text for each in by_export(settings, "Group/neck", [Site.LARYNX])]

    found.pauses = []
    return found


def test_it_waits_as_told_keeps_only_the_cancers_and_deletes_the_export(find):
    busy = [(202, b"", {"Retry-After": "600"}), 202, (429, b"", {"Retry-After": "30"}), 503]
    assert find(exporting(*busy)) == ["Patient/a"]
    first, *_, last = find.requests
    assert (first.query, first.headers["Prefer"]) == ({"_type": ["Condition"]}, "respond-async")
    assert find.pauses == [600, 2, 30, 4] and (last.method, last.path) == ("DELETE", "jobs/1")
    assert {each.headers["Authorization"] for each in find.requests} == {"Bearer secret"}


def test_the_token_never_goes_to_another_origin(find):
    with ehr.scripted({"file": FILE}) as (other, requests):
        allowed, url = {"export_origins": [other]}, f"{other}/file"
        redirected = exporting(file=(307, b"", {"Location": url}))
        for replies, more, told in (
            (redirected, {}, f'add "{origin_of(other)}" to fhir.export_origins'),
            (exporting(url=url), allowed, "need the EHR's token"),
            ({KICK_OFF: (202, b"", {"Content-Location": url})}, allowed, "not at the EHR"),
        ):
            with pytest.raises(HyoidError, match=told):
                find(replies, **more)
        assert not requests
        for replies in (redirected, exporting(url=url, requiresAccessToken=False)):
            assert find(replies, **allowed) == ["Patient/a"]
    assert [each.headers.get("Authorization") for each in requests] == [None, None]
    with pytest.raises(ValidationError, match="not an https address"):
        ehr.settings(export_origins=["http://files.example.org"])


def test_a_file_that_needs_no_token_gets_none(find):
    find(exporting(requiresAccessToken=False))
    assert [each.path for each in find.requests if "Authorization" not in each.headers] == ["file"]


FAILED = {"resourceType": "OperationOutcome", "issue": [{"severity": "error"}]}


@pytest.mark.parametrize(
    ("replies", "told"),
    [
        (exporting(file=FILE[:-9]), "cut short"),
        (exporting(file=404), "HTTP 404"),
        (exporting(500), "HTTP 500"),
        (exporting(*[503] * 5), "HTTP 503"),
        (exporting(output=None), "no list of files"),
        (exporting(output=[{"type": "Condition", "url": "/fhir/file", "count": 4}]), "3 of its 4"),
        (exporting(error=[{"url": "/fhir/e"}]) | {"e": ndjson(FAILED)}, "could not be exported"),
    ],
)
def test_part_of_an_export_is_not_taken_for_all_of_it(find, replies, told):
    with pytest.raises(HyoidError, match=told):
        find(replies)
    assert find.requests[-1].method == "DELETE"


def test_a_cohort_is_built_where_no_search_across_patients_is_allowed(tmp_path):
    resources = [*past.operated(0), *past.operated(1)]
    conditions = ndjson(*(each for each in resources if each["resourceType"] == "Condition"))

    def reply(request):
        is_of_all = request.path == "Condition" and "patient" not in request.query
        return 400 if is_of_all else ehr.searching(resources)(request)

    with past.node_with_ehr(tmp_path, reply, exporting(file=conditions)) as (run, _):
        with pytest.raises(HyoidError, match="give --bulk Group/ID"):
            run("cohort", "build", "survival", "--dry-run")
        built = run("cohort", "build", "survival", "--bulk", "neck", "--out", tmp_path / "c")
        assert "2  patients found by their diagnosis in the export" in built
        assert "\nMRN00001," in run("cohort", "who", tmp_path / "c", "--bulk", "Group/neck")
