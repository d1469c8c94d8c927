"""A phantom as a scanner would store it."""

from datetime import datetime

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian

from models.grid import Grid
from node.report.header import new_uid

PATIENT_ID = "PHANTOM-1"
BIRTH_DATE = "1960-01-01"


def scan(ct: Grid, feet_first: bool = False) -> list[Dataset]:
    """Feet first, the pixels are stored mirrored and the slices run the other way."""
    study_uid, series_uid, frame_uid = new_uid(), new_uid(), new_uid()
    now = datetime.now()
    slices = range(len(ct.values))
    images = []
    for number, k in enumerate(slices if feet_first else reversed(slices), 1):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.SOPInstanceUID = CTImageStorage, new_uid()
        image.StudyInstanceUID, image.SeriesInstanceUID = study_uid, series_uid
        image.FrameOfReferenceUID = frame_uid
        image.PatientName, image.PatientID = "PHANTOM^NECK", PATIENT_ID
        image.PatientBirthDate, image.PatientSex = BIRTH_DATE.replace("-", ""), "M"
        image.StudyDate, image.StudyTime = f"{now:%Y%m%d}", f"{now:%H%M%S}"
        image.AccessionNumber, image.StudyDescription = "DEMO1", "CT neck, phantom"
        image.Modality, image.ImageType = "CT", ["ORIGINAL", "PRIMARY", "AXIAL"]
        image.SeriesNumber, image.InstanceNumber = 2, number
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
        images.append(image)
    return images
