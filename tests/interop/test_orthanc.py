"""Debian's Orthanc routes real images to `hyoid serve`, with the files in config/."""

import os
import subprocess

import needs
import numpy as np
import pytest
from driving import hyoid, serving, studies, wait_for, write_config
from orthanc import orthanc
from pacs import rejection_note
from samples import assert_conforms, report_text, save_dicom

from node.demo.nose import make_frame
from node.demo.peers import free_port
from node.demo.scanner import photograph
from node.imaging.nifti import read_nifti
from node.imaging.parsing import encode, parse
from node.report.sagittal import COLOURS


class Hospital:
    def __init__(self, pacs, config, dicom_port):
        self.pacs, self.config, self.dicom_port = pacs, config, dicom_port

    def scan(self, folder):
        """Returns the study's UID once the scanner has sent it to the PACS."""
        command = [
            needs.program("storescu"),
            "+sd",
            "+r",
            "127.0.0.1",
            str(self.dicom_port),
            folder,
        ]
        subprocess.run(command, check=True, env=os.environ | {"TCP_NODELAY": "1"})
        return parse(next(folder.rglob("*.dcm")).read_bytes()).StudyInstanceUID

    def route_to(self, ae_title):
        """The node's own title stays registered, or its queries would be refused."""
        modality = self.pacs.get("/modalities/hyoid/configuration").json()
        self.pacs.put("/modalities/queries", json=modality).raise_for_status()
        self.pacs.put("/modalities/hyoid", json=modality | {"AET": ae_title}).raise_for_status()

    def routings(self):
        return sum(job["State"] == "Success" for job in self.pacs.get("/jobs?expand").json())

    def settled(self, study_uid, routings):
        """The node's status for the study, once the PACS has routed so many times in all."""
        wait_for(lambda: self.routings() >= routings)
        ends = ("delivered", "skipped", "held", "failed")
        return wait_for(
            lambda: [
                s
                for s in studies(self.config)
                if s["study_uid"] == study_uid and s["state"] in ends
            ]
        )[0]

    def results(self, study_uid):
        query = {"StudyInstanceUID": study_uid, "SeriesDescription": "AI*"}
        found = self.pacs.post("/tools/find", json={"Level": "Instance", "Query": query}).json()
        results = []
        for instance in found:
            path = self.config.with_name(f"{instance}.dcm")
            path.write_bytes(self.pacs.get(f"/instances/{instance}/file").content)
            assert_conforms(path)
            results.append(parse(path.read_bytes()))
        return sorted(results, key=lambda each: (each.SeriesNumber, each.InstanceNumber))


@pytest.fixture
def hospital(tmp_path):
    node_port, dicom_port = free_port(), free_port()
    config = write_config(tmp_path, node_port, [("orthanc", dicom_port, True)], quiet_seconds=1)
    with orthanc(tmp_path, dicom_port, node_port) as pacs:
        hyoid("init", tmp_path)
        assert hyoid("check", "--config", config).exit_code == 0
        with serving(config):
            assert pacs.post("/modalities/hyoid/echo").is_success
            yield Hospital(pacs, config, dicom_port)


@pytest.fixture
def side_model(tmp_path):
    """Which side the high-dose target is on: a real label, on real volumes."""
    rows = {"left": [], "right": []}
    for patient in sorted(needs.data("openkbp/train").iterdir()):
        paths = [patient / f"{name}.nii.gz" for name in ("ptv70", "mandible", "larynx")]
        if all(path.exists() for path in paths) and min(map(len, rows.values())) < 6:
            target, jaw = (read_nifti(path).resample(np.full(3, 5.0), 0) for path in paths[:2])
            offset = np.subtract(
                *(g.position(np.argwhere(g.values > 0.5).mean(0))[0] for g in (target, jaw))
            )
            if abs(offset) > 8:
                side = "left" if offset > 0 else "right"
                rows[side].append(f"{patient.name},{patient}/ct.nii.gz,{side}")
    table = tmp_path / "sides.csv"
    table.write_text("\n".join(["patient_id,path,label", *rows["left"][:6], *rows["right"][:6]]))
    out = tmp_path / "side"
    hyoid(
        "train",
        "staging",
        "--cohort",
        table,
        "--out",
        out,
        "--target",
        "side of disease",
        "--epochs",
        3,
    )
    return out


def shows(summary, structure):
    colour = list(bytes.fromhex(COLOURS[structure][1:]))
    view = summary.pixel_array[166:640, -456:]
    return (view == colour).all(-1).sum() > 300


def test_a_real_neck_gets_its_results_once_and_then_heatmaps(hospital, real_ct, side_model):
    uid = hospital.scan(real_ct("neck-picker"))
    status = hospital.settled(uid, routings=2)  # the second is set off by our results
    assert (status["state"], status["instances"]) == ("delivered", 90)
    summary, report = hospital.results(uid)
    assert shows(summary, "larynx") and shows(summary, "mandible")
    assert "not assessed: no model" in report_text(report)
    assert report_text(report).count("located") == 2
    (study,) = hospital.pacs.get("/studies").json()
    assert len(hospital.pacs.get("/patients").json()) == 1

    hyoid("models", "install", side_model, "--config", hospital.config)
    hospital.route_to("HYOID_OROPHARYNX")
    hospital.pacs.post("/modalities/hyoid/store", json=[study]).raise_for_status()
    assert hospital.settled(uid, routings=4)["state"] == "delivered"
    results = hospital.results(uid)
    (second,) = (each for each in results if "PredecessorDocumentsSequence" in each)
    assert [each.Modality for each in results].count("SR") == 2
    assert "Predicted side of disease" in report_text(second)
    assert "Image only: no EHR is set up" in report_text(second)
    heatmaps = [each for each in results if "heatmap" in each.SeriesDescription]
    slices = {
        parse(path.read_bytes()).SOPInstanceUID for path in real_ct("neck-picker").rglob("*.dcm")
    }
    assert heatmaps
    for heatmap in heatmaps:
        assert heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID in slices
    assert hospital.pacs.get("/studies").json() == [study]


def test_scans_without_a_whole_neck_get_no_finding(hospital, real_ct, staging_bundle):
    hyoid("models", "install", staging_bundle, "--config", hospital.config)
    hospital.route_to("HYOID_OROPHARYNX")
    for routings, name in enumerate(("chest", "brain-tilted"), 1):
        uid = hospital.scan(real_ct(name))
        status = hospital.settled(uid, routings)
        assert status["state"] == "skipped"
        assert status["reason"] == "no anatomy: larynx not found; mandible not found"
        assert hospital.results(uid) == []

    uid = hospital.scan(real_ct("head-1mm"))
    assert "larynx" in hospital.settled(uid, routings=3)["reason"]
    summary, report = hospital.results(uid)
    assert shows(summary, "mandible") and not shows(summary, "larynx")
    assert "not assessed" in report_text(report)


def test_an_endoscopy_gets_its_results_in_its_study(hospital, nose_bundle, tmp_path):
    hyoid("models", "install", nose_bundle, "--config", hospital.config)
    noise = np.random.default_rng(0).integers((128, 0, 0), (256, 128, 128), (128, 128, 3), np.uint8)
    images = photograph([noise, make_frame(900, "allergic rhinitis")])
    uid = hospital.scan(save_dicom(images, tmp_path / "endoscope"))
    assert hospital.settled(uid, routings=2)["state"] == "delivered"
    summary, heatmap, report = hospital.results(uid)
    assert "Read from 1 image; 1 more left out" in report_text(report)
    assert heatmap.SourceImageSequence[0].ReferencedSOPInstanceUID == images[1].SOPInstanceUID
    assert (summary.PatientID, len(hospital.pacs.get("/studies").json())) == ("PHANTOM-1", 1)

    hospital.pacs.post("/instances", content=encode(rejection_note(images))).raise_for_status()
    wait_for(lambda: "were withdrawn from orthanc" in studies(hospital.config)[0]["reason"])
    assert hospital.results(uid)[0].SeriesDescription.startswith("AI WITHDRAWN")
