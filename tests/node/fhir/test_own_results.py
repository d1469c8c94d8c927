"""Hyoid's results come back in the chart, and must not be read as a clinician's words."""

import textwrap
from functools import partial
from operator import methodcaller

import ehr
import pytest

from handlers.clinical.spread import Extent, spread_of
from node.report.paragraph import sentence

PASTED = " ".join(
    [
        sentence("summary of the chart", "Oropharynx, left; cT4a N2b; After radiotherapy"),
        sentence("prediction of T category", "T4a (probability 82%)"),
        sentence("outlines", "Primary tumour, 41.5 mm. No node was outlined."),
    ]
)
OWN_WORDS = "Squamous cell carcinoma of the tonsil, cT2 N0 M0."


def facts(*resources):
    chart = ehr.read(ehr.patient(), ehr.condition(), *resources)
    stages = [each.value for each in chart.documented_stages()]
    return stages, [(each.fact, each.value) for each in chart.statements], len(chart.doubts)


@pytest.mark.parametrize(
    "form",
    [str, str.upper, *(partial(textwrap.fill, width=width) for width in range(20, 60, 3))]
    + [
        methodcaller("replace", "'", each)
        for each in ("\u2019", "?", "\xe2\u20ac\u2122", "&#39;", "")
    ],
)
def test_a_pasted_paragraph_is_not_read_but_the_radiologist_s_words_are(form):
    assert facts(ehr.report(f"{form(PASTED)} {OWN_WORDS}")) == facts(ehr.report(OWN_WORDS))
    assert facts(ehr.report(OWN_WORDS))[0] == ["T2", "N0", "M0"]
    assert facts(ehr.report(form(PASTED.replace("Hyoid", "Surgeon")))) != facts()


@pytest.mark.parametrize("line_end", ["\n", " \r\n"])
def test_the_next_line_is_read_after_a_sentence_that_lost_its_full_stop(line_end):
    pasted = PASTED.removesuffix(".")
    assert facts(ehr.report(f"{pasted}{line_end}{OWN_WORDS}")) == facts(ehr.report(OWN_WORDS))


def test_the_hyoid_bone_is_not_taken_for_the_program():
    written = "Hyoid: no erosion. The hyoid's outlines are sharp. Tonsil carcinoma, cT2 N0 M0."
    assert facts(ehr.report(written))[0] == ["T2", "N0", "M0"]


def test_spread_that_was_typed_into_a_pasted_sentence_is_not_lost():
    edited = PASTED.replace("82%)", "82%), and there are lung metastases")
    chart = ehr.read(ehr.patient(), ehr.condition(), ehr.report(edited))
    assert spread_of(chart).extent == Extent.UNKNOWN


@pytest.mark.parametrize(
    "mark",
    [
        {"meta": {"tag": [{"system": "urn:hyoid:result", "code": "2.25.1"}]}},
        {"identifier": [{"system": "urn:hyoid:result", "value": "2.25.1"}]},
        {"code": {"coding": [{"system": "https://ehr.example.org/hl7/99HYOID", "code": "X"}]}},
        {"code": {"text": "HYOID RESULTS"}},
    ],
)
def test_a_result_that_the_ehr_has_filed_is_not_read(mark):
    report, stages = ehr.report(OWN_WORDS), ehr.staged("cT4a", "cN0")
    assert facts(report | mark, *(each | mark for each in stages)) == facts()
