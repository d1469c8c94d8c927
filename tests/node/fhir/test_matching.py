"""No other patient's data gets in, and no token gets out."""

from dataclasses import replace
from datetime import date

import pytest
from ehr import (
    IDENTITY,
    condition,
    document,
    observation,
    order,
    patient,
    procedure,
    read,
    read_from,
    scripted,
    searchset,
)

RECORD = (condition(), observation("21905-5", "T2"), procedure("Radiotherapy"), document("Hoarse."))


def is_empty(chart):
    return not any((chart.cancers, chart.stages, chart.treatments, chart.notes, chart.order))


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({}, "matched"),
        ({"patient_id": "phantom-1"}, "none"),
        ({"patient_id": ""}, "none"),
        ({"birth_date": date(1960, 1, 2)}, "mismatch"),
        ({"sex": "female"}, "mismatch"),
    ],
)
def test_only_an_exact_match_gives_anything(change, status):
    chart = read(*RECORD, identity=replace(IDENTITY, **change))
    assert (chart.status, is_empty(chart)) == (status, status != "matched")


@pytest.mark.parametrize(
    ("written", "charted", "status"),
    [
        ("SMITH^JANE", {"family": "Jones", "given": ["Robert"]}, "mismatch"),
        ("JONES^ROBERT^^DR", {"family": "Jones", "given": ["Robert", "Lee"]}, "matched"),
        ("JONES^R", {"text": "Robert Jones"}, "matched"),
        ("MUELLER^SOREN", {"family": "Müller", "given": ["Søren"]}, "matched"),
        ("JONES^ALAN", {"family": "Jones", "given": ["Robert"]}, "none"),
        ("JONES", {"family": "Jones", "given": ["Robert"]}, "none"),
        ("YAMADA^TARO", {"family": "山田", "given": ["太郎"]}, "none"),
        ("", {"family": "Jones", "given": ["Robert"]}, "none"),
        ("JONES^ROBERT", {}, "none"),
    ],
)
def test_with_no_birth_date_only_the_name_can_confirm_an_id(written, charted, status):
    identity = replace(IDENTITY, name=written.casefold(), birth_date=None)
    chart = read(patient(name=[charted]), *RECORD, identity=identity)
    assert (chart.status, is_empty(chart)) == (status, status != "matched")


def test_two_matches_give_nothing():
    chart = read(patient(), patient(id="twin"), *RECORD)
    assert (chart.status, is_empty(chart)) == ("ambiguous", True)


def test_another_issuers_same_id_is_another_patient():
    theirs = patient(id="theirs", identifier=[{"system": "urn:north", "value": "PHANTOM-1"}])
    assert read(theirs, *RECORD).status == "none"

    def from_issuer(issuer, born=IDENTITY.birth_date, **config):
        identity = replace(IDENTITY, issuer=issuer, birth_date=born)
        chart = read(patient(), theirs, *RECORD, identity=identity, **config)
        return chart.status, is_empty(chart)

    issuers = {"NORTH": "urn:north"}
    assert from_issuer("North", issuers=issuers) == ("matched", True)
    assert from_issuer("", issuers=issuers) == ("matched", False)
    assert from_issuer("SOUTH", issuers=issuers) == ("none", True)
    assert from_issuer("SOUTH", born=None) == ("none", True)
    assert from_issuer("SOUTH") == ("matched", False)


def test_a_server_that_ignores_every_filter_gets_no_one_elses_data_in():
    others = ("Patient/other", "Patient/P", "http://127.0.0.1:9/fhir/Patient/p")
    theirs = [
        each | {"subject": {"reference": other}}
        for other in others
        for each in (*RECORD, order({"text": "x"}))
    ]
    with scripted({}, otherwise=searchset(patient("OTHER", id="other"), patient(), *theirs)) as (
        url,
        _,
    ):
        chart = read_from(url)
    assert (chart.status, is_empty(chart)) == ("matched", True)


def test_an_id_that_holds_a_separator_stays_one_value():
    halves = (patient("A", id="a"), patient("B", id="b"), patient("C", id="c"))
    with scripted({"Patient": searchset(*halves)}) as (url, seen):
        assert read_from(url, replace(IDENTITY, patient_id="A|B,C&d$\\")).status == "none"
    assert seen[0].query == {"identifier": [r"urn:hyoid:demo|A\|B\,C&d\$\\"]}


def test_a_merged_patient_is_followed_and_the_survivor_checked_too():
    old = patient(id="old", link=[{"type": "replaced-by", "other": {"reference": "Patient/p"}}])
    replies = {
        "Patient": searchset(old),
        "Patient/p": patient("NEW"),
        "Condition": searchset(condition()),
    }
    with scripted(replies) as (url, _):
        assert len(read_from(url).cancers) == 1
        replies["Patient"] = searchset(old, patient())
        assert len(read_from(url).cancers) == 1
        replies |= {"Patient": searchset(old), "Patient/p": patient("NEW", birthDate="1961-01-01")}
        assert read_from(url).status == "mismatch"
        replies["Patient/p"] = patient("NEW", id="someone-else")
        assert read_from(url).status == "ambiguous"


@pytest.mark.parametrize("way", ["page", "redirect", "merge", "attachment"])
def test_no_request_and_no_token_goes_to_another_server(tmp_path, way):
    (tmp_path / "token").write_text("secret")
    with scripted({}, otherwise=searchset(*RECORD)) as (elsewhere, seen_there):
        merged = patient(
            link=[{"type": "replaced-by", "other": {"reference": f"{elsewhere}/Patient/x"}}]
        )
        attachment = {"contentType": "text/plain", "url": f"{elsewhere}/Binary/1"}
        replies = {"Patient": searchset(patient())} | {
            "page": {"Condition": searchset(following=f"{elsewhere}/Condition")},
            "redirect": {"Condition": (302, b"", {"Location": f"{elsewhere}/Condition"})},
            "merge": {"Patient": searchset(merged)},
            "attachment": {
                "DocumentReference": searchset(document("", content=[{"attachment": attachment}]))
            },
        }[way]
        with scripted(replies) as (url, seen):
            chart = read_from(url, login={"method": "bearer", "token_file": tmp_path / "token"})
    assert seen[0].headers["Authorization"] == "Bearer secret"
    assert (seen_there, is_empty(chart)) == ([], True)
    assert chart.status == "unavailable" or chart.gaps == {"notes": "could not read"}


@pytest.mark.parametrize("link", ["/other/Condition", "../other", "%2e%2e/other", "/fhirx"])
def test_nor_out_of_the_base_path(link):
    with scripted({"Patient": searchset(patient(), following=link)}) as (url, seen):
        assert "fhir.base_url" in read_from(url).detail
    assert len(seen) == 1
