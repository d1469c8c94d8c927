"""`hyoid evaluate` for a segmenter, and what its evidence is enough for."""

import csv
import json
import re
from contextlib import closing
from unittest import mock

import nibabel
import numpy as np
import pytest
from browser import served
from contour_files import Egg, rtstruct, seg
from driving import hyoid
from samples import as_files, changed, report_text, save_dicom, save_nifti
from thresholds import (
    ROLES,
    Thresholds,
    ball,
    painted,
    save_patient,
    save_table,
    threshold_bundle,
    thresholds_in_place_of_networks,
    usual_shapes,
)

from handlers.geometry.lesions import split_lesions
from handlers.geometry.symmetry import mirror_plane
from models.errors import HyoidError
from models.locator.anatomy import Anatomy
from models.segmenter.settings import Label, Role
from node.config.contours import ContoursSection
from node.demo.scanner import scan
from node.imaging.contours.opening import open_contours
from node.imaging.parsing import encode
from node.imaging.series_choice import rank_series
from node.monitoring import pathology
from node.storage import feedback
from node.training.roi_masks import RoiMatcher

pytestmark = pytest.mark.slow
NOTHING = ball((0, 0, 0), 0)
PLANES = {}


@pytest.fixture(autouse=True)
def quick_models(neck):
    """Every phantom here has the same anatomy, unless it has been cut short."""

    def locate(volume, locator):
        return neck.anatomy if len(volume.origins) > 20 else Anatomy({}, {"larynx": "not found"})

    def mirror_plane_once(slab):
        if (level := round(slab.origin[2])) not in PLANES:
            PLANES[level] = mirror_plane(slab)
        return PLANES[level]

    with (
        thresholds_in_place_of_networks(),
        mock.patch("node.analysis.exams.locate", locate),
        mock.patch("handlers.geometry.midline.mirror_plane", mirror_plane_once),
    ):
        yield locate


@pytest.fixture(scope="module")
def ten_rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("contoured")
    rows = [save_patient(folder, f"mrn{seed}", usual_shapes(seed)) for seed in range(10)]
    return [{k: v if k == "patient_id" else folder / v for k, v in row.items()} for row in rows]


@pytest.fixture
def node(node, quick_models):
    node.enter_context(mock.patch("node.analysis.exams.locate", quick_models))
    return node


def evaluate(folder, rows, *options, **settings):
    if not (bundle := folder / "painter").exists():
        threshold_bundle(**settings).write(bundle)
    table = save_table(folder / "table.csv", rows)
    arguments = "--cohort", table, "--out", folder / "report", "--json", *options
    return json.loads(hyoid("evaluate", bundle, *arguments).stdout)


def test_misses_false_lesions_and_wrong_sides_are_counted_and_never_dropped(tmp_path):
    left, right = ball((25, 0, 60), 12), ball((-25, 0, 60), 12)
    node, other, speck = ball((42, 16, 20), 7), ball((44, 30, -12), 6), ball((-40, 16, 20), 1.6)
    assert 0 < speck.sum() < 4
    cases = [
        ({"GTVp": ball((25, 0, 60), 15), "GTV n": node | speck}, {"GTVp": left, "GTV n": node}),
        ({"GTV n": node}, {"GTVp": left, "GTV n": node | other}),
        ({"GTVp": right, "GTV n": other}, {"GTVp": left, "GTV n": NOTHING}),
        ({"GTVp": left}, {"GTVp": left, "GTV n": NOTHING}),
        ({"GTVp": left, "GTV n": other}, {"GTVp": left}),
    ]
    rows = [save_patient(tmp_path, f"mrn{k}", *case) for k, case in enumerate(cases)]
    primary, nodes, gland = evaluate(tmp_path, rows)["structures"].values()

    assert primary["n"] == 5
    assert primary["median_dice"] == pytest.approx(2 * 12**3 / (12**3 + 15**3), abs=0.02)
    assert (primary["not_outlined"]["value"], primary["wrong_side"]["value"]) == (1 / 5, 1 / 4)
    counts = ("contoured", "missed", "outlined", "false")
    assert [primary["lesions"][each] for each in counts] == [5, 2, 4, 1]
    long_axis = primary["size_error"]["long_axis_mm"]
    assert (long_axis["pairs"], long_axis["bias"]["value"]) == (3, pytest.approx(6 / 3, abs=0.5))
    assert (nodes["present"], nodes["absent"], nodes["n"]) == (2, 2, 3)
    assert [nodes["lesions"][each] for each in counts] == [3, 1, 3, 1]
    assert nodes["outlined_though_absent"]["value"] == 0.5
    assert (gland["n"], gland["median_dice"]) == (0, None)

    report = tmp_path / "report"
    table = csv.DictReader((report / "patients.csv").read_text().splitlines())
    dices = {(int(row["row"]), row["structure"]): row["dice"] for row in table}
    assert [dices[row, "GTVp"] for row in (3, 4, 5)] == ["0.0", "0.0", "1.0"]
    assert [dices[row, "GTV n"] for row in (2, 4, 5)] == ["1.0", "0.0", ""]
    page = (report / "evaluation.html").read_text()
    assert "On the wrong side." in page and page.count("Bland-Altman plot") == 6
    written = "".join(each.read_text() for each in report.iterdir())
    assert "mrn" not in re.sub(r'base64,[^"]+', "", written)


def test_a_mask_may_have_any_grid_or_be_a_label_map_and_a_scan_may_be_dicom(tmp_path):
    shapes = usual_shapes(3)
    ct = painted(shapes)
    save_dicom(scan(ct, feet_first=True), tmp_path / "dicom")
    image = nibabel.load(save_nifti(ct.with_values(shapes["GTVp"] * 255.0), tmp_path / "p.nii"))
    image = image.slicer[60:120, 50:100, 30:60]
    finer = np.asarray(image.dataobj).repeat(3, axis=2)
    thirds = np.array([[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1 / 3, -1 / 3], [0, 0, 0, 1]])
    turned = nibabel.Nifti1Image(finer, image.affine @ thirds).as_reoriented(
        [[2, -1], [0, -1], [1, 1]]
    )
    nibabel.save(turned, tmp_path / "turned.nii.gz")
    labels = np.select(list(shapes.values()), [1, 2, 3]).astype(np.uint8)
    save_nifti(ct.with_values(labels), tmp_path / "labels.nii")
    row = {"Patient ID": "a", "PATH": "dicom", "Mask gtvP": "turned.nii.gz"}
    row |= {"mask-GTV_N": "labels.nii", "mask_Gland Left": "labels.nii"}
    structures = evaluate(tmp_path, [row])["structures"]
    assert {name: each["median_dice"] for name, each in structures.items()} == dict.fromkeys(
        ROLES, 1
    )


def test_a_contour_may_be_an_roi_of_that_name_or_role(tmp_path):
    eggs = {
        "GTV_T": Egg((25, 0, 60), (12,) * 3),
        "GTV n": Egg((42, 16, 20), (7,) * 3),
        "GTVn2": Egg((44, 30, -12), (7,) * 3),
        "Gland Left": Egg((55, 20, 90), (9,) * 3),
        "PTV70": Egg((25, 0, 60), (25,) * 3),
    }
    primary, node, other, gland, _ = (ball(each.centre, each.radii[0]) for each in eggs.values())
    images = scan(painted({"GTVp": primary, "GTV n": node | other, "gland_left": gland}))
    save_dicom(images, tmp_path / "ct")

    def row(contours, **cells):
        (tmp_path / "contours.dcm").write_bytes(encode(contours))
        return {
            "patient_id": "a",
            "path": "ct",
            **{f"mask_{n}": "contours.dcm" for n in ROLES},
        } | cells

    for write in (rtstruct, seg):
        structures = evaluate(tmp_path, [row(write(images, eggs))])["structures"]
        assert min(each["median_dice"] for each in structures.values()) > 0.98

    with pytest.raises(HyoidError, match="only an empty ROI for gland_left"):
        evaluate(tmp_path, [row(rtstruct(images, eggs | {"Gland Left": ()}))])
    # Without a manifest, training takes every column for anatomy.
    nodes, volume = (
        Label(name="GTVn", role=Role.ANATOMY, numbers=()),
        rank_series(as_files(images))[0][0].volume,
    )
    file = open_contours(*as_files([rtstruct(images, eggs)]))
    joined = RoiMatcher([nodes], ContoursSection()).mask(nodes, file, volume, images[0])
    assert joined.values.sum() == pytest.approx((node | other).sum(), rel=0.05)

    vague = rtstruct(images, {"GTV": eggs["GTV_T"], "gland_left": eggs["Gland Left"]})
    with pytest.raises(HyoidError, match="row 2: mask_GTVp: the file has no ROI for GTVp"):
        evaluate(tmp_path, [row(vague)])
    figures = evaluate(tmp_path, [row(vague, **{"mask_GTVp": "", "mask_GTV n": "Absent"})])
    assert figures["structures"]["GTV n"]["lesions"]["false"] == 2
    with pytest.raises(HyoidError, match="another frame of reference"):
        evaluate(tmp_path, [row(rtstruct(scan(painted({})), eggs))])


@pytest.fixture(scope="module")
def blank():
    images = scan(painted({}))
    return images, rank_series(as_files(images))[0][0].volume


HERE, THERE = Egg((42, 16, 20), (7,) * 3), Egg((-44, 30, -12), (7,) * 3)
TUMOUR = Egg((25, 0, 60), (12,) * 3)


@pytest.mark.parametrize(
    ("column", "eggs", "expected"),
    [
        ("GTVn", {"GTVn": HERE, "GTVn copy": HERE, "GTVp_old": TUMOUR}, 1),
        ("GTVn", {"GTVn": HERE, "GTVp": TUMOUR, "GTV": TUMOUR}, 1),
        ("GTVn", {"GTVn": (), "GTVp": TUMOUR, "GTV": TUMOUR}, 0),
        ("GTVn", {"GTVn": HERE, "GTVn_R_II/III": THERE}, "'GTVn_R_II/III' may be a further lesion"),
        ("GTVn", {"GTVn": (), "GTVnLeft": HERE}, "'GTVnLeft' may be a further lesion"),
        ("GTVn", {"GTVn": (), "GTV": TUMOUR}, "'GTV' may be a further lesion"),
        ("GTVn_L", {"GTVn_L": HERE, "GTVn_R": THERE}, 1),
        ("GTVn_L", {"GTVn_R": THERE}, "no ROI for GTVn_L"),
        ("GTVp_PET", {"GTVp_CT": HERE}, "no ROI for GTVp_PET"),
        ("GTVp", {"GTVp": HERE, "GTVp2": THERE}, 2),
        ("GTVp", {"GTVp": (), "GTVp1": THERE}, 1),
    ],
)
def test_a_column_has_all_of_its_lesions_and_no_others(blank, column, eggs, expected):
    images, volume = blank
    label = Label(name=column, role=Role.ANATOMY, numbers=())
    file, matcher = (
        open_contours(*as_files([rtstruct(images, eggs)])),
        RoiMatcher([label], ContoursSection()),
    )
    if isinstance(expected, str):
        with pytest.raises(HyoidError, match=expected):
            matcher.mask(label, file, volume, images[0])
    else:
        mask = matcher.mask(label, file, volume, images[0])
        assert (len(split_lesions(mask).lesions) if mask else 0) == expected


def test_contours_that_come_with_studies_are_monitored_by_role(node):
    with pytest.raises(HyoidError, match="none is installed"):
        node.run("models", "monitor")
    images, egg = scan(painted({})), Egg((25, 0, 60), (12,) * 3)
    node.send([*images, rtstruct(images, {"GTVp Smith": egg})])
    assert node.worker.work_once()
    (watched,) = json.loads(node.run("models", "monitor", "--json").stdout)["models"]
    assert (watched["model"], watched["outlines"]["outlined"]) == ("contours", 1)
    ((role, volume),) = watched["outlines"]["median_volume_ml"].items()
    assert (role, volume["value"]) == ("primary", pytest.approx(egg.volume_ml, rel=0.05))
    assert not pathology.watched(node.store)
    with served(node.config, node.store) as console, closing(console.client()) as client:
        page = client.get(f"/models/{watched['version']}").text
    assert "Outlined: 1." in page and "pathology" not in page.lower()


def test_only_the_models_region_is_scored_as_outlined(tmp_path):
    outside = {"gland_left": ball((0, -102, -60), 5)}
    figures = evaluate(tmp_path, [save_patient(tmp_path, "a", outside)], region="neck")
    assert figures["structures"]["gland_left"]["median_dice"] == 0


def test_refusals_and_repeats_are_listed_and_nobody_counts_twice(tmp_path, ten_rows):
    save_dicom(scan(painted(usual_shapes(0)), feet_first=True), tmp_path / "copy")
    save_dicom(
        changed(scan(painted(usual_shapes(11))), PatientBirthDate="20200101"), tmp_path / "child"
    )
    ct = painted(usual_shapes(1))
    save_nifti(ct.window((40, 0, 0), (15, *ct.values.shape[1:]), 0), tmp_path / "short.nii")
    short = {"patient_id": "short", "path": "short.nii", "mask_GTVp": ten_rows[1]["mask_GTVp"]}
    rows = [
        ten_rows[0],
        ten_rows[0] | {"patient_id": "another", "path": "copy"},
        ten_rows[1] | {"patient_id": "mrn0"},
        ten_rows[2] | {"site": "larynx"},
        ten_rows[3] | {"path": "child"},
        {"patient_id": "bare", "path": ten_rows[4]["path"]},
        short,
    ]
    figures = evaluate(tmp_path, rows)
    assert figures["structures"]["GTVp"]["n"] == 1
    assert figures["not_assessed"] == {"no anatomy: larynx not found": [8]}
    assert (figures["n"], figures["abstained"]["value"]) == (2, 0.5)
    assert figures["left_out"] == {
        "an earlier row has the same scan, under another ID": [3],
        "an earlier row has the same patient": [4],
        "the model is not for cancer of the larynx (only oropharynx)": [5],
        "the patient is under 18": [6],
        "the row names no mask": [7],
    }
    with pytest.raises(HyoidError, match=r"(?s)assessed nobody.*no anatomy.*row 2"):
        evaluate(tmp_path, [short])


def test_every_file_is_checked_before_the_model_runs(tmp_path, ten_rows):
    (tmp_path / "broken.nii").write_text("not NIfTI")
    ct = painted({})
    far = type(ct)(usual_shapes(0)["GTVp"].astype(np.uint8), ct.origin + 500, ct.spacing)
    save_nifti(far, tmp_path / "far.nii")
    rows = [
        ten_rows[0],
        ten_rows[1] | {"mask_GTVp": "far.nii"},
        ten_rows[2] | {"path": "broken.nii"},
    ]
    faults = r"(?s)row 3: mask_GTVp: it lies outside the scan.*row 4: .*cannot be read as NIfTI"
    with mock.patch.object(Thresholds, "segment") as segment:
        with pytest.raises(HyoidError, match=faults):
            evaluate(tmp_path, rows)
        with pytest.raises(HyoidError, match="Give the columns mask_GTVp, mask_GTV n"):
            evaluate(tmp_path, [{"patient_id": "a", "path": "far.nii", "mask_other": "far.nii"}])
        with pytest.raises(HyoidError, match="cannot know which patients"):
            evaluate(tmp_path, rows[:1], "--unseen-only")
    assert not segment.called


def test_a_mirrored_model_needs_an_override(tmp_path, node, ten_rows):
    one_column = [
        {k: row[k] for k in ("patient_id", "path", "mask_gland_left")} for row in ten_rows
    ]
    figures = evaluate(tmp_path, one_column, "--config", node.config_path, is_mirrored=True)
    gland = figures["structures"]["gland_left"]
    assert (gland["n"], gland["median_dice"]) == (10, 0)
    assert "mirrored left and right" in next(iter(figures["discarded"]))
    node.run("models", "install", tmp_path / "painter")
    with pytest.raises(HyoidError, match=r"median Dice of gland_left is under 0\.5"):
        node.run("models", "approve", "painter", "--by", "the test")
    told = node.run("models", "approve", "painter", "--by", "the test", "--override", "a test")
    assert "by override" in told.stdout


def test_an_approval_needs_ten_different_patients_for_every_structure(tmp_path, node, ten_rows):
    config = "--config", node.config_path
    evaluate(tmp_path, [*ten_rows[:9], ten_rows[0] | {"patient_id": "again"}], *config)
    node.run("models", "install", tmp_path / "painter")
    with pytest.raises(HyoidError, match=r"each structure needs 10 assessed patients.*GTVp: 9"):
        node.run("models", "approve", "painter", "--by", "the test")


def test_a_segmenter_goes_from_install_to_withdrawal(tmp_path, node, ten_rows):
    node.start_archives()

    def process(shapes):
        node.send(images := scan(painted(shapes)), "HYOID_OROPHARYNX")
        assert node.worker.work_once()
        node.deliver()
        return images[0].StudyInstanceUID

    threshold_bundle().write(tmp_path / "painter")
    node.run("models", "install", tmp_path / "painter")
    process({})
    assert node.reports("research") and not node.received("clinical")

    evaluate(tmp_path, ten_rows, "--config", node.config_path)
    node.run("models", "approve", "painter", "--by", "the test")
    study_uid = process(usual_shapes(4))
    told = "".join(map(report_text, node.reports("clinical")))
    assert "Tested at this hospital: median Dice for GTVp 1.00" in told
    assert "its training patients are not known" in told

    (watched,) = json.loads(node.run("models", "monitor", "painter", "--json").stdout)["models"]
    outlines = watched["outlines"]
    assert [outlines[k] for k in ("outlined", "nothing_outlined", "abstained")] == [1, 1, 0]
    volume = outlines["median_volume_ml"]["GTVp"]["value"]
    assert volume == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.03)
    assert not pathology.watched(node.store) and not watched["alerts"]
    with node.store.database.writing() as session:
        feedback.give(session, node.store.key, study_uid, watched["version"], "", "a", False, "")
    shown = [node.run("models", "monitor", "painter", "--look-now").stdout]
    with served(node.config, node.store) as console, closing(console.client()) as client:
        shown.append(client.get(f"/models/{watched['version']}").text)
        assert "Not measured for outlines" in client.get("/models").text
    for text in shown:
        assert "pathology" not in text.lower() and "verconfidence" not in text
        assert "Outlined: 1. Nothing outlined: 1. Abstained: 0." in text
        assert "agreed with 0 of its findings, and disagreed with 1" in text

    sent = {each.SOPInstanceUID for each in node.received("clinical")}
    node.run("withdraw", "--model", watched["version"], "--reason", "a test")
    node.deliver()
    (note,) = (each for each in node.received("clinical") if each.Modality == "KO")
    assert {e.value for e in note.iterall() if e.keyword == "ReferencedSOPInstanceUID"} == sent
    with pytest.raises(HyoidError, match="its results were withdrawn"):
        node.run("models", "approve", watched["version"], "--by", "the test")
