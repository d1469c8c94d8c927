"""The evaluation page draws no image that declares burned-in text."""

from driving import hyoid
from samples import changed, save_dicom

from node.demo.nose import make_frame
from node.demo.scanner import photograph


def test_a_patient_whose_images_declare_text_is_scored_and_not_drawn(nose_bundle, tmp_path):
    rows = ["patient_id,path,label"]
    for number, declared in enumerate(("NO", "YES", "NO")):
        images = photograph([make_frame(800 + number, "nasopharyngeal carcinoma")])
        save_dicom(changed(images, BurnedInAnnotation=declared), tmp_path / str(number))
        rows.append(f"new{number},{number},NPC")
    (table := tmp_path / "cohort.csv").write_text("\n".join(rows))
    hyoid("evaluate", nose_bundle, "--cohort", table, "--out", tmp_path / "report")
    page = (tmp_path / "report/evaluation.html").read_text()
    assert [f"The heatmap of row {row}" in page for row in (2, 3, 4)] == [True, False, True]
    assert "may identify the patient. Their rows: 3." in page
