"""The benchmark's CT: a phantom with the size, the noise and the headers of a real scan."""

import os
import secrets
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import JPEG2000Lossless

from models.grid import Grid
from node.demo.phantom import Neck, Phantom
from node.demo.scanner import scan

FIELD_MM = 256
LONGEST_HEADER = 8192

TECHNIQUE = {
    "SpecificCharacterSet": "ISO_IR 100",
    "Manufacturer": "Phantom",
    "ManufacturerModelName": "Benchmark",
    "InstitutionName": "No hospital",
    "ReferringPhysicianName": "",
    "StationName": "CT1",
    "DeviceSerialNumber": "1",
    "SoftwareVersions": "1",
    "StudyID": "1",
    "SeriesDescription": "Neck with contrast",
    "ProtocolName": "Neck with contrast",
    "BodyPartExamined": "NECK",
    "AcquisitionNumber": 1,
    "KVP": 120,
    "DataCollectionDiameter": 500,
    "ReconstructionDiameter": FIELD_MM,
    "DistanceSourceToDetector": 1085,
    "DistanceSourceToPatient": 595,
    "GantryDetectorTilt": 0,
    "TableHeight": 160,
    "RotationDirection": "CW",
    "ExposureTime": 500,
    "XRayTubeCurrent": 240,
    "Exposure": 150,
    "FilterType": "FLAT",
    "GeneratorPower": 30,
    "FocalSpots": 1.2,
    "ConvolutionKernel": "STANDARD",
    "SingleCollimationWidth": 0.6,
    "TotalCollimationWidth": 38.4,
    "SpiralPitchFactor": 0.8,
    "CTDIvol": 12.0,
}
PRIVATE_FIELDS = 60


@dataclass(frozen=True)
class ScanShape:
    """The size of a phantom CT."""

    slices: int = 300
    length_mm: float = 300
    side: int = 512

    @property
    def megabytes(self) -> float:
        return self.slices * self.side**2 * 2 / 1e6

    def whole_body(self) -> "ScanShape":
        return replace(self, slices=10 * self.slices, length_mm=1800)


NECK = ScanShape()


@lru_cache(1)
def phantom(shape: ScanShape) -> Phantom:
    """The demo's neck, with its lowest slice repeated below it as a trunk."""
    neck = Neck(1, FIELD_MM / shape.side, shape.length_mm / shape.slices).with_lesion("T2", "left")
    hu = neck.ct.values
    below, around = shape.slices - len(hu), shape.side - hu.shape[1]
    margins = (around // 2, around - around // 2)
    hu = np.pad(hu, ((0, 0), margins, margins), "symmetric")
    hu = np.pad(hu, ((below, 0), (0, 0), (0, 0)), "edge")
    origin = neck.ct.position(-np.array([below, margins[0], margins[0]]))
    return Phantom(Grid(hu, origin, neck.ct.spacing), neck.lesion)


@dataclass
class PhantomStudy:
    """A study's files in a folder. Every UID in them begins with the study's UID."""

    folder: Path
    uid: str

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.iterdir())

    def renew(self) -> None:
        """Gives the files new UIDs, so that a receiver sees a new study."""
        old, self.uid = self.uid, _uid()
        for path in self.files:
            with path.open("r+b") as file:
                header = file.read(LONGEST_HEADER)
                file.seek(0)
                file.write(header.replace(old.encode(), self.uid.encode()))
                file.flush()
                os.fsync(file.fileno())  # or the next receiver's first sync would pay for it


def write_study(folder: Path, shape: ScanShape, jpeg_2000: bool = False) -> PhantomStudy:
    folder.mkdir()
    uid = _uid()
    for number, image in enumerate(scan(phantom(shape).ct), 1):
        image.StudyInstanceUID, image.SeriesInstanceUID = uid, f"{uid}.1"
        image.FrameOfReferenceUID, image.SOPInstanceUID = f"{uid}.2", f"{uid}.3.{number}"
        _add_scanner_fields(image)
        if jpeg_2000:
            image.compress(JPEG2000Lossless, generate_instance_uid=False)
        image.save_as(folder / f"{number:05}.dcm", enforce_file_format=True)
    return PhantomStudy(folder, uid)


def _add_scanner_fields(image: Dataset) -> None:
    for keyword, value in TECHNIQUE.items():
        setattr(image, keyword, value)
    image.SliceLocation = image.ImagePositionPatient[2]
    private = image.private_block(0x0019, "HYOID BENCHMARK", create=True)
    for offset in range(PRIVATE_FIELDS):
        private.add_new(offset, "DS", f"{offset * image.InstanceNumber / 7:.6f}")
    private.add_new(PRIVATE_FIELDS, "OB", bytes(1024))


def _uid() -> str:
    """A new UID. All have the same length, so that one can replace another inside a file."""
    return f"2.25.{10**37 + secrets.randbelow(9 * 10**37)}"
