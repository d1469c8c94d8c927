from dataclasses import replace

import numpy as np
import pytest
from outlined import labelled_phantom, outlined_exam, outlined_finding
from shapes import ball, empty_volume

from handlers.clinical.chart import Chart, ChartStatus, DocumentedStage
from handlers.clinical.sites import Site
from handlers.contract.case import NOT_READ
from handlers.contract.outlines import Drawn
from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.geometry.lesions import MOST_LESIONS
from handlers.geometry.masks import Mask
from handlers.kinds.common.sides import side_named_in, sided_pairs
from handlers.kinds.segmenter.outlining import measured_outlines
from models.locator.anatomy import Anatomy
from models.segmenter.settings import Role

PRIMARY, NODE, ANATOMY = Role


@pytest.fixture(scope="module")
def scan():
    return outlined_exam().scan


def outline(scan, *balls, absent=(), site=Site.HYPOPHARYNX, **options):
    drawn = [Drawn(name, role, ball(scan.volume, at, radii)) for name, role, at, radii in balls]
    return measured_outlines(drawn, dict(absent), scan, site, NOT_READ, **options)


@pytest.mark.parametrize("feet_first", [False, True])
def test_a_phantom_is_measured(feet_first):
    t2 = DocumentedStage(available_at=None, part="t", value="T2")
    chart = Chart(ChartStatus.MATCHED, stages=(t2,))
    outlines = outlined_finding(feet_first=feet_first, chart=chart).value
    assert [(each.title, each.side) for each in outlines.structures] == [
        ("Primary tumour", "left"),
        ("Node 1", "left"),
        ("Node 2", "left"),
        ("Node 3", "right"),
        ("Mandible", "midline"),
        ("Carotid_L", "left"),
        ("Carotid_R", "right"),
        ("SpinalCord", "midline"),
    ]
    primary, truth = outlines.structures[0], labelled_phantom()[0].lesion
    assert primary.size.long_axis.length_mm == pytest.approx(truth.diameter_mm, abs=1)
    assert list(primary.distances_mm) == ["Carotid_L", "Mandible", "SpinalCord", "Carotid_R"]
    assert primary.distances_mm["Mandible"] == 0 and primary.crosses_midline is False
    assert (
        outlines.answer
        == "Primary tumour, left, 47 x 47 mm; 3 nodes, the largest 14 mm in short axis"
    )
    assert "over 40 mm: at least T3 by size" in outlines.prompts[0] and outlines.disagrees
    assert outlines.label == "primary and nodes"


def test_nodes_are_ranked_by_short_axis_and_primaries_by_volume(scan):
    long, round_ = ((40, 20, 10), (5, 15, 25)), ((-40, 20, 10), 8)
    nodes = outline(scan, ("long", NODE, *long), ("round", NODE, *round_))
    assert [each.name for each in nodes.lesions] == ["round", "long"]
    assert nodes.prompts[0].startswith("Node 2 is") and "at least N2" in nodes.prompts[0]
    parts = outline(scan, ("round", PRIMARY, *round_), ("long", PRIMARY, *long))
    assert [each.name for each in parts.lesions] == ["long", "round"]
    assert parts.answer.endswith("mm (the largest of 2 parts)")
    assert "at least T3" in parts.prompts[0], "its greatest dimension is craniocaudal"


def test_nothing_outlined_excludes_nothing(scan):
    outlines = outline(scan, absent={"GTVp": PRIMARY, "GTVn": NODE})
    assert outlines.answer == "No primary tumour or node was outlined, which does not exclude one"
    assert (outlines.label, outlines.prompts) == ("nothing outlined", ())
    assert "does not exclude" in outline(scan).answer


def test_the_claim_changes_with_the_side_or_the_prompt_and_not_with_a_millimetre(scan):
    balls = [((25, 0, 60), 15), ((25, 0, 60), 16), ((-25, 0, 60), 15), ((25, 0, 60), 22)]
    one, larger, other, t3 = (outline(scan, ("GTVp", PRIMARY, *each)).claim for each in balls)
    assert one == larger != other and one != t3


def test_specks_are_left_out_of_a_models_outlines_only(scan):
    speck = ("GTVn", NODE, scan.volume.origins[30] + (150, 130.5, 0), 1)
    by_model = outline(scan, speck)
    assert not by_model.structures and by_model.not_outlined == {"GTVn": NODE}
    assert "1 speck" in by_model.notes[0]
    assert len(outline(scan, speck, keeps_specks=True).lesions) == 1


def test_lesions_past_the_cap_are_counted(scan):
    values = np.zeros((12, 40, 40), bool)
    values.reshape(4, 3, 10, 4, 10, 4)[:, :2, :, :3, :, :3] = True
    drawn = [Drawn("GTVn", NODE, Mask.of(scan.volume, values, (25, 55, 90)))]
    outlines = measured_outlines(drawn, {}, scan, None, NOT_READ)
    assert len(outlines.lesions) == MOST_LESIONS
    assert any(f"{400 - MOST_LESIONS} more parts" in each for each in outlines.notes)
    assert outlines.answer.startswith("At least")


def test_a_mirrored_model_is_refused_and_a_misnamed_contour_is_noted(scan):
    wrong = ("Parotid_L", ANATOMY, (-45, 20, 90), 10)
    with pytest.raises(NotAssessedError, match="Parotid_L lies on the patient's right"):
        outline(scan, wrong)
    assert (
        "Parotid_L lies on the patient's right" in outline(scan, wrong, keeps_specks=True).notes[0]
    )


def test_a_swapped_pair_is_refused_without_a_midline():
    blank = Scan(empty_volume((20, 30, 90)), Anatomy({}, {}))
    pair = [("lung_left", ANATOMY, (-30, 0, 0), 5), ("lung_right", ANATOMY, (30, 0, 0), 5)]
    with pytest.raises(NotAssessedError, match="lung_left lies to the right of lung_right"):
        outline(blank, *pair)
    assert outline(blank, pair[0]).structures[0].side is None


def test_sides_in_names():
    lefts = ("Parotid_L", "parotid_gland_left", "LtParotid", "L parotid", "LParotid", "rib_left_2")
    assert {side_named_in(each)[1] for each in lefts} == {"left"}
    assert side_named_in("RT PAROTID") == ("parotid", "right")
    others = ("vertebrae_L1", "Larynx", "cleft", "Parotid_L+R", "GTVp", "LN_Neck_II")
    assert {side_named_in(each)[1] for each in others} == {None}


def test_pairs_of_names():
    pairs = [("Parotid_L", "parotid right"), ("leftcochlea", "COCHLEARIGHT"), ("глаз_L", "глаз_R")]
    alone = ["eye_L", "eye_left", "eye_R", "шея_L", "rib_left_2", "rib_right_3", "upright"]
    assert sided_pairs([*alone, *(name for pair in pairs for name in pair)]) == pairs


@pytest.mark.parametrize(
    ("at", "radius", "why"), [((-85, -75, 10), 22, "in air"), ((0, 20, 40), 60, "Too large")]
)
def test_an_implausible_lesion_gives_no_prompt(scan, at, radius, why):
    outlines = outline(scan, ("GTVp", PRIMARY, at, radius))
    assert not outlines.prompts and why in outlines.notes[0]
    assert outlines.answer.startswith("1 implausible outline not counted")


def test_an_outline_at_the_skull_base_is_not_taken_for_a_cancer_of_the_larynx(scan):
    high = ("GTVp", PRIMARY, (20, 10, 115), 12)
    assert outline(scan, high, site=Site.LARYNX).lesions[0].is_implausible
    assert not outline(scan, high, site=Site.NASOPHARYNX).lesions[0].is_implausible
    assert not outline(scan, high, site=Site.LARYNX, keeps_specks=True).lesions[0].is_implausible


def test_a_model_that_paints_the_air_in_many_places_gives_no_prompt_for_the_rest(scan):
    stray = [("GTVp", PRIMARY, (-85, -75, z), 6) for z in range(-40, 60, 20)]
    outlines = outline(scan, ("GTVp", PRIMARY, (25, 0, 40), 22), *stray)
    assert not outlines.prompts and "may have failed" in outlines.unmeasured


def test_a_lesion_in_the_chest_does_not_lead_the_report(scan):
    raised = {
        name: replace(
            each,
            probability=replace(
                each.probability, origin=each.probability.origin + np.array([0, 0, 110])
            ),
        )
        for name, each in scan.anatomy.whole.items()
    }
    higher = replace(scan, anatomy=Anatomy(raised, {}))
    outlines = outline(higher, ("a", PRIMARY, (0, 50, -45), 24), ("b", PRIMARY, (30, 0, 90), 7))
    assert [(each.name, each.is_implausible) for each in outlines.lesions] == [
        ("b", False),
        ("a", True),
    ]
    assert "left, 14 x" in outlines.answer and "T3" not in outlines.prompts[0]


def test_no_prompts_without_a_site_or_a_neck(scan):
    large = ("GTVp", PRIMARY, (25, 0, 60), 24)
    assert not outline(scan, large, site=None).prompts
    unlocated = outline(replace(scan, anatomy=Anatomy({}, {})), large)
    assert not unlocated.prompts and unlocated.lesions[0].side == "left"


def test_a_cut_off_lesion_is_a_lower_bound(scan):
    computed = np.array([[-100, -100, -60], [100, 100, 70]])
    outlines = outline(scan, ("GTVp", PRIMARY, (30, 0, 60), 14), computed=computed)
    assert "at least 28 x 28 mm" in outlines.answer and "cut off" in outlines.prompts[0]
    assert outlines.lesions[0].crosses_midline is None


def test_missing_slices_are_noted():
    volume = empty_volume((20, 30, 30), gaps=[1] * 10 + [5] + [1] * 9)
    outlines = outline(
        Scan(volume, Anatomy({}, {})), ("cyst", ANATOMY, 0, 8), ("cyst", ANATOMY, (0, 0, 8), 2)
    )
    assert outlines.notes == ("Slices are missing, so the size is uncertain: cyst.",)
    assert [each.title for each in outlines.anatomy] == ["cyst", "cyst (2)"]
