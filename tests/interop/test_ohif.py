"""A real neck goes from Orthanc through an imported nnU-Net model and back, and OHIF shows it.

With HYOID_SCREENSHOTS naming a folder, the viewer's pages are saved there.
"""

import base64
import io
import os
from pathlib import Path

import numpy as np
import pytest
from driving import hyoid, wait_for
from nnunet_model import trained_nnunet
from ohif import DICOMWEB, double_click, ohif, open_study
from orthanc import orthanc
from PIL import Image
from samples import assert_conforms, report_items
from scipy import ndimage
from scipy.spatial.distance import pdist

from node.imaging.parsing import parse

MANIFEST = """
title = "Test outlines"
sites = ["oropharynx"]
region = "neck"

[labels]  # this patient has no tumour, so the parotids stand in for one
parotid_left = "primary"
parotid_right = "primary"
mandible = "anatomy"
"""
VIEWPORT = "cornerstone.getEnabledElements()[0]?.viewport"
CANVAS = f"""() => {{
    const viewport = {VIEWPORT};
    viewport.setProperties({{voiRange: {{lower: -1000, upper: 1000}}}});
    viewport.render();
    return new Promise((done) => viewport.element.addEventListener(
        "CORNERSTONE_IMAGE_RENDERED", () => done(viewport.canvas.toDataURL()), {{once: true}}
    ));
}}"""
LINES = """() => [...document.querySelectorAll('svg.svg-layer line[stroke-dasharray="4,4"]')]
    .filter((line) => line.getAttribute("stroke") == "rgb(0, 255, 0)")
    .map((line) => [1, 2].map((end) => [..."xy"].map((axis) => +line.getAttribute(axis + end))))"""


@pytest.fixture
def bundle(tmp_path, tmp_path_factory):
    (manifest := tmp_path / "manifest.toml").write_text(MANIFEST)
    source, out = trained_nnunet(tmp_path_factory), tmp_path / "parotids"
    hyoid("models", "import", source, "--manifest", manifest, "--out", out)
    return out


def round_trip(node, pacs, folder):
    """The results that Orthanc holds in the end, by series number."""
    for path in folder.rglob("*.dcm"):
        pacs.post("/instances", content=path.read_bytes()).raise_for_status()
    modality = pacs.get("/modalities/hyoid/configuration").json() | {"AET": "HYOID_OROPHARYNX"}
    pacs.put("/modalities/indicated", json=modality).raise_for_status()
    studies = pacs.get("/studies").json()
    pacs.post("/modalities/indicated/store", json=studies).raise_for_status()
    wait_for(node.worker.work_once)
    node.deliver()
    assert node.status()["state"] == "delivered" and pacs.get("/studies").json() == studies
    query = {"Level": "Instance", "Query": {"SeriesDescription": "AI*"}}
    results = {}
    for instance in pacs.post("/tools/find", json=query).json():
        path = node.config_path.with_name("result.dcm")
        path.write_bytes(pacs.get(f"/instances/{instance}/file").content)
        assert_conforms(path)
        result = parse(path.read_bytes(), stop_before_pixels=True)
        results[result.SeriesNumber] = result
    return results


def first_number(report, heading):
    items = (e for e in report_items(report) if e.ConceptNameCodeSequence[0].CodeMeaning == heading)
    return float(next(items).MeasuredValueSequence[0].NumericValue)


def on_the_canvas(page):
    """What the viewer has drawn of the CT and the SEG, in a window from -1000 to 1000 HU."""
    png = base64.b64decode(page.evaluate(CANVAS).partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"), int)


def look(page, name):
    if folder := os.environ.get("HYOID_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"ohif-{name}.png"))


def test_ohif_shows_an_imported_models_outlines_and_calipers(lone_node, bundle, real_ct, tmp_path):
    node = lone_node("rtstruct = true")
    node.run("models", "install", bundle)
    ports = node.ports["research"], node.config.node.port
    pacs = node.enter_context(orthanc(tmp_path, *ports, LuaScripts=[], **DICOMWEB))
    results = round_trip(node, pacs, real_ct("neck-picker"))
    assert sorted(results) == [9001, 9002, 9100, 9111, 9151, 9201, 9301]
    report = results[9100]
    lengths = [first_number(report, heading) for heading in ("Long axis", "Short axis")]
    assert lengths[0] > 15

    with ohif(pacs) as page:
        open_study(page, report.StudyInstanceUID, report.SeriesInstanceUID)
        page.get_by_text("does not detect or exclude cancer").wait_for(state="attached")
        assert f"Long axis: {lengths[0]:g} mm" in page.inner_text("[data-cy=viewport-pane]")

        double_click(page, 9111)
        caption = page.locator("svg.svg-layer text", has_text=f"Long axis: {lengths[0]:.2f} mm")
        assert f"Short axis: {lengths[1]:.2f} mm" in caption.text_content()
        calipers = np.array(page.evaluate(LINES))
        corners = page.evaluate(f"[[0, 0], [100, 0]].map((at) => {VIEWPORT}.canvasToWorld(at))")
        mm = np.linalg.norm(np.subtract(*corners)) / 100
        drawn = np.linalg.norm(calipers[:, 1] - calipers[:, 0], axis=1) * mm
        assert drawn == pytest.approx(lengths, abs=0.1)
        key_image = page.evaluate(f"{VIEWPORT}.getCurrentImageIdIndex()")
        hu = on_the_canvas(page)[..., 0] / 255 * 2000 - 1000
        look(page, "calipers")

        double_click(page, 9201)
        page.wait_for_selector("[data-cy=yes-hydrate-btn]")

        def yellow_and_blue():
            # The viewer moves to a slice of its own choice when the SEG has loaded.
            page.evaluate(f"{VIEWPORT}.setImageIdIndex({key_image})")
            red, _, blue = np.moveaxis(on_the_canvas(page), -1, 0)
            return (red - blue > 30).any() and (red - blue > 30, blue - red > 30)

        yellow, blue = wait_for(yellow_and_blue)
        look(page, "segmentation")

    # The mandible lies on bone, and would not if it were 12 mm to one side.
    on_bone, beside = (np.mean(hu[np.roll(blue, round(by / mm), 1)] > 150) for by in (0, 12))
    assert on_bone > 0.7 and beside < on_bone - 0.3
    # The calipers span the lesion that the SEG shows, which lies in soft tissue.
    ends = np.rint(calipers.reshape(4, 2)[:, ::-1]).astype(int)
    assert ndimage.distance_transform_edt(~yellow)[tuple(ends.T)].max() * mm < 1.5
    parts, _ = ndimage.label(yellow)
    nearest = min(np.argwhere(yellow), key=lambda at: np.abs(at - ends[0]).sum())
    lesion = parts == parts[tuple(nearest)]
    rim = np.argwhere(lesion & ~ndimage.binary_erosion(lesion))
    assert pdist(rim).max() * mm == pytest.approx(lengths[0], abs=2.5)
    assert abs(np.median(hu[lesion])) < 100
