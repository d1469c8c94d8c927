"""Which ROIs are measured, as what, and from which of a study's files."""

import pytest
from contour_files import Egg, item, rtstruct
from pydantic import ValidationError
from samples import as_files, tiny_scan

from node.config.contours import ContoursSection
from node.imaging.contours.choice import MOST_MEASURED, choose_files, credit_for
from node.imaging.contours.contour_file import Roi
from node.imaging.contours.roles import meaning_of

PLANNED = (
    "CTVp|CTV_7000|PTV70|PTVp|ITV|IGTV|GTVp+5mm|GTVp_5mm|GTVp + 0.5|GTVp_opt|zGTVp|_GTVp|GTVn_PRV|"
    "GTVp-PTV|GTVp_ring|GTVp_margin|BODY|External|CouchSurface|Skin"
)


def told(name, interpreted_type="", codes=(), **settings):
    roi = Roi(1, name, "", frozenset(), interpreted_type, frozenset(("SCT", e) for e in codes))
    if (meaning := meaning_of(roi, ContoursSection(**settings))) is None:
        return None
    return "either" if meaning.may_include_nodes else meaning.title or meaning.role


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("GTVp|gtvp|GTV-P|GTV_P|GTV p|GTVp1|GTVp_7000|GTVp_CT1PT1|GTV_T|GTVt|GTVnx", "primary"),
        ("GTV_Primary|GTV70_P|GTVp^Dr Smith|GTVp_PET|GTVp-CT|GTVp_Tonsil_L|GTVp_Smith", "primary"),
        ("GTVn|GTV_N1|GTV-N|GTVn_L|GTVnR|GTVn-IIa|GTV_Nodes|GTV LN 2|GTVnd|GTVn02", "node"),
        ("GTV|gtv-1|GTV_7000|GTV1|GTV_PET|GTVpet|GTV_total", "either"),
        (PLANNED, None),
        ("GTVp+n|GTVpn|GTVp_n|GTVp_GTVn|GTVp-Bone|GTVp_old|GTVp_preop|GTVpre|GTVnew", None),
        ("GTVsb|GTVm|LN_Neck_II_L|Tumour bed|Parotid_L-PTV|SpinalCord_05|SpinalCord_PRV05", None),
        ("Parotid_L_Smith|Brain~||GTVp_05|GTVp_10|GTVp_resected|GTVp_postop|GTVn_recurrence", None),
        ("Parotid_L|Lt Parotid|LParotid|parotid_gland_left|Parotid_L^Smith", "Left parotid"),
        ("Bone_Mandible|Mandible", "Mandible"),
        ("Larynx", "Larynx"),
        ("Lens_R", "Right lens"),
        ("OpticNrv_R", "Right optic nerve"),
    ],
)
def test_default_names(names, expected):
    assert {name: told(name) for name in names.split("|")} == dict.fromkeys(
        names.split("|"), expected
    )


def test_a_hospital_maps_its_own_names():
    settings = {"primary": ["gtv*", "Tumeur [1]"], "node": "GTV_G?", "ignore": "*_draft"}
    names = ("GTV", "GTV_G1", "TUMEUR [1]", "Tumeur 1", "GTVp_draft", "Larynx")
    expected = ["primary", "node", "primary", None, None, "Larynx"]
    assert [told(name, **settings) for name in names] == expected
    assert told("Larynx", use_defaults=False) is None
    with pytest.raises(ValidationError, match="two of the lists"):
        ContoursSection(primary=["GTV"], node=["gtv"])


def test_no_setting_or_code_makes_a_planning_volume_a_tumour():
    for name in PLANNED.split("|"):
        assert told(name, primary="*") is told(name, node=name) is None
        assert told(name, codes=["86049000"]) is told(name, anatomy="*") is None
    assert told("GTVp", "PTV") is told("Target", "CTV", primary="Target") is None


def test_codes_decide_where_the_name_does_not():
    assert told("Segment 1", codes=["86049000"]) == "primary"
    assert told("Segment 1", codes=["108369006"]) == "either"
    assert told("Segment 1", codes=["49755003", "59441001"]) == "node"
    assert told("Level II", codes=["59441001"]) is None
    assert told("GTVn", codes=["86049000"]) == "node"


def test_a_title_has_no_word_that_only_the_file_has():
    assert told("Zunge_L_Dr_Smith_4711", anatomy="Zunge*") == "Zunge L"
    assert told("Smith", anatomy="*") == "Structure"


@pytest.fixture(scope="module")
def write():
    images = tiny_scan()
    return lambda name="GTVp", **attributes: rtstruct(images, {name: []}, **attributes)


def chosen(*files):
    found = choose_files(as_files(files), ContoursSection())
    uids = [each.SOPInstanceUID for each in files]
    return [uids.index(each.header.SOPInstanceUID) for each in found], found


def test_the_newest_version_is_measured(write):
    old, new = write(), write(StructureSetTime="0930")
    assert chosen(old, new)[0] == [1] and chosen(new, old)[0] == [0]
    assert chosen(old, write(StructureSetTime="0930", StructureSetLabel="Boost"))[0] == [1, 0]
    named = [item(ReferencedSOPInstanceUID=old.SOPInstanceUID)]
    assert chosen(old, write(StructureSetLabel="2", PredecessorStructureSetSequence=named))[0] == [
        1
    ]
    order, (emptied,) = chosen(old, write("PTV", PredecessorStructureSetSequence=named))
    assert order == [1] and "replaces earlier contours" in emptied.fault


def test_a_rejected_version_does_not_bring_an_earlier_one_back(write):
    order, (found,) = chosen(write(), write(StructureSetTime="0930", ApprovalStatus="REJECTED"))
    assert order == [1] and "rejected" in found.fault


def test_versions_of_the_same_moment_are_measured_only_if_they_are_the_same():
    images = tiny_scan()
    small, copy, large = (
        rtstruct(images, {"GTVp": Egg((0, 16, 41), (r, 6, 6))}) for r in (4, 4, 8)
    )
    _, (found,) = chosen(small, copy)
    assert not found.fault
    _, (found,) = chosen(small, copy, large)
    assert "the latest is not known" in found.fault


def test_files_that_are_not_measured(write):
    own = write(Manufacturer="Hyoid"), write(ManufacturerModelName="Hyoid")
    assert chosen(*own, write(ApprovalStatus="REJECTED"), write("PTV"))[0] == []


def test_past_the_limit_lesions_come_before_organs(write):
    organs = [write("Larynx", StructureSetLabel=f"{n}", StructureSetTime=f"1{n}") for n in range(6)]
    order, found = chosen(write(), *organs)
    assert len(order) == MOST_MEASURED and order[:2] == [0, 6]
    assert "3 more files" in found[0].notes[-1]


def test_the_credit_names_no_person(write):
    written = write(OperatorsName="Smith^Jo", StructureSetLabel="Smith", Manufacturer="Maker")
    assert credit_for(written) == "RTSTRUCT series 4 of 2026-03-02, made with Planner"
    written.ManufacturerModelName = "Smith's script"
    assert credit_for(written).endswith("made with Maker")
    written.ManufacturerModelName = "Phantom Neck"  # the patient
    assert credit_for(written).endswith("made with Maker")
