"""The work-up that a chart does not show."""

import pytest
from ehr import (
    OUR_CANCER,
    condition,
    document,
    observation,
    procedure,
    read,
    report,
    staged,
    synoptic,
)

from handlers.clinical.timing import Phase
from handlers.clinical.work_up import PATHOLOGIC_STAGE, missing_work_up

UNSTAGED = ["Histology", "T category", "N category", "M category"]
SIDE, P16, CORDS = "Side of the tumour", "p16 or HPV result", "Vocal cord mobility"
KNOWN = ("Tumor Laterality: Left", "Histologic Type: Squamous cell carcinoma")


def missing(code, *resources, phase=Phase.PRE_TREATMENT):
    chart = read(condition(code), *resources)
    return missing_work_up(chart, [each.site for each in chart.cancers], phase)


@pytest.mark.parametrize(
    ("code", "for_the_site"),
    [
        ("C09.9", [SIDE, P16]),
        ("C32.0", [SIDE, CORDS]),
        ("C12", [SIDE, CORDS]),
        ("C02.1", [SIDE]),
        ("C11.9", []),
    ],
)
def test_a_bare_diagnosis_lacks_what_its_site_needs(code, for_the_site):
    assert missing(code) == UNSTAGED + for_the_site


def test_cord_mobility_is_not_asked_of_a_treated_larynx():
    assert CORDS not in missing("C32.0", phase=Phase.POST_TREATMENT)
    assert CORDS in missing("C32.0", phase=Phase.UNKNOWN)


def test_an_x_category_is_missing_and_a_disputed_fact_is_not():
    sides = [
        document(f"Squamous cell carcinoma of the {side} tonsil, p16 positive.", name=side)
        for side in ("left", "right")
    ]
    assert missing("C09.9", *sides, *staged("T2", "NX", "M0")) == ["N category other than NX"]


def test_nothing_is_asked_of_a_tumour_that_is_no_carcinoma():
    melanoma = observation("59847-4", "Mucosal melanoma", focus=OUR_CANCER)
    assert missing("C05.0", melanoma) == []


@pytest.mark.parametrize(
    ("code", "lines", "lacking"),
    [
        ("C02.1", ["pT Category: pT2", "pN Category: pN0"], ["Margin status", "Depth of invasion"]),
        ("C02.1", ["pT Category: pTis", "pN Category: pN0"], ["Margin status"]),
        (
            "C32.0",
            ["pT Category: pT3", "pN Category: pN1"],
            ["Margin status", "Extranodal extension"],
        ),
        ("C02.1", ["pN Category: pN0"], []),  # a neck dissection alone
        ("C02.1", [], [PATHOLOGIC_STAGE]),
    ],
)
def test_a_resection_adds_what_its_report_should_give(code, lines, lacking):
    operation = "Partial glossectomy" if code == "C02.1" else "Total laryngectomy"
    resected = procedure(operation, 7), report(synoptic(*KNOWN, *lines, operation=operation))
    clinical = staged("T2", "N0", "M0")
    assert missing(code, *clinical, *resected, phase=Phase.POST_TREATMENT) == lacking
