"""Pages as Secondary Capture images."""

from collections.abc import Iterator
from itertools import groupby

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset

from handlers.geometry.images import Orientation
from node.analysis.result import StudyResult
from node.imaging.reading import MANUFACTURER
from node.report import wording
from node.report.drawing import Page
from node.report.header import (
    FIRST_SERIES_NUMBER,
    file_with_study,
    new_uid,
    reference_to,
    series_references,
)

ROWS_AND_COLUMNS: dict[Orientation | None, list[str]] = {
    Orientation.AXIAL: ["L", "P"],
    Orientation.CORONAL: ["L", "F"],
    Orientation.SAGITTAL: ["P", "F"],
}


def secondary_captures(assessment: StudyResult, pages: list[Page]) -> Iterator[Dataset]:
    series = groupby(pages, key=lambda page: page.series)
    for series_number, (_, members) in enumerate(series, FIRST_SERIES_NUMBER):
        series_uid = new_uid()
        for instance_number, page in enumerate(members, 1):
            capture = secondary_capture(page.image, series_uid, series_number, instance_number)
            file_with_study(capture, assessment, page.series)
            _describe(capture, assessment, page)
            yield capture


def secondary_capture(
    image: Image.Image, series_uid: str, series_number: int, instance_number: int = 1
) -> Dataset:
    """A picture that is not yet filed under a patient."""
    return hd.sc.SCImage(
        pixel_array=np.asarray(image),
        photometric_interpretation="RGB",
        bits_allocated=8,
        coordinate_system="PATIENT",
        study_instance_uid=new_uid(),
        series_instance_uid=series_uid,
        series_number=series_number,
        sop_instance_uid=new_uid(),
        instance_number=instance_number,
        manufacturer=MANUFACTURER,
        patient_orientation=("L", "P"),
    )


def _describe(capture: Dataset, assessment: StudyResult, page: Page) -> None:
    capture.BodyPartExamined = "NECK" if assessment.examined.scan else "NOSE"
    if page.has_burned_in_text is False:  # the attribute means identifying text
        capture.BurnedInAnnotation = "NO"
    capture.ImageComments = wording.STAMPS[assessment.state]
    capture.SourceImageSequence = [reference_to(source) for source in page.sources]
    capture.PatientOrientation = ROWS_AND_COLUMNS.get(page.orientation, "")
    if page.derivation:
        capture.DerivationDescription = page.derivation
    capture.ReferencedSeriesSequence = series_references(page.sources)
