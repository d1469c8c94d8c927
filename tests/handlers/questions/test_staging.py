from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from handlers.clinical import tnm
from handlers.clinical.chart import Cancer, Chart, ChartStatus, DocumentedStage, Note
from handlers.clinical.sites import Site
from handlers.clinical.tnm import compare, unlearnt
from handlers.contract.case import Case, Indication
from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.kinds.classifier.handler import record_row
from handlers.kinds.locator.locating import locate
from handlers.questions.staging import target

SCAN = datetime(2026, 3, 1, 12, tzinfo=UTC)
BEFORE, AFTER = SCAN - timedelta(hours=1), SCAN + timedelta(hours=1)

STAGES = ["I", "II", "III", "IV"]


def matched(**items):
    return Chart(ChartStatus.MATCHED, **items)


def stating(*sites):
    return tuple(Indication(site, "the test") for site in sites)


@pytest.fixture(scope="module")
def staging(demo_handlers):
    return demo_handlers["staging"]


@pytest.fixture(scope="module")
def case(neck):
    return Case(neck, stating(Site.OROPHARYNX), matched(), SCAN, 60)


def test_a_finding_states_its_assumptions(staging, case):
    finding = staging.assess(replace(case, age_years=None))
    assert finding.value.label == "T2"
    assert sum(finding.value.probabilities.values()) == pytest.approx(1)
    assumed = " ".join(finding.assumptions)
    assert "known cancer of the oropharynx; does not detect or exclude cancer" in assumed
    assert "Assumes an adult" in assumed
    assert "not yet been treated" in assumed


def test_only_notes_from_before_the_scan_move_the_answer(staging, case):
    def with_note(available_at):
        note = Note(text="Muffled voice. Has lost weight.", available_at=available_at)
        return staging.assess(replace(case, chart=matched(notes=(note,))))

    alone = staging.assess(case)
    assert alone.inputs.startswith("Image only")
    assert with_note(AFTER).value.probabilities == alone.value.probabilities
    assert with_note(None).value.probabilities == alone.value.probabilities
    assert with_note(BEFORE).value.probabilities["T3"] > alone.value.probabilities["T3"]
    assert "1 note from before the scan" in with_note(BEFORE).inputs


def test_the_documented_stage_is_shown_and_is_never_an_input(staging, case):
    stage = DocumentedStage(part="t", value="T4a", ajcc_edition=8, available_at=BEFORE)
    finding = staging.assess(replace(case, chart=matched(stages=(stage,))))
    assert finding.value.disagrees
    assert finding.value.probabilities == staging.assess(case).value.probabilities


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"indications": ()}, "no head-and-neck cancer is stated"),
        ({"indications": stating(Site.ORAL_CAVITY)}, "not for cancer of the oral cavity"),
        ({"indications": stating(Site.OROPHARYNX, Site.LARYNX)}, "more than one"),
        ({"age_years": 17}, "under 18"),
        (
            {
                "chart": matched(
                    cancers=(
                        Cancer(site=Site.OROPHARYNX, code="", treated=True, available_at=None),
                    )
                )
            },
            "has been treated",
        ),
        (
            {
                "chart": matched(
                    stages=(
                        DocumentedStage(part="t", value="T2", pathologic=True, available_at=BEFORE),
                    )
                )
            },
            "has been treated",
        ),
    ],
)
def test_whom_it_is_not_meant_for_is_not_assessed(staging, case, change, reason):
    with pytest.raises(NotAssessedError, match=reason):
        staging.assess(replace(case, **change))


@pytest.mark.parametrize(
    ("kept", "reason"),
    [
        ([k for k in range(78) if k != 45], "slices are missing"),
        (range(0, 78, 2), "the limit is 5 mm"),
        (range(26, 78), "larynx"),
        (range(52), "mandible"),
    ],
)
def test_a_scan_that_is_not_whole_is_not_assessed(staging, case, locator, kept, reason):
    kept, whole = list(kept), case.scan.volume
    volume = replace(whole, origins=whole.origins[kept], decode=lambda k: whole.decode(kept[k]))
    with pytest.raises(NotAssessedError, match=reason):
        staging.assess(replace(case, images=Scan(volume, locate(volume, locator))))


def test_slices_span_the_mandible_to_below_the_larynx(staging, case):
    heights = [plane.centre[2] for plane in staging.assess(case).value.attention.places]
    whole = case.scan.anatomy.whole
    assert heights[0] == pytest.approx(whole["mandible"].high[2], abs=1.6)
    assert heights[-1] == pytest.approx(whole["larynx"].low[2] - 20, abs=1.6)
    assert (np.diff(heights) < 0).all()


@pytest.mark.parametrize(
    "stage",
    [
        *("cT3N2bM0", "T4a N0 M0", "pT1b", "ypT2/3", "t3n1", "Stage IVA", "stage 3", "stage: iii"),
        *("AJCC 8 stage II", "UICC III-IV", "staged as IVb", "Tis", "cT3pN1cM0", "T2N0(i+)", "rT3"),
        "cT2cN2bG2",
    ],
)
def test_stage_strings_are_masked(stage):
    masked = record_row([f"Hoarse for 3 weeks, {stage} of the glottis."], None, None, None).notes
    assert masked.replace("(i+) ", "") == "Hoarse for 3 weeks, of the glottis."


@pytest.mark.parametrize(
    ("part", "written", "value"),
    [
        *(("t", "cT4A", "T4a"), ("t", "ypTis", "Tis"), ("n", "n2B", "N2b"), ("t", "N1", None)),
        *(("stage", "Stage 4a", "IVA"), ("stage", "3C", "IIIC"), ("stage", "V", None)),
    ],
)
def test_tnm_spellings(part, written, value):
    assert tnm.parse(part, written) == value


def test_a_stage_in_another_edition_is_not_called_a_disagreement():
    documented = DocumentedStage(part="stage", value="IVA", ajcc_edition=7, available_at=None)
    assert compare(("I",), 8, documented, STAGES) == (
        "not compared: the model follows AJCC 8",
        False,
    )
    assert compare(("I",), None, documented, ["I", "II"])[0].endswith("never answers IV")
    assert "cannot find or rule out T2 or T3" in unlearnt("t", ["T1", "T4"])[0]
    assert unlearnt("stage", STAGES) == unlearnt(None, ["left", "right"]) == []
    assert compare(("IV",), 7, documented, STAGES) == ("agrees", False)
    assert compare(("III", "IV"), 7, documented, STAGES) == ("among those not ruled out", False)
    assert compare(("II", "III"), 7, documented, STAGES) == ("DISAGREES with the prediction", True)


@pytest.mark.parametrize(
    ("labels", "name"),
    [(["I", "IVA"], "stage group"), (["cT1", "T3"], "T category"), (["0", "1"], "label")],
)
def test_only_a_stage_is_called_a_stage(labels, name):
    assert target(None, labels).name == name
