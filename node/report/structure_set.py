"""Masks as an RT Structure Set that nobody has approved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

import highdicom as hd
import numpy as np
from PIL import ImageColor
from pydicom import Dataset
from pydicom.charset import default_encoding
from pydicom.dataelem import RawDataElement
from pydicom.sr.coding import Code
from pydicom.tag import Tag
from pydicom.uid import ExplicitVRLittleEndian, RTStructureSetStorage

from handlers.geometry.masks import Mask
from handlers.geometry.tracing import polygons_of
from models.grid import Array
from node.imaging.reading import MANUFACTURER
from node.report.codes import scheme_declaration
from node.report.header import FIRST_SERIES_NUMBER, dataset_of, new_uid, reference_to

STRUCTURE_SET_SERIES_NUMBER = FIRST_SERIES_NUMBER + 299
MOST_POINTS = 2000
"""Explicit VR has room for 65,534 bytes of one contour's coordinates."""
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
"""Detached Study Management, the retired class by which structure sets still name a study."""
CONTOUR_DATA = Tag("ContourData")


@dataclass(frozen=True)
class RegionOfInterest:
    """One ROI of a structure set."""

    name: str
    description: str
    mask: Mask
    colour: str
    code: Code
    is_organ: bool


def structure_set(
    regions: Sequence[RegionOfInterest],
    study_uid: str,
    frame_uid: str,
    warning: str,
    made_at: datetime,
) -> Dataset:
    """Not yet filed under a patient. The regions all lie on one series."""
    made = dataset_of(
        SOPClassUID=RTStructureSetStorage,
        SOPInstanceUID=new_uid(),
        SeriesInstanceUID=new_uid(),
        SeriesNumber=STRUCTURE_SET_SERIES_NUMBER,
        InstanceNumber=1,
        Modality="RTSTRUCT",
        Manufacturer=MANUFACTURER,
        OperatorsName="",
        FrameOfReferenceUID=frame_uid,
        PositionReferenceIndicator="",
        CodingSchemeIdentificationSequence=[scheme_declaration()],
        StructureSetLabel="AI UNAPPROVED",
        StructureSetName=warning,
        StructureSetDate=f"{made_at:%Y%m%d}",
        StructureSetTime=f"{made_at:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[_frame(regions[0].mask, study_uid, frame_uid)],
    )
    numbered = list(enumerate(regions, 1))
    made.StructureSetROISequence = [_named(n, each, frame_uid) for n, each in numbered]
    made.ROIContourSequence = [_drawn(n, each) for n, each in numbered]
    made.RTROIObservationsSequence = [_observed(n, each) for n, each in numbered]
    made.ensure_file_meta()
    made.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return made


def _frame(mask: Mask, study_uid: str, frame_uid: str) -> Dataset:
    made = dataset_of(FrameOfReferenceUID=frame_uid)
    if sources := mask.volume.sources:
        series = dataset_of(
            SeriesInstanceUID=sources[0].series_uid,
            ContourImageSequence=list(map(reference_to, sources)),
        )
        made.RTReferencedStudySequence = [
            dataset_of(
                ReferencedSOPClassUID=STUDY_CLASS,
                ReferencedSOPInstanceUID=study_uid,
                RTReferencedSeriesSequence=[series],
            )
        ]
    return made


def _named(number: int, region: RegionOfInterest, frame_uid: str) -> Dataset:
    return dataset_of(
        ROINumber=number,
        ReferencedFrameOfReferenceUID=frame_uid,
        ROIName=region.name,
        ROIDescription=region.description,
        ROIGenerationAlgorithm="AUTOMATIC",
    )


def _observed(number: int, region: RegionOfInterest) -> Dataset:
    return dataset_of(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIIdentificationCodeSequence=[hd.sr.CodedConcept.from_code(region.code)],
        RTROIInterpretedType="ORGAN" if region.is_organ else "",  # only a clinician defines a GTV
        ROIInterpreter="",
    )


def _drawn(number: int, region: RegionOfInterest) -> Dataset:
    return dataset_of(
        ReferencedROINumber=number,
        ROIDisplayColor=list(ImageColor.getrgb(region.colour)[:3]),
        ContourSequence=list(_contours(region.mask)),
    )


def _contours(mask: Mask) -> Iterator[Dataset]:
    volume = mask.volume
    steps = np.array([volume.row_step, volume.column_step])
    for k, plane in zip(mask.slices, mask.values, strict=True):
        for polygon in polygons_of(plane, MOST_POINTS):
            contour = _contour(volume.origins[k] + (polygon + mask.start[1:]) @ steps)
            if volume.sources:
                contour.ContourImageSequence = [reference_to(volume.sources[k])]
            yield contour


def _contour(points: Array) -> Dataset:
    made = dataset_of(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
    # Given as bytes, because pydicom would make an object of each of a million numbers.
    digits = "\\".join(map("{:.3f}".format, points.ravel().tolist())).encode()
    digits += b" " * (len(digits) % 2)
    made[CONTOUR_DATA] = RawDataElement(CONTOUR_DATA, "DS", len(digits), digits, 0, False, True)
    made.set_original_encoding(False, True, default_encoding)
    return made
