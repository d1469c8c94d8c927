"""The parts of `hyoid cohort build segmentation` that need no PACS."""

from datetime import date, timedelta
from unittest import mock

import numpy as np
import pytest
from contour_files import item, rtstruct
from paths import ROOT
from pydicom import Dataset
from samples import as_files, tiny_scan

from models.errors import HyoidError
from models.segmenter.settings import Label, Role
from node.cohort.outcomes import LeftOutError
from node.cohort.pacs import CohortPacs
from node.cohort.pseudonyms import without_people
from node.cohort.roi_census import RoiCensus
from node.cohort.roi_patterns import RoiPatterns, parse_patterns
from node.cohort.structure_sets import ContourChoice
from node.config.contours import ContoursSection
from node.dicom.peer import SendError
from node.imaging.contours.contour_file import Roi
from node.imaging.contours.opening import open_contours
from node.storage.keys import SiteKey
from node.training.mask_table import MaskTable, mask_names

STORED = ROOT / "tests/stored/0.11.0/cohort"
IMAGES = tiny_scan()
DRAWN = [([(0, 0, 0), (9, 0, 0), (0, 9, 0)], IMAGES[0])]
USUAL = RoiPatterns(parse_patterns(["primary=GTVp*", "node=GTVn*", "cord=SpinalCord*"]))


def saved(names, empty=(), day=2, **attributes):
    rois = dict.fromkeys(names, DRAWN) | dict.fromkeys(empty, ())
    made = rtstruct(IMAGES, rois, StructureSetDate=f"202603{day:02}", **attributes)
    return open_contours(*as_files([made]))


@pytest.mark.parametrize(
    ("pattern", "taken", "not_taken"),
    [
        (
            "primary=GTVp*",
            ["GTVp", "gtvp1", "GTV P", "GTV_p 2", "GTV-P", "GTVprimary", "GTVp^Dr X"],
            ["GTV_PET", "GTV", "zGTVp", "GTVp+5mm", "GTVp_old", "GTVp+n", "GTVp_05", "GTVp preop"],
        ),
        ("primary=GTVp preop, GTV_T", ["GTVp preop", "GTVt"], ["GTVp"]),
        ("gland=Parotid_L", ["PAROTID L", "ParotidL"], ["Parotid_R", "Parotid_L-PTV"]),
        ("cord=*cord*", ["SpinalCord", "Spinal cord"], ["Cord_PRV", "SpinalCord_05", "zCord"]),
        ("primary=GTVp*", ["GTVp_L"], ["GTVpreop", "GTVpn", "GTVp copy", "GTVp alt"]),
        ("primary=GTVp*", ["GTVp temporal"], ["GTVp (2)", "GTVp^old", "GTVp_Kopie", "GTVp_temp"]),
        ("node=GTVn*", ["GTVn2", "GTVnd", "GTVnL", "GTVnIIa", "GTVnRIII"], ["GTVnx"]),
        ("gland=Parotid_L*", ["Parotid-L", "Parotid_L1"], ["Parotid_L_old", "Parotid_L-GTV"]),
        ("left=*_L", ["Lens_L", "Lens L"], ["SpinalCanal"]),
        ("ptv70=PTV70*", ["PTV70", "PTV_70 final"], ["PTV70+3mm", "PTV70_opt"]),
        ("odd=A(1)[2].", ["a(1)[2]."], ["a12x"]),
    ],
)
def test_a_pattern_takes_other_spellings_and_no_derived_volume(pattern, taken, not_taken):
    patterns = RoiPatterns(parse_patterns([pattern]))
    assert [e for e in taken + not_taken if patterns.structures_of(Roi(1, e, ""))] == taken


def test_an_exact_name_settles_what_two_wildcards_leave_ambiguous():
    wide = ["primary=GTV*", "node=GTVn*"]
    with pytest.raises(LeftOutError, match="an ROI matches primary and node"):
        ContourChoice.among([saved(["GTVp", "GTVn"])], RoiPatterns(parse_patterns(wide)), False)
    exact = RoiPatterns(parse_patterns([*wide, "Primary=GTVnx"]))
    assert exact.structures_of(Roi(1, "GTVnx", "")) == ["primary"]


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (["GTVp*"], "not NAME=PATTERN"),
        (["primary="], "not NAME=PATTERN"),
        (["../x=GTVp"], "begins with a letter"),
        (["primary=GTV_1", "node=gtv 1"], "both primary and node"),
    ],
)
def test_a_wrong_roi_option_is_refused(options, told):
    with pytest.raises(HyoidError, match=told):
        parse_patterns(options)


def chosen(*files, approved_only=False):
    choice = ContourChoice.among(files, USUAL, approved_only)
    return {name: [roi.name for roi in each.rois] for name, each in choice.drawn.items()}


def test_the_approved_or_else_the_latest_version_is_taken():
    draft, later = saved(["GTVp1", "GTVn"], day=1), saved(["GTVp1", "GTVp2"], day=9)
    approved = saved(["GTVp"], ["GTVn"], ApprovalStatus="APPROVED")
    assert chosen(draft, later, approved) == {"primary": ["GTVp"]}
    assert chosen(draft, later) == chosen(later, draft) == {"primary": ["GTVp1", "GTVp2"]}
    organs = saved(["SpinalCord", "GTVp auto"], day=1, StructureSetLabel="Organs")
    assert chosen(organs, later) == {"primary": ["GTVp1", "GTVp2"], "cord": ["SpinalCord"]}
    for files, approved_only, told in (
        ([draft], True, "is approved"),
        ([draft, saved(["GTVn"], day=3, ApprovalStatus="REJECTED")], False, "rejected"),
        ([saved(["Body"], ["GTVp"])], False, "no ROI with contours"),
    ):
        with pytest.raises(LeftOutError, match=told):
            chosen(*files, approved_only=approved_only)


@pytest.mark.parametrize(
    ("other", "lacks"),
    [
        *((name, True) for name in ("Body", "LN_Neck_II_L", "GTVp_old", "GTVp+5mm")),
        *((name, False) for name in ("GTV_LN", "GTV", "GTV neck", "GTVn_L 2cm", "LN_L_II")),
    ],
)
def test_a_node_that_may_have_another_name_is_never_absent(other, lacks):
    choice = ContourChoice.among([saved(["GTVp", other], ["GTVn"])], USUAL, False)
    assert choice.lacks("node", ContoursSection()) == lacks


def test_the_census_counts_patients_and_hides_the_people_that_a_file_names():
    census = RoiCensus(USUAL)
    people = {"PatientName": "Müller^Al", "PatientID": "RT-4471", "ReviewerName": "Okafor^N"}
    named = ["GTVpMUELLER", "al Mandible 4471", "okafor RT4471", "Ring 19580317", "GTVp+5mm"]
    census.add([saved(["GTVp", "GTVp Al", *named], ["GTVn"], **people), saved(["GTVp"])])
    census.add([saved(["GTVp", "GTVn"])])
    lines = [" ".join(line.split()) for line in census.describe().splitlines()]
    assert lines[0].startswith("ROI names in 3 files of 2 patients")
    assert lines[2:5] == ["primary = GTVp*", "2 GTVp", "1 GTVp #"]
    assert {"1 GTVn (empty in 1)", "(none)", "1 # #", "1 Ring #", "1 # Mandible 4471"} < set(lines)
    heading = next(k for k, line in enumerate(lines) if line.startswith("Not taken for primary"))
    assert set(lines[heading + 1 : heading + 3]) == {"1 GTVp#", "1 GTVp+5mm"}
    for _ in range(50):
        census.add([saved(["Body"])])
    assert census.describe().endswith("50  Body\n         and 3 names that only one patient has")


def test_a_date_in_a_name_is_hidden_and_dose_levels_are_not():
    days = ["3 Feb 1961", "03_02_1961", "2024-05-06", "6/5/24", "6May2024", "06-May-24", "05/2024"]
    for day in (*days, "May 6 2024", "6. 5. 2024"):
        assert without_people(f"GTVp {day}", Dataset()) == "GTVp #"
    for name in ("PTV 70/63/56", "PTV_54-60-66", "PTV_7000", "GTVn 2 margin 10"):
        assert without_people(name, Dataset()) == name


@pytest.mark.parametrize("habit", ["cuts answers short", "refuses long answers", "ignores dates"])
def test_a_limit_on_matches_hides_no_patient(habit):
    days = [f"{date(2015, 1, 1) + timedelta(3 * n):%Y%m%d}" for n in range(700)]
    studies = [
        item(
            PatientID=f"P{n}",
            StudyDate=day,
            ModalitiesInStudy=["CT", "RTSTRUCT" if n % 7 else "PT"],
        )
        for n, day in enumerate(days)
    ]

    def find(query):
        first, _, last = (query.StudyDate or "0-9").partition("-")
        found = [e for e in studies if habit == "ignores dates" or first <= e.StudyDate <= last]
        if len(found) > 200 and habit == "refuses long answers":
            raise SendError("it ended a C-FIND with status 0xA700")
        return found[:200]

    pacs = CohortPacs("pacs", mock.Mock(find=find), lambda: None)
    if habit == "ignores dates":
        with pytest.raises(SendError, match="ignores the dates"):
            pacs.patients_with_contours()
    else:
        assert set(pacs.patients_with_contours()) == {f"P{n}" for n in range(700) if n % 7}


def test_a_segmenter_s_cohort_of_release_0_11_opens(locator):
    key, folder = SiteKey.read(STORED / "keys"), STORED / "built"
    assert mask_names(folder, key) == {"primary": "primary", "node": "node", "cord": "anatomy"}
    roles = {"GTVp": Role.PRIMARY, "GTVn": Role.NODE, "SpinalCord": Role.ANATOMY}
    labels = [Label(name=name, role=role, numbers=()) for name, role in roles.items()]
    cohort = MaskTable.read(folder, labels, locator, ContoursSection(), key)
    with cohort.open_unlocated(*cohort.rows) as patient:
        assert (patient.age, list(patient.masks)) == (64, ["GTVp", "GTVn"])
        assert patient.masks["GTVn"] is None and patient.masks["GTVp"].start == (2, 3, 4)
        assert np.array_equal(patient.masks["GTVp"].values, np.ones((2, 3, 4), bool))
    with pytest.raises(HyoidError, match="has primary, node, cord, and the model reports none"):
        other = [Label(name="mandible", role=Role.ANATOMY, numbers=())]
        MaskTable.read(folder, other, locator, ContoursSection(), key)
