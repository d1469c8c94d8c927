"""`hyoid cohort build segmentation` and `hyoid cohort export`, against Orthanc and nnU-Net."""

import csv
import io
import json
import tomllib
from datetime import date
from pathlib import Path
from unittest import mock

import needs
import nibabel
import numpy as np
import pytest
from contour_files import Egg, rtstruct, seg
from driving import audit_log, fix_the_key, hyoid, studies, write_config
from hospital import Patient, at, hospital
from identifiers import planted, secrets_in
from pydicom.uid import generate_uid
from radiotherapy import planning_ct
from samples import changed, tiny_scan
from stepped_node import locate_once

from handlers.contract.identifiers import pseudonym_of
from models.errors import HyoidError
from models.segmenter.settings import Label
from node.cohort.stored_masks import packed
from node.config.contours import ContoursSection
from node.demo.peers import free_port
from node.importing.manifest import SegmenterManifest
from node.storage.keys import SiteKey
from node.training.mask_table import MaskTable, mask_names

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
ROIS = ("--roi", "primary=GTVp*", "--roi", "node=GTVn*", "--roi", "jaw=Mandible")
DAY, AWKWARD = date(2024, 3, 4), "77123456"
NODES = Egg((45, 38, 40), (9, 9, 12)), Egg((-44, 38, 10), (8, 8, 12))
JAW, DECOY = Egg((20, -10, 60), (40, 40, 12)), Egg((0, 30, 0), (9, 9, 9))


def fill(site):
    """Gives the true primary tumour of each patient who belongs in the cohort."""

    def upload(*files):
        site.upload(Patient("", "", 0), files)

    # A lung course, the neck's first plan in three versions, and a replan filed in its study.
    lung = planted(tiny_scan(StudyDate="20200106"))
    upload(*lung, rtstruct(lung, {"GTVp": Egg(lung[5].ImagePositionPatient, (9, 9, 9))}))
    first = planning_ct(0, AWKWARD, DAY)
    in_its_study = {"StudyInstanceUID": first.files[0].StudyInstanceUID}
    replan = planning_ct(2, AWKWARD, DAY, SeriesDate="20240401", **in_its_study)
    rois = {"gtv p Quillfeather": first.tumour, "GTVp+5mm": DECOY, "Mandible": JAW}
    rois |= {"GTVn1": NODES[0], "GTV_N2": NODES[1]}
    approved = {"ApprovalStatus": "APPROVED"}
    sets = [
        first.structure_set({"GTVp": DECOY}, StructureSetDate="20240304"),
        first.structure_set(rois, StructureSetDate="20240305", **approved),
        first.structure_set({"GTVp": DECOY, "Mandible": DECOY}, StructureSetDate="20240306"),
        replan.structure_set(rois | {"gtv p Quillfeather": replan.tumour}, **approved),
    ]
    upload(*planted([*first.files, *replan.files, *sets]))

    # Contours in a study of their own, with an empty ROI; and Hyoid's own, which are not truth.
    apart = planning_ct(1, "APART", DAY)
    rois = {"GTVp": apart.tumour, "GTVn": [], "MANDIBLE": JAW}
    upload(*apart.files, apart.structure_set(rois, StudyInstanceUID=generate_uid()))
    upload(apart.structure_set({"GTVn": DECOY}, Manufacturer="Hyoid", StructureSetLabel="Ours"))

    late = planning_ct(3, "SEG-2025", date(2025, 2, 3))
    upload(*late.slices, seg(late.slices, {"GTVp": late.tumour}))

    for patient_id, rois, more in (
        ("NO-MATCH", {"CTV": DECOY}, {}),
        ("OURS", {"GTVp": DECOY}, {"ManufacturerModelName": "Hyoid"}),
        ("OTHER-BIRTH", {"GTVp": DECOY}, {"PatientBirthDate": "19700101"}),
    ):
        ct = planning_ct(0, patient_id, DAY)
        upload(*ct.files, ct.structure_set(rois, **more))
    chest = planning_ct(0, "CHEST", DAY, bottom_mm=-125)
    upload(*chest.files, chest.structure_set({"GTVp": Egg((40, 30, -110), (9, 9, 9))}))
    child = planning_ct(0, "CHILD", DAY, PatientBirthDate="20150101")
    upload(*child.files, child.structure_set({"GTVp": child.tumour}))
    mr = changed(tiny_scan(2), PatientID="ON-MR", Modality="MR", StudyDate="20240304")
    upload(*mr, rtstruct(mr, {"GTVp": Egg(mr[0].ImagePositionPatient, (9, 9, 9))}))
    upload(*changed(tiny_scan(2), PatientID="DIAGNOSTIC"))
    return {AWKWARD: first.tumour, "APART": apart.tumour, "SEG-2025": late.tumour}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if not DICOMWEB.exists():
        needs.lacking("Orthanc's DICOMweb plugin")
    folder, node_port, move_port = tmp_path_factory.mktemp("site"), free_port(), free_port()
    modalities = {
        "hyoid": ["HYOID", "127.0.0.1", node_port],
        "cohort": ["HYOID_COHORT", "127.0.0.1", move_port],
    }
    with (
        hospital(folder, node_port, Plugins=[str(DICOMWEB)], DicomModalities=modalities) as site,
        mock.patch("node.analysis.exams.locate", locate_once),
    ):
        site.tumours, site.move_port = fill(site), move_port
        site.config = write_config(folder / "node", node_port, [("rt", site.dicom_port, False)])
        fix_the_key(site.config.parent)
        hyoid("init", site.config.parent)
        site.key = SiteKey.read(site.config.with_name("keys"))
        yield site


def build(site, *options, config=None):
    quick = ("--config", config or site.config, "--request-rate", 1000)
    printed = hyoid("cohort", "build", "segmentation", *quick, *options).stdout
    return [" ".join(line.split()) for line in printed.splitlines()]


def only(tmp_path, *patient_ids):
    (tmp_path / "ids.csv").write_text("\n".join(patient_ids))
    return "--patients", tmp_path / "ids.csv"


def volumes_ml(site, folder, locator):
    """By pseudonym, each structure's volume, and where the primary tumour is."""
    labels = [Label(name=n, role=r, numbers=()) for n, r in mask_names(folder, site.key).items()]
    cohort, found = MaskTable.read(folder, labels, locator, ContoursSection(), site.key), {}
    for row in cohort.rows:
        with cohort.open_unlocated(row) as patient:
            masks = patient.masks
            own = {n: e and e.values.sum((1, 2)) @ e.voxels_ml for n, e in masks.items()}
            centre = masks["primary"].positions(np.argwhere(masks["primary"].values)).mean(0)
            found[cohort.patient_id(row)] = own, centre
    return found


@pytest.fixture(scope="module")
def built(site):
    """It is interrupted at its second member, and then resumed."""
    out = site.config.with_name("built")
    options = (*ROIS, "--absent-if-missing", "node", "--out", out)
    sequels = iter([packed, mock.Mock(side_effect=KeyboardInterrupt)])
    with (
        mock.patch("node.cohort.planning_cts.packed", lambda masks: next(sequels)(masks)),
        pytest.raises(HyoidError, match="repeat the command"),
    ):
        build(site, *options)
    with pytest.raises(HyoidError, match="is not finished"):
        mask_names(out, site.key)
    with pytest.raises(HyoidError, match="begun with another --roi"):
        build(site, *options, "--roi", "cord=Cord")
    return out, build(site, *options)


def test_the_dry_run_lists_the_names_and_fetches_no_ct(site):
    before = len(audit_log(site.config))
    assert build(site, "--dry-run")[2:4] == ["Matched by no --roi", "6 GTVp"]
    lines = build(site, *ROIS, "--dry-run")
    assert lines[2:5] == ["primary = GTVp*", "6 GTVp", "1 gtv p #"]
    assert "0 GTVn (empty in 1)" in lines and lines[lines.index("1 CTV") - 1].endswith("no --roi")
    assert not secrets_in("".join(lines).encode())
    fetched = {uid for e in audit_log(site.config)[before:] for uid in e.get("series", [])}
    cts = site.pacs.post(
        "/tools/find", json={"Level": "Series", "Query": {"Modality": "CT"}, "Expand": True}
    )
    assert fetched and not fetched & {e["MainDicomTags"]["SeriesInstanceUID"] for e in cts.json()}
    with pytest.raises(HyoidError, match="Say which ROIs"):
        build(site, "--out", site.config.with_name("none"))


def test_everyone_is_accounted_for_with_no_ehr(site, built):
    folder, lines = built
    assert lines[2] == "9 patients with an RTSTRUCT or SEG"
    assert lines[-4:] == [
        "primary contoured: 3",
        "node contoured: 1, absent: 2",
        "jaw contoured: 2, not contoured: 1",
        "approved yes: 1, no or not stated: 2",
    ]
    named = hyoid("cohort", "who", folder, "--config", site.config).stdout
    told = {
        e["patient_id"]: e["label"] or e["left_out_because"]
        for e in csv.DictReader(io.StringIO(named))
    }
    assert told == {
        AWKWARD: "primary, node, jaw",
        "APART": "primary, jaw",
        "SEG-2025": "primary",
        "NO-MATCH": "no ROI with contours matches --roi",
        "OURS": "the PACS has no RTSTRUCT or SEG of the patient, other than Hyoid's own",
        "CHEST": "the tumour is not in the head or neck",
        "OTHER-BIRTH": "the contours and the CT disagree about the patient's birth date",
        "CHILD": "the patient is under 18",
        "ON-MR": "the PACS has no CT of the patient",
    }
    assert studies(site.config) == []


def test_it_holds_the_first_approved_plan_of_the_neck_and_no_identifier(site, built, locator):
    folder, _ = built
    found = volumes_ml(site, folder, locator)
    for patient_id, tumour in site.tumours.items():
        volumes, centre = found[pseudonym_of(patient_id, site.key)]
        assert volumes["primary"] == pytest.approx(tumour.volume_ml, rel=0.1)
        assert centre == pytest.approx(tumour.centre, abs=1)
    nodes = found[pseudonym_of(AWKWARD, site.key)][0]["node"]
    assert nodes == pytest.approx(sum(each.volume_ml for each in NODES), rel=0.15)
    assert found[pseudonym_of("SEG-2025", site.key)][0].keys() == {"primary", "node"}
    for path in folder.rglob("*.sealed"):
        plain = site.key.decrypt(path.read_bytes(), f"cohort {path.name}")
        assert not secrets_in(plain + path.name.encode(), "APART", "gtv p ", "20240304")
    assert not secrets_in(str(audit_log(site.config)).encode(), "APART")


@pytest.mark.parametrize("way", ["move", "web"])
def test_the_other_ways_of_fetching_find_contours_too(site, way, tmp_path):
    config = site.config.with_name("web.toml")
    web = f'\n[[destinations]]\nname = "web"\nurl = "{site.pacs.base_url}/dicom-web"\n'
    config.write_text(site.config.read_text() + web)
    options = ("--retrieve", way, "--move-port", site.move_port, "--from", "2025-01-01")
    lines = build(site, *ROIS, *options, "--out", tmp_path / "late", config=config)
    assert lines[2] == "9 patients with an RTSTRUCT or SEG" and "1 in the cohort" in lines
    assert "node contoured: 0, not contoured: 1" in lines


def test_a_list_or_a_search_chooses_the_patients(site, tmp_path):
    listed = only(tmp_path, "APART", "DIAGNOSTIC", AWKWARD)
    lines = build(site, *ROIS, *listed, "--approved-only", "--dry-run")
    assert "3 patients listed" in lines and "approved yes: 1, no or not stated: 0" in lines
    wide = build(site, *ROIS, "--roi", "primary=GTV*", *listed, "--dry-run")
    assert "-1 an ROI matches primary and node" in wide
    search = ("--search", "Condition?code=C10.9", "--dry-run")
    with pytest.raises(HyoidError, match=r"--search needs \[fhir\]"):
        build(site, *ROIS, *search)
    site.register("T2", at(DAY, 9), "APART")
    config = site.config.with_name("fhir.toml")
    config.write_text(site.config.read_text() + site.fhir_section)
    assert "1 patients found by the search" in build(site, *ROIS, *search, config=config)


def test_an_export_is_a_dataset_that_nnunet_accepts(site, built, tmp_path):
    out = tmp_path / "Dataset501_Neck"
    export = ("cohort", "export", built[0], "--config", site.config, "--out", out)
    with pytest.raises(HyoidError, match="give --unencrypted"):
        hyoid(*export)
    (tmp_path / "m.toml").write_text('sites = ["oropharynx"]')
    printed = hyoid(*export, "--unencrypted", "--manifest", tmp_path / "m.toml").stdout
    for told in ("Wrote 2 patients", "not contoured: jaw: row", "jaw, in 2 patients", "NOT encr"):
        assert told in printed
    assert "cohort exported" in {each["event"] for each in audit_log(site.config)}
    assert not any(each.stat().st_mode & 0o077 for each in (out, *out.rglob("*")))
    manifest = SegmenterManifest(**tomllib.loads((out / "hyoid-manifest.toml").read_text()))
    assert manifest.labels == {"primary": "primary", "node": "node", "jaw": "anatomy"}

    from nnunetv2.experiment_planning.verify_dataset_integrity import verify_dataset_integrity

    verify_dataset_integrity(str(out), 1)
    numbers, centres = json.loads((out / "dataset.json").read_text())["labels"], []
    for path in out.glob("labelsTr/*"):
        labels = nibabel.load(path)
        is_tumour = labels.get_fdata() == numbers["primary"]
        ct = nibabel.load(out / "imagesTr" / path.name.replace(".nii", "_0000.nii"))
        assert np.median(ct.get_fdata()[is_tumour]) == pytest.approx(120, abs=12)
        ras = nibabel.affines.apply_affine(labels.affine, np.argwhere(is_tumour).mean(0))
        centres.append(tuple(ras * (-1, -1, 1)))
    true = sorted(tuple(site.tumours[each].centre) for each in (AWKWARD, "APART"))
    assert np.allclose(sorted(centres), true, atol=1)
    with pytest.raises(HyoidError, match="is in use"):
        hyoid(*export, "--unencrypted")

    rows = [f"p,{next(out.glob('imagesTr/*'))},absent,"]
    (table := tmp_path / "masks.csv").write_text(
        "\n".join(["patient_id,path,mask_A,mask_B", *rows])
    )
    export = ("cohort", "export", table, *export[3:-1], tmp_path / "Dataset502_A", "--unencrypted")
    with pytest.raises(HyoidError, match="No patient can be exported"):
        hyoid(*export)
    assert not export[-2].exists()
    assert "Wrote 1 patient to" in hyoid(*export, "--structures", "a").stdout

    image = nibabel.load(next(out.glob("imagesTr/*")))  # its first axis points to the right
    for name, first in (("left", image.shape[0] - 9), ("right", 5)):
        mask = np.zeros(image.shape, np.uint8)
        mask[first : first + 4, 5:9, 5:9] = 1
        nibabel.save(nibabel.Nifti1Image(mask, image.affine), tmp_path / f"{name}.nii")
    table.write_text(
        f"patient_id,path,mask_eye_L,mask_eye_R\np,{image.get_filename()},left.nii,right.nii"
    )
    one_side = ("--structures", "eye_L")
    with pytest.raises(HyoidError, match="eye_L lies to the right of eye_R"):
        hyoid(*export[:-2], tmp_path / "Dataset503_Eyes", "--unencrypted", *one_side)
    table.write_text(f"patient_id,path,age,mask_eye\np,{image.get_filename()},9,left.nii")
    with pytest.raises(HyoidError, match="the patient is under 18"):
        hyoid(*export[:-2], tmp_path / "Dataset504_Child", "--unencrypted")


def test_nodes_with_one_under_another_name_are_not_contoured(site, tmp_path):
    """It adds a patient to the PACS, so it comes last."""
    ct = planning_ct(1, "TWO-NODES", DAY)
    rois = {"GTVp": ct.tumour, "GTVp_old": ct.tumour, "GTVn_L": NODES[0], "GTVn_R_II/III": NODES[1]}
    site.upload(Patient("", "", 0), [*ct.files, ct.structure_set(rois)])
    options = ("--absent-if-missing", "node", "--out", tmp_path / "out")
    lines = build(site, *ROIS, *only(tmp_path, "TWO-NODES"), *options)
    assert lines[-4:-2] == ["primary contoured: 1", "node contoured: 0, not contoured: 1"]
