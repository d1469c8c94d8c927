"""What is read from pathology reports and notes. The texts are invented, and model-labelled.

In the tables under texts/, `pni=+` must be read, `?pni=+` may be read, and nothing else may be.
"""

from collections.abc import Iterator
from datetime import date
from pathlib import Path

import pytest

from handlers.clinical.facts import FactName, TextFact
from handlers.clinical.sites import Site
from handlers.clinical.text import treatment
from handlers.clinical.text.facts.reader import facts_in
from handlers.clinical.text.reader import read_text

WRITTEN = date(2026, 3, 10)
SHORT_NAMES = {
    FactName.HISTOLOGY: "hist",
    FactName.CORD_MOBILITY: "cord",
    FactName.SIZE_MM: "size",
    FactName.DEPTH_MM: "depth",
    FactName.POSITIVE_NODES: "pos",
    FactName.EXAMINED_NODES: "exam",
    FactName.EXTRANODAL_EXTENSION: "ene",
    FactName.PERINEURAL_INVASION: "pni",
    FactName.LYMPHOVASCULAR_INVASION: "lvi",
    FactName.CARTILAGE_INVASION: "cart",
}
SHORT_VALUES = {"positive": "+", "negative": "-", "squamous cell carcinoma": "scc"}
SHORT_VALUES |= {Site.ORAL_CAVITY: "oral", Site.OTHER: "other"}
NOTE = "Clinic note\nSCC of the left oral tongue.\n"
REPORT = "SURGICAL PATHOLOGY REPORT\nFINAL DIAGNOSIS\n"
REPORT += "Tongue, left, partial glossectomy: Invasive squamous cell carcinoma.\n"
OPENINGS = {
    "note": (NOTE, "?site=oral ?side=left ?hist=scc"),
    "larynx": ("Clinic note\nSCC of the left glottis.\n", "?site=larynx ?side=left ?hist=scc"),
    "report": (REPORT, "?site=oral ?side=left ?hist=scc"),
    "alone": ("", ""),
}


def blocks(name: str) -> list[list[str]]:
    table = (Path(__file__).parent / "texts" / name).read_text("utf-8").replace("\u21e5", "\t")
    return [block.split("\n") for block in table.split("\n=== ")[1:]]


def documents() -> Iterator:
    for name, expected, *lines in blocks("documents.txt"):
        yield pytest.param("\n".join(lines), expected, id=name)


def sentences() -> Iterator:
    for name, *lines in blocks("sentences.txt"):
        opening, implied = OPENINGS[name]
        for sentence, expected in (line.split(" =>") for line in lines if line):
            text = opening + sentence.replace("\\n", "\n")
            yield pytest.param(text, f"{implied} {expected}", id=sentence[:60])


def values_in(text: str, **options) -> set[str]:
    def short(value: str | float) -> str:
        return f"{value:g}" if isinstance(value, float) else SHORT_VALUES.get(value, value)

    return {
        f"{SHORT_NAMES.get(each.name, each.name)}={short(each.value)}".replace(" ", "_")
        for each in facts_in(text, WRITTEN, **options).facts
        if each.value is not None and each.name not in (FactName.GRADE, FactName.STAGE)
    }


def fact_in(text: str, name: FactName) -> TextFact:
    return next(each for each in facts_in(text, WRITTEN).facts if each.name == name)


@pytest.mark.parametrize(("text", "expected"), [*documents(), *sentences()])
def test_the_stated_facts_are_read_and_no_others(text, expected):
    read = values_in(text)
    assert read - set(expected.replace("?", "").split()) == set(), "wrong"
    assert {each for each in expected.split() if each[0] != "?"} - read == set(), "missed"


@pytest.mark.parametrize(
    ("text", "is_synoptic"),
    [
        (REPORT + "Perineural Invasion: Present", True),
        (REPORT + "Perineural invasion is present.", False),
        (NOTE + "Perineural Invasion: Present", False),
    ],
)
def test_only_a_reports_checklist_is_synoptic(text, is_synoptic):
    fact = fact_in(text, FactName.PERINEURAL_INVASION)
    assert (fact.value, fact.is_synoptic) == ("positive", is_synoptic)
    assert fact.quotation == text.splitlines()[-1]


def test_a_stage_keeps_its_prefixes_and_edition():
    text = NOTE + "Stage IVA (ypT2 ypN2b, AJCC 8th edition), moderately differentiated."
    t = fact_in(text, FactName.T)
    assert (t.value, t.pathologic, t.after_treatment, t.ajcc_edition) == ("T2", True, True, 8)
    assert fact_in(text, FactName.STAGE).value == "IVA"
    assert fact_in(text, FactName.GRADE).value == "G2"


def test_a_contradiction_is_a_fact_without_a_value():
    fact = fact_in(REPORT + "Depth of invasion: 4 mm\nDepth of invasion: 9 mm", FactName.DEPTH_MM)
    assert (fact.value, fact.quotation) == (None, "Depth of invasion: 4 mm")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (REPORT, (True, True, False)),
        (REPORT.replace("partial glossectomy", "biopsy"), (True, False, False)),
        ("PRELIMINARY\n" + REPORT, (True, True, True)),
        (NOTE, (False, False, False)),
    ],
)
def test_the_kind_of_text_is_told(text, kind):
    found = facts_in(text)
    assert (found.is_pathology_report, found.is_resection, found.is_preliminary) == kind


def test_with_another_cancer_a_text_must_name_ours():
    text = "Pathology showed perineural invasion."
    assert values_in(text) == {"pni=+"}
    assert values_in(text, has_another_cancer=True) == set()
    assert "pni=+" in values_in(NOTE + text, has_another_cancer=True)


def test_a_fact_at_the_end_of_a_long_note_is_read():
    visits = "".join(f"Visit {n}: he is eating well and walks daily.\n" for n in range(4000))
    assert "pni=+" in values_in(f"{NOTE}{visits}Pathology showed perineural invasion.")


def test_a_text_with_too_much_about_cancer_gives_no_facts():
    assert values_in(NOTE + "".join(f"Scan {n} shows the tumour.\n" for n in range(1500))) == set()


@pytest.mark.parametrize(
    "text", ["th\u0131rty nodes, all negative", f"&#{'1' * 5000}; tumour", "\0:"]
)
def test_strange_characters_are_no_error(text):
    assert "hist=scc" in values_in(REPORT + text)


def test_each_mention_of_a_treatment_is_not_compared_with_every_plan(monkeypatch):
    pairs = []
    monkeypatch.setattr(treatment, "_explains", lambda *pair: pairs.append(pair))
    read_text("We plan radiotherapy. He had a laryngectomy in 2020. " * 100, WRITTEN)
    assert 0 < len(pairs) <= 200


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Stage III.", {"III"}),
        ("Overall stage IVA.", {"IVA"}),
        ("This is a stage II p16-positive cancer.", {"II"}),
        ("Biopsy: grade 2 SCC.", {"G2"}),
        ("R breast IDC, T1c N1 M0, stage IIA, 2016", set()),
        ("Lymphedema stage 2.", set()),
        ("Colitis, grade 2, during cancer treatment.", set()),
        ("Stage II osteoradionecrosis after cancer treatment.", set()),
        ("Grade 3 hepatitis on pembrolizumab for SCC.", set()),
    ],
)
def test_a_stage_or_a_grade_is_read_only_if_it_is_the_cancers(sentence, expected):
    facts = facts_in(NOTE + sentence, WRITTEN).facts
    named = (FactName.STAGE, FactName.GRADE)
    assert {each.value for each in facts if each.name in named and each.value} == expected
