"""Results with nothing in them, to show that a PACS takes each kind and a viewer shows it."""

from datetime import datetime
from importlib.metadata import version

import numpy as np
from pydicom import Dataset

from handlers.geometry.images import Modality
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from node.imaging.reading import MANUFACTURER
from node.report.capture import BANNER_HEIGHT, Paragraph, notice
from node.report.codes import PROCEDURES, private, scheme_declaration
from node.report.drawing import ACCENT, QUIET, VIEWER_OVERLAY
from node.report.header import FIRST_SERIES_NUMBER, file_under, new_uid
from node.report.segmentation import automatic_segment, binary_segmentation
from node.report.sr_document import frame, group, percentage, text
from node.report.structure_set import RegionOfInterest, structure_set
from node.report.structured_report import REPORT_SERIES_NUMBER
from node.report.wording import moment

PATIENT_ID = "HYOID-TEST"
PATIENT_NAME = "HYOID^TEST"
STAMP = "TEST: not a patient, and not a result"
PURPOSE = "Hyoid sent this to check that the PACS stores its results and the viewer shows them."
DISPOSAL = "This study can be deleted."


def sample_results(with_segmentation: bool, with_structure_set: bool = False) -> list[Dataset]:
    """A report, a picture and the optional kinds, in a new study of the test patient."""
    now = datetime.now()
    study = sample_study(now)
    paragraphs = [
        Paragraph(STAMP, 42, bold=True),
        *map(Paragraph, (PURPOSE, DISPOSAL)),
        Paragraph(f"Sent {moment(now)}", 30, QUIET),
    ]
    page = notice("HYOID TEST", ACCENT, paragraphs, FIRST_SERIES_NUMBER)
    file_under(page, study, "AI TEST picture", now)
    report = _report(page, now)
    file_under(report, study, "AI TEST report", now)
    results = [report, page]
    if with_segmentation:
        results.append(_segmentation(page))
        file_under(results[-1], study, "AI TEST segmentation", now)
    if with_structure_set:
        results.append(_structure_set(study, now))
        file_under(results[-1], study, "AI TEST structure set", now)
    return results


def sample_study(now: datetime) -> Dataset:
    study = Dataset()
    study.PatientID, study.PatientName = PATIENT_ID, PATIENT_NAME
    study.StudyInstanceUID, study.StudyDescription = new_uid(), STAMP
    study.StudyDate, study.StudyTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
    # A PACS may refuse a study with no accession number, or merge studies that share one.
    study.AccessionNumber = study.StudyID = f"TEST{now:%y%m%d%H%M%S}"
    return study


def _report(page: Dataset, now: datetime) -> Dataset:
    samples = group("Test", None, None)
    samples[0].ContentSequence.extend(
        [
            text(private("Status"), STAMP),
            text(private("Test characters"), "≥ (at least), é (e acute)"),
            percentage(private("Test number"), 1.0),
        ]
    )
    lines = {"Status": STAMP, "Remark": f"{PURPOSE} {DISPOSAL}", "Sent": moment(now)}
    return frame(PROCEDURES[Modality.CT], [samples], lines, [page], REPORT_SERIES_NUMBER)


def _segmentation(page: Dataset) -> Dataset:
    """It covers the picture's banner, so it refers to nothing that the PACS lacks."""
    mask = np.zeros((1, page.Rows, page.Columns), np.uint8)
    mask[:, VIEWER_OVERLAY : VIEWER_OVERLAY + BANNER_HEIGHT] = 1
    shape, algorithm = private("Test shape"), (MANUFACTURER, version("hyoid"))
    segment = automatic_segment(1, STAMP, (shape, shape), algorithm, ACCENT)
    made = binary_segmentation([page], mask, [segment])
    made.CodingSchemeIdentificationSequence = [scheme_declaration()]
    made.PatientOrientation = ""
    made.ContentLabel, made.ContentDescription = "TEST", STAMP
    return made


def _structure_set(study: Dataset, now: datetime) -> Dataset:
    """A square in a frame of reference of its own, since the test study has no CT."""
    square, (x, y, _) = np.ones((1, 10, 10), bool), np.eye(3)
    volume = Volume(np.zeros((1, 3)), y, x, (10, 10), 1.0, lambda k: square[k])
    mask, shape = Mask(volume, (0, 0, 0), square), private("Test shape")
    region = RegionOfInterest("TEST", STAMP, mask, ACCENT, shape, is_organ=False)
    made = structure_set([region], study.StudyInstanceUID, new_uid(), STAMP, now)
    made.StructureSetLabel = "TEST"
    return made
