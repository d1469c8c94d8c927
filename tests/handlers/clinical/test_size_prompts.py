import itertools
import re

import pytest

from handlers.clinical.chart import Chart, ChartStatus, DocumentedStage, Measurement
from handlers.clinical.measures import NOT_CARCINOMA, Measure
from handlers.clinical.sites import Site
from handlers.clinical.size_prompts import LesionSize, SizePrompts, size_prompts


def chart(*stages, hpv=(), histology=(), **of_stages):
    told = [(Measure.HPV, each) for each in hpv] + [(Measure.HISTOLOGY, each) for each in histology]
    return Chart(
        ChartStatus.MATCHED,
        stages=tuple(
            DocumentedStage(available_at=None, part=each[0].lower(), value=each, **of_stages)
            for each in stages
        ),
        results=tuple(Measurement(available_at=None, measure=m, value=v) for m, v in told),
    )


def sized(mm, is_cut_off=False):
    return [LesionSize("It", mm, mm - 1, mm + 1, is_cut_off)] if mm else []


def prompted(site=Site.OROPHARYNX, t=0, n=0, known=None):
    return size_prompts(site, known or chart(), sized(t), sized(n))


def floors(result):
    return re.findall(r"at least ([TN]\d) by size", " ".join(result.prompts))


@pytest.mark.parametrize("site", [Site.ORAL_CAVITY, Site.OROPHARYNX, Site.HYPOPHARYNX])
def test_t_goes_by_size(site):
    found = [floors(prompted(site, t=mm)) for mm in (15, 21, 22, 39, 41, 42, 90)]
    assert found == [[], [], ["T2"], ["T2"], ["T2"], ["T3"], ["T3"]]
    assert ("Depth" in prompted(site, t=30).prompts[0]) == (site == Site.ORAL_CAVITY)


@pytest.mark.parametrize("site", [Site.LARYNX, Site.NASOPHARYNX])
def test_t_does_not_go_by_size(site):
    result = prompted(site, t=55, known=chart("T1"))
    assert not floors(result) and not result.disagrees
    assert "does not go by size" in result.prompts[0]


@pytest.mark.parametrize(
    ("site", "hpv", "at_45"),
    [
        (Site.LARYNX, (), ["N2"]),
        (Site.HYPOPHARYNX, ("positive",), ["N2"]),
        (Site.ORAL_CAVITY, (), ["N2"]),
        (Site.OROPHARYNX, ("negative",), ["N2"]),
        (Site.OROPHARYNX, ("positive",), []),
        (Site.OROPHARYNX, ("positive", "negative"), []),
        (Site.OROPHARYNX, (), []),
        (Site.NASOPHARYNX, ("negative",), []),
    ],
)
def test_n_goes_by_the_site_and_p16(site, hpv, at_45):
    results = [prompted(site, n=mm, known=chart(hpv=hpv)) for mm in (20, 45, 65)]
    assert list(map(floors, results)) == [[], at_45, ["N3"]]
    assert all("if it is malignant" in words for each in results for words in each.prompts)


def test_a_size_near_a_threshold_says_so():
    for mm in (39, 40, 41):
        result = prompted(t=mm, known=chart("T2"))
        assert "within measuring error of 40 mm" in result.prompts[0]
        assert "may be too low" in result.comparison and not result.disagrees
    assert "measuring error" not in prompted(t=43).prompts[0]


def test_a_cut_off_lesion_gives_a_lower_bound():
    (words,) = size_prompts(Site.OROPHARYNX, chart(), sized(30, is_cut_off=True), []).prompts
    assert "cut off, and is at least 30 mm" in words and "at least T2" in words


def test_no_prompt_reassures():
    for site, mm in itertools.product(Site, range(1, 70)):
        assert not re.search("T[01]|N[01]", " ".join(prompted(site, mm, mm).prompts))


@pytest.mark.parametrize(
    ("stage", "mm", "words"),
    [
        ("T2", 45, "DISAGREES"),
        ("Tis", 25, "DISAGREES"),
        ("T3", 45, "not contradicted"),
        ("T4a", 25, "not contradicted"),
        ("T4a", 10, "not compared"),
        ("TX", 45, "not compared"),
        ("N1", 45, "DISAGREES"),
        ("N2b", 45, "not contradicted"),
        ("N2c", 65, "DISAGREES"),
        ("N0", 25, "not compared"),
    ],
)
def test_only_a_larger_size_contradicts_the_chart(stage, mm, words):
    result = prompted(Site.HYPOPHARYNX, mm, mm, chart(stage))
    assert words in result.comparison and result.disagrees == (words == "DISAGREES")


@pytest.mark.parametrize("kind", ["pathologic", "after_treatment"])
def test_only_the_clinical_stage_is_compared(kind):
    assert prompted(t=45, known=chart("T1", **{kind: True})).comparison == ""


def test_other_cancers_have_other_rules():
    assert prompted(Site.OTHER, 45, 65) == SizePrompts()
    assert prompted(t=45, n=65, known=chart(histology=[NOT_CARCINOMA])) == SizePrompts()
