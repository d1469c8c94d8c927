"""Pages as Secondary Capture images."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import highdicom as hd
import numpy as np
from pydicom import Dataset

from node.assessment import Assessment
from node.dicom.reading import MANUFACTURER, text
from node.report import wording
from node.report.drawing import Page
from node.report.header import FIRST_SERIES_NUMBER, file_with_study, new_uid, reference_to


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
    assert assessment.located is not None and assessment.located.header is not None
    capture.BodyPartExamined = "NECK"
    capture.BurnedInAnnotation = "NO"  # the attribute means identifying text, and there is none
    capture.ImageComments = wording.STAMPS[assessment.state]
    capture.SourceImageSequence = [reference_to(source) for source in page.sources]
    if page.is_axial:
        capture.DerivationDescription = f"Grad-CAM over CT. {wording.ATTENTION}."
    else:
        capture.PatientOrientation = ""
    series = Dataset()
    series.SeriesInstanceUID = text(assessment.located.header, "SeriesInstanceUID")
    instances = {each.sop_instance_uid: replace(each, frame=None) for each in page.sources}
    series.ReferencedInstanceSequence = [reference_to(each) for each in instances.values()]
    capture.ReferencedSeriesSequence = [series]
