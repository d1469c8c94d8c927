"""How the texts and the coded entries of one chart are weighed against one another."""

from datetime import datetime, timedelta

import pytest
from ehr import coded, condition, days_ago, document, observation, read, report, staged, synoptic

from handlers.clinical.known_facts import known_facts
from node.fhir.resources import SNOMED

CANCER = condition("C32.0", recordedDate=days_ago(60))
NONE, DISAGREE = "no value", "the sources disagree"


def note(text, days=20):
    return document(text, name=f"note-{days}-{len(text)}", date=days_ago(days))


def biopsy(*lines, **more):
    text = synoptic(*lines, operation="Incisional biopsy")
    return report(text, "biopsy", taken=50, issued=48, **more)


def resection(*lines, **more):
    return report(synoptic(*lines), **more)


def later(*lines, **more):
    return resection(*lines, name="later", issued=1, **more)


def value_of(name, *resources):
    fact = known_facts(read(CANCER, *resources)).get(name)
    return NONE if fact is None else DISAGREE if fact.disagreeing else fact.value


LEFT, RIGHT = (f"Squamous cell carcinoma of the {side} glottis." for side in ("left", "right"))
PT3, PT4A = "pT Category: pT3", "pT Category: pT4a"
PNI, NO_PNI = "Perineural Invasion: Present", "Perineural Invasion: Not identified"


@pytest.mark.parametrize(
    ("name", "resources", "expected"),
    [
        ("side", [note(LEFT), note(LEFT, 10)], "left"),
        ("side", [note(LEFT), note(RIGHT, 10)], DISAGREE),
        ("side", [note(LEFT), resection("Tumor Laterality: Right")], DISAGREE),
        ("side", [note(LEFT, 600)], NONE),
        ("side", [note("Squamous cell carcinoma of the left oral tongue.")], NONE),
        ("side", [note(LEFT), condition("C02.1", "second")], NONE),
        (
            "cord_mobility",
            [note("Both cords are mobile."), note("Left cord is fixed.", 9)],
            "fixed",
        ),
        ("cord_mobility", [note("Both cords are mobile."), note("Left cord is fixed.")], DISAGREE),
        ("t", [note("Stage cT2 N0."), note("Stage cT3 N0.", 9)], "T3"),
        ("t", [note("Stage cT2 N0."), resection(PT3)], "T3"),
        ("t", [note("Stage cT2 N0."), *staged("cT3", "cN0")], "T3"),
        ("t", [note("Stage cT2 N0.", 1), *staged("cT3", "cN0")], DISAGREE),
        ("t", [note("Stage pT4 N0.", 1), resection(PT4A)], "T4a"),
        ("t", [note("Stage pT2 N0.", 1), resection(PT4A)], DISAGREE),
        ("t", [resection(PT3), later(PT4A)], DISAGREE),
        ("t", [resection(PT3), later(PT4A, status="amended")], "T4a"),
        ("t", [resection(PT3, status="preliminary"), later(PT4A)], "T4a"),
        ("t", [resection(PT3), later(PT4A, status="entered-in-error")], "T3"),
        ("t", [resection(PT3), later(PT4A, status="amended", taken=3)], DISAGREE),
        ("m", [note("Stage cT3 N2b M1."), note("Stage cT3 N2b M0.", 9)], "M1"),
        ("n", [resection(PT3, "pN Category: pNX"), *staged("cT3", "cN1")], "N1"),
        ("perineural_invasion", [biopsy(NO_PNI), resection(PNI)], "positive"),
        ("perineural_invasion", [biopsy(PNI), resection(NO_PNI)], DISAGREE),
        ("perineural_invasion", [resection(PNI), later(NO_PNI, taken=3)], DISAGREE),
        ("perineural_invasion", [resection(PNI), observation("92837-4", "absent")], DISAGREE),
        ("hpv", [note("The tumour is p16 positive."), note("p16 is pending.", 3)], "positive"),
        ("hpv", [note("The tumour is p16 positive."), observation("p16", "negative")], DISAGREE),
    ],
)
def test_entries_are_weighed(name, resources, expected):
    assert value_of(name, *resources) == expected
    assert value_of(name, *reversed(resources)) == expected


def test_a_fact_has_its_source_its_date_and_its_words():
    fact = known_facts(read(CANCER, resection(PT3, PNI)))["perineural_invasion"]
    assert (fact.source, fact.from_text, fact.is_synoptic) == (
        "DiagnosticReport/report",
        True,
        True,
    )
    assert fact.dated.date() == (datetime.now() - timedelta(7)).date()
    assert PNI in fact.quotation


def test_codes_give_the_subsite_and_the_side():
    qualifier = {"url": "urn:laterality", "valueCodeableConcept": coded("7771000", SNOMED)}
    parts = [{"text": "Vocal cord", "extension": [qualifier]}, {"text": "Right neck nodes"}]
    known = known_facts(read(CANCER | {"bodySite": parts}))
    assert (known["site"].value, known["site"].detail) == ("larynx", "glottis")
    assert (known["side"].value, known["side"].from_text) == ("left", False)


def test_a_clinical_group_is_not_shown_beside_a_later_pathologic_t():
    clinic = note("Glottic carcinoma, cT2 N0 M0, stage II.")
    assert value_of("stage", clinic) == "II"
    assert value_of("stage", clinic, resection(PT4A)) == NONE


def test_a_scan_does_not_know_a_later_report():
    chart = read(CANCER, note("Stage cT2 N0."), resection(PT3))
    before = chart.as_of(datetime.now().astimezone() - timedelta(6))
    assert known_facts(before)["t"].value == "T2"
    assert not [each for each in before.stages if each.pathologic]
