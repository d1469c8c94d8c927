"""Turns a phantom into DICOM, as a CT scanner or an endoscope would."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, VLEndoscopicImageStorage

from models.grid import Array, Grid
from node.dicom.queries import PATIENT
from node.report.header import new_uid

PATIENT_ID = "PHANTOM-1"
BIRTH_DATE = "1960-01-01"


def scan(ct: Grid, feet_first: bool = False, patient_id: str = PATIENT_ID) -> list[Dataset]:
    """A CT study. With `feet_first`, the pixels are mirrored and the slice order is reversed."""
    images = _series(len(ct.values), CTImageStorage, "CT neck, phantom", patient_id)
    frame_uid, slices = new_uid(), range(len(ct.values))
    for image, k in zip(images, slices if feet_first else reversed(slices), strict=True):
        image.FrameOfReferenceUID = frame_uid
        image.Modality, image.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
        image.ContrastBolusAgent = "simulated"
        image.PatientPosition = "FFS" if feet_first else "HFS"

        first_column = ct.values.shape[2] - 1 if feet_first else 0
        corner = ct.position(np.array([k, 0, first_column]))
        image.ImagePositionPatient = [round(float(mm), 4) for mm in corner]
        image.ImageOrientationPatient = [-1 if feet_first else 1, 0, 0, 0, 1, 0]
        dx, dy, image.SliceThickness = map(float, ct.spacing)
        image.PixelSpacing = [dy, dx]
        image.RescaleSlope, image.RescaleIntercept = 1, -1024
        image.WindowCenter, image.WindowWidth = 50, 380
        pixels = ct.values[k, :, ::-1] if feet_first else ct.values[k]
        stored = (pixels + 1024).astype(np.uint16)
        image.set_pixel_data(stored, "MONOCHROME2", 16, generate_instance_uid=False)
    return images


def photograph(frames: Sequence[Array], patient_id: str = PATIENT_ID) -> list[Dataset]:
    """An endoscopy study, with one image for each frame."""
    images = _series(len(frames), VLEndoscopicImageStorage, "Endoscopy, phantom", patient_id)
    for image, rgb in zip(images, frames, strict=True):
        image.Modality, image.ImageType = "ES", ["ORIGINAL", "PRIMARY"]
        image.BodyPartExamined = "NASOPHARYNX"
        image.set_pixel_data(rgb, "RGB", 8, generate_instance_uid=False)
    return images


def listing(image: Dataset) -> Dataset:
    """What a PACS answers about the image's study."""
    answer = Dataset()
    for keyword in (*PATIENT, "StudyInstanceUID", "StudyDate", "StudyTime", "StudyDescription"):
        setattr(answer, keyword, image.get(keyword))
    answer.ModalitiesInStudy = image.Modality
    return answer


def earlier_listing(image: Dataset, modality: str, description: str, days_ago: int) -> Dataset:
    """What a PACS answers about another study of the image's patient."""
    study = listing(image)
    study.StudyInstanceUID, study.StudyDescription = new_uid(), description
    study.StudyDate = f"{datetime.now() - timedelta(days_ago):%Y%m%d}"
    study.ModalitiesInStudy = modality
    return study


def _series(count: int, sop_class: str, description: str, patient_id: str) -> list[Dataset]:
    """The headers of a new study that has one series."""
    study_uid, series_uid, now = new_uid(), new_uid(), datetime.now()
    images = [Dataset() for _ in range(count)]
    for number, image in enumerate(images, 1):
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.SOPInstanceUID = sop_class, new_uid()
        image.StudyInstanceUID, image.SeriesInstanceUID = study_uid, series_uid
        image.PatientName, image.PatientID = "PHANTOM^NECK", patient_id
        image.PatientBirthDate, image.PatientSex = BIRTH_DATE.replace("-", ""), "M"
        image.StudyDate, image.StudyTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
        image.AccessionNumber, image.StudyDescription = "DEMO1", description
        image.SeriesNumber, image.InstanceNumber = 2, number
    return images
