"""Stage groups, and T and N across AJCC editions."""

import needs
import pytest

from handlers.clinical.sites import Site
from handlers.clinical.stage_groups import Tnm
from handlers.kinds.survival.editions import Staged, converted
from scripts import stage_groups


@pytest.mark.parametrize(
    ("site", "categories", "edition", "p16", "expected"),
    [
        ("larynx", "cTis N0 M0", 8, None, "0"),
        ("larynx", "cT1a N0 M0", 7, None, "I"),
        ("hypopharynx", "cT2 N1 M0", 8, None, "III"),
        ("oral cavity", "pT1 N3b M0", 8, None, "IVB"),
        ("oral cavity", "cT4 N0 M0", 8, None, "IVA IVB"),
        ("larynx", "cT1 N0 M1", 8, None, "IVC"),
        ("oropharynx", "cT2 N2b M0", 7, True, "IVA"),
        ("oropharynx", "cT2 N2b M0", 8, False, "IVA"),
        ("oropharynx", "cT2 N1 M0", 8, True, "I"),
        ("oropharynx", "cT3 N2 M0", 8, True, "II"),
        ("oropharynx", "cT4 N0 M0", 8, True, "III"),
        ("oropharynx", "pT4 N1 M0", 8, True, "II"),
        ("oropharynx", "pT2 N2 M0", 8, True, "II"),
        ("oropharynx", "pT3 N2 M0", 8, True, "III"),
        ("oropharynx", "cT1 N0 M1", 8, True, "IV"),
        ("nasopharynx", "cT1 N1 M0", 7, None, "II"),
        ("nasopharynx", "cT3 N2 M0", 8, None, "III"),
        ("nasopharynx", "cT1 N3 M0", 7, None, "IVB"),
        ("nasopharynx", "cT1 N3 M0", 8, None, "IVA"),
        ("nasopharynx", "cT1 N0 M1", 8, None, "IVB"),
        ("nasopharynx", "cT2 N0 M0", 9, None, "IA"),
        ("nasopharynx", "cT0 N1 M0", 9, None, "IB"),
        ("nasopharynx", "cT2 N2 M0", 9, None, "II"),
        ("nasopharynx", "cT3 N0 M0", 9, None, "II"),
        ("nasopharynx", "cT4 N0 M0", 9, None, "III"),
        ("nasopharynx", "cT1 N3 M0", 9, None, "III"),
        ("nasopharynx", "cT1 N0 M1a", 9, None, "IVA"),
        ("nasopharynx", "cT1 N0 M1b", 9, None, "IVB"),
        ("nasopharynx", "cT1 N0 M1", 9, None, "IVA IVB"),
        ("oropharynx", "cT1 N3 M0", 9, True, "III"),
        ("oropharynx", "pT1 N1b M0", 9, True, "I"),
        ("oropharynx", "pT2 N3 M0", 9, True, "II"),
        ("oropharynx", "pT3 N2 M0", 9, True, "II"),
        ("oropharynx", "pT3 N3 M0", 9, True, "III"),
        ("oropharynx", "pT4 N0 M0", 9, True, "III"),
        ("oropharynx", "cT2 N2b M0", 9, False, "IVA"),
        ("larynx", "cT3 N0 M0", 9, None, "III"),
        ("larynx", "cT3 N0 M0", 6, None, ""),
        ("other head and neck", "cT1 N0 M0", 8, None, ""),
    ],
)
def test_the_group(site, categories, edition, p16, expected):
    tnm = Tnm(Site(site), *categories[1:].split(), edition, p16, categories[0] == "p")
    assert tnm.groups() == expected.split()


def test_only_what_cannot_be_is_a_contradiction():
    assert Tnm(Site.LARYNX, "T3", "N0", "M0").contradicts("IVA")
    assert not Tnm(Site.LARYNX, "T4a", "N0", "M0").contradicts("IV")
    assert not Tnm(Site.LARYNX, "T3", "NX", "M0").contradicts("IVA")
    assert not Tnm(Site.LARYNX, "T3", "N0", None).contradicts("IVC")


@pytest.mark.parametrize(
    ("site", "year", "editions"),
    [
        ("nasopharynx", 2024, (7, 8)),
        ("nasopharynx", 2025, (7, 8, 9)),
        ("oropharynx", 2025, (7, 8)),
        ("oropharynx", 2026, (7, 8, 9)),
        ("larynx", 2027, (7, 8)),
    ],
)
def test_version_9_is_a_candidate_from_its_start_at_each_site(site, year, editions):
    assert Tnm(Site(site), "T1", "N0", year=year).editions == editions


def test_version_9_is_carried_over_as_far_as_its_definitions_allow():
    def older(site, t, n, **facts):
        return converted(Staged(Site(site), t, n, 9, False, facts), 7)[:2]

    assert older("nasopharynx", "T1", "N1") == (("T1",), ("N1",))
    assert older("nasopharynx", "T4", "N3") == (("T4a", "T4b"), ("N3",))
    assert older("oropharynx", "T2", "N2", hpv="positive") == (("T2",), ("N2a", "N2b", "N2c"))


def test_against_the_groups_that_radcure_and_tcga_recorded():
    tcga = needs.data("clinical/tcga-hnsc.csv")
    found = (
        list(stage_groups.radcure(needs.data("clinical/radcure.xlsx"))),
        list(stage_groups.tcga(tcga, "clinical")),
        list(stage_groups.tcga(tcga, "pathologic")),
    )
    flagged = [(sum(each.is_contradicted for each in rows), len(rows)) for rows in found]
    assert flagged == [(13, 2286), (3, 514), (5, 455)]


@pytest.mark.parametrize(
    ("site", "categories", "facts", "t", "n"),
    [
        ("larynx", "cT3 N2b", {}, "T3", "N2b"),
        ("larynx", "cT3 N3a", {}, "T3", "N3"),
        ("larynx", "cT3 N3b", {}, "T3", "N3"),
        ("oropharynx", "cT4 N1", {"hpv": "positive"}, "T4a T4b", "N1 N2a N2b"),
        ("oropharynx", "cT2 N2", {"hpv": "positive"}, "T2", "N2c"),
        ("oropharynx", "cT2 N1", {"hpv": "negative"}, "T2", "N1"),
        ("nasopharynx", "cT2 N1", {}, "T2 T3 T4a T4b", "N1"),
        ("oral cavity", "pT2 N0", {"depth_mm": 4.0}, "T2", "N0"),
        (
            "oral cavity",
            "pT2 N2a",
            {"depth_mm": 8.0, "extranodal_extension": "positive"},
            "T1 T2",
            "N1",
        ),
        (
            "oral cavity",
            "pT3 N2a",
            {"depth_mm": 8.0, "extranodal_extension": "negative"},
            "T3",
            "N2a",
        ),
        ("oral cavity", "pT3 N2a", {}, "T1 T2 T3", "N1 N2a"),
    ],
)
def test_what_ajcc_8_was_in_7(site, categories, facts, t, n):
    def under(edition):
        return converted(
            Staged(Site(site), *categories[1:].split(), edition, categories[0] == "p", facts), 7
        )

    new_t, new_n, printed = under(8)
    assert (" ".join(new_t), " ".join(new_n), len(printed)) == (t, n, 2)
    assert under(6) == under(7) and under(7)[2] == []
