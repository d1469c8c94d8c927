"""TNM in the text of a note."""

import needs
import pytest

from handlers.contract.sites import Site
from node.fhir.stated_stage import stated_in
from scripts import tcga_report_stages


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Glottic carcinoma, cT3 N2b M0.", "T3 N2b M0"),
        ("T4aN2cMO", "T4a N2c M0"),
        ("Stage II (pTl, pNO).", "T1 N0"),
        ("Primary tumor (pT):\nT3", "T3"),
        ("Clinically cT2 N0. Pathology: pT3 pN1.", "T3 N1"),
        ("No stridor; staged as cT2.", "T2"),
        ("History of T1N0 glottic cancer in 2015, now cT3 N1.", "T3 N1"),
        ("Tumor thickness (pT1 and pT2 tumors): 4 mm. pT3", "T3"),
        ("___ pT1: up to 2 cm\n_X_ pT2: over 2 cm", "T2"),
        ("cT2 N0, not cT3.", "T2 N0"),
        ("No evidence of pT4 disease.", None),
        ("Rule out cT4a.", None),
        ("cT4a has been excluded.", None),
        ("Previous pT2 N0 carcinoma of the larynx.", None),
        ("Mother had T2N0 cancer.", None),
        ("Breast cancer, pT2 N1.", None),
        ("Tongue cancer, pT2 N1.", None),
        ("cT2 or cT3", None),
        ("One part says pT2, another pT3.", None),
        ("T2 hyperintense mass at the level of T1, in cassette T3.", None),
    ],
)
def test_a_note_about_a_cancer_of_the_larynx(text, expected):
    stated = stated_in(text, {Site.LARYNX})
    assert (stated and " ".join(stated.categories.values())) == expected


def test_t_in_tcgas_reports():
    tables = needs.data("clinical/tcga-hnsc-reports.csv"), needs.data("clinical/tcga-hnsc.csv")
    rows = tcga_report_stages.checkable(tcga_report_stages.readings(*tables))
    answered, right = tcga_report_stages.scores(rows)
    assert answered.value >= 0.55 and right.value >= 0.92
