"""The outlining tutorial's commands, in order, with Orthanc as the PACS and no EHR."""

import json
import re
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from contour_files import Egg, named_masks
from driving import fix_the_key, serving, studies, write_config
from hospital import Patient, days_in, hospital
from radiotherapy import planning_ct
from samples import as_files, report_text
from stepped_node import locate_once
from tutorials import CONFIG, Reader, results_in, routed

from node.demo.peers import free_port
from node.imaging.series_choice import rank_series

STEPS = 150
SPELLINGS = ("GTVp", "GTV_P", "gtvp1")


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr("node.analysis.exams.locate", locate_once)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / "node").mkdir()
    monkeypatch.chdir(tmp_path / "node")
    node_port = free_port()
    titles = {"hyoid": "HYOID_OROPHARYNX", "queries": "HYOID"}  # the first states the cancer
    modalities = {name: [title, "127.0.0.1", node_port] for name, title in titles.items()}
    with hospital(tmp_path, node_port, DicomModalities=modalities) as site:
        site.node_port = node_port
        for seed, day in enumerate(days_in(2024, 8) + days_in(2025, 10)):
            ct = planning_ct(seed, f"RT-{seed}", day)
            margin = Egg(ct.tumour.centre, np.add(ct.tumour.radii, 5))
            rois = {SPELLINGS[seed % 3]: ct.tumour, "GTVp+5mm": margin, "PTV70": margin}
            site.upload(Patient("", "", seed), [*ct.files, ct.structure_set(rois)])
        yield site


def test_from_the_structure_sets_to_a_measured_outline_in_the_pacs(site):
    reader = Reader("outlining-tutorial.md")
    fix_the_key(Path())
    reader.runs("init")
    write_config(Path(), site.node_port, [("archive", site.dicom_port, False)])
    reader.runs("check")

    quickly = ("--request-rate", 1000, "--rate", 1000)
    assert "8  PTV70" in reader.runs("cohort build", *quickly)
    taken = reader.runs("cohort build", *quickly).split("\n\n")[1]
    assert taken.split() == ["primary", "=", "GTVp*", "3", "GTV_P", "3", "GTVp", "2", "gtvp1"]
    assert " 8  in the cohort" in reader.runs("cohort build", *quickly)
    assert "10  in the cohort" in reader.runs("cohort build", *quickly)
    assert studies(CONFIG) == []

    Path("tumour.toml").write_text(re.findall(r"```toml\n(.*?)```", reader.text, re.DOTALL)[0])
    reader.runs("train", "--steps", STEPS)
    reader.runs("evaluate")
    figures = json.loads(Path("tumour-on-late/evaluation.json").read_text())
    primary = figures["structures"]["primary"]
    assert primary["n"] == 10 and primary["median_dice"] > 0.6
    assert Path("tumour-on-late/evaluation.html").exists()

    with ExitStack() as stack:
        reader.takes("serve")
        stack.enter_context(serving(CONFIG))
        reader.runs("models install")
        assert "enough to approve" in reader.runs("models show")
        assert "override" not in reader.runs("models approve").lower()
        assert reader.commands == []
        ct, patient = planning_ct(100, "NEW", date.today()), Patient("NEW", "T2", 100)
        site.upload(patient, ct.slices)
        routed(site, patient)

    reports, (outline,) = results_in(site, "SR"), results_in(site, "SEG")
    assert len(reports) == 2, "the report, and the measurements for a viewer"
    for report in reports:
        assert (report.PatientID, report.StudyInstanceUID) == ("NEW", patient.study_uid)
        told = report_text(report)
        assert "does not detect" in told and "Research use" not in told
        assert re.search(r"Tested at this hospital: median Dice for primary [^)]*n=10", told)
        (long_axis_mm,) = re.findall(r"Primary tumour, left, ([\d.]+) ", told)
        assert float(long_axis_mm) == pytest.approx(2 * ct.tumour.radii[0], abs=8)
    (series,), _ = rank_series(as_files(ct.slices))
    ((_, mask),) = named_masks(*as_files([outline]), series.volume, outline.FrameOfReferenceUID)
    centre = mask.positions(np.argwhere(mask.values)).mean(0)
    assert centre == pytest.approx(ct.tumour.centre, abs=5)
