"""Pages as Secondary Capture images."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import highdicom as hd
import numpy as np
from pydicom import Dataset

from handlers.contract.images import Orientation
from node.assessment import Assessment
from node.dicom.reading import MANUFACTURER
from node.report import wording
from node.report.drawing import Page
from node.report.header import FIRST_SERIES_NUMBER, file_with_study, new_uid, reference_to

ROWS_AND_COLUMNS: dict[Orientation | None, list[str]] = {
    Orientation.AXIAL: ["L", "P"],
    Orientation.CORONAL: ["L", "F"],
    Orientation.SAGITTAL: ["P", "F"],
}


def secondary_captures(assessment: Assessment, pages: list[Page]) -> Iterator[Dataset]:
    series = groupby(pages, key=lambda page: page.series)
    for series_number, (_, members) in enumerate(series, FIRST_SERIES_NUMBER):
        series_uid = new_uid()
        for instance_number, page in enumerate(members, 1):
            capture = hd.sc.SCImage(
                pixel_array=np.asarray(page.image),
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
            file_with_study(capture, assessment, page.series)
            _describe(capture, assessment, page)
            yield capture


def _describe(capture: Dataset, assessment: Assessment, page: Page) -> None:
    capture.BodyPartExamined = "NECK" if assessment.examined.scan else "NOSE"
    if page.has_burned_in_text is False:  # the attribute means identifying text
        capture.BurnedInAnnotation = "NO"
    capture.ImageComments = wording.STAMPS[assessment.state]
    capture.SourceImageSequence = [reference_to(source) for source in page.sources]
    capture.PatientOrientation = ROWS_AND_COLUMNS.get(page.orientation, "")
    if page.derivation:
        capture.DerivationDescription = page.derivation
    capture.ReferencedSeriesSequence = []
    instances = dict.fromkeys(replace(each, frame=None) for each in page.sources)
    for series_uid in dict.fromkeys(each.series_uid for each in instances):
        series = Dataset()
        series.SeriesInstanceUID = series_uid
        series.ReferencedInstanceSequence = [
            reference_to(each) for each in instances if each.series_uid == series_uid
        ]
        capture.ReferencedSeriesSequence.append(series)
