"""Writes shapes as RTSTRUCT and SEG, with none of Hyoid's code for reading or writing them."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, FileMetaDataset
from pydicom.pixels import pack_bits
from pydicom.uid import (
    ExplicitVRLittleEndian,
    ImplicitVRLittleEndian,
    RTStructureSetStorage,
    SegmentationStorage,
    generate_uid,
)

from node.imaging.contours.opening import open_contours

LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"


def item(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def axes_of(image):
    """Unit vectors along its rows, down its columns, and towards the head."""
    across, down = np.array(image.ImageOrientationPatient, float).reshape(2, 3)
    normal = np.cross(across, down)
    return np.array([across, down, normal * np.sign(normal[2])])


@dataclass(frozen=True)
class Egg:
    """An ellipsoid whose axes are those of the images."""

    centre: tuple
    radii: tuple

    @property
    def volume_ml(self):
        return 4 / 3 * np.pi * np.prod(self.radii) / 1000

    def holds(self, positions, axes):
        return np.linalg.norm((positions - self.centre) @ axes.T / self.radii, axis=-1) < 1

    def contours(self, images, corners=48):
        """A polygon on each image that cuts it, with that image."""
        turns = np.linspace(0, 2 * np.pi, corners, endpoint=False)
        for image in images:
            axes = axes_of(image)
            up = (np.array(image.ImagePositionPatient, float) - self.centre) @ axes[2]
            if abs(up) < self.radii[2]:
                a, b = np.array(self.radii[:2]) * np.sqrt(1 - (up / self.radii[2]) ** 2)
                flat = np.column_stack([a * np.cos(turns), b * np.sin(turns), np.full(corners, up)])
                yield self.centre + flat @ axes, image


def _in_the_study(image, sop_class, modality, syntax):
    shared = ("StudyInstanceUID", "PatientID", "PatientName", "PatientBirthDate", "StudyDate")
    made = item(
        **{keyword: image.get(keyword) for keyword in shared},
        SpecificCharacterSet="ISO_IR 192",
        SOPClassUID=sop_class,
        SOPInstanceUID=generate_uid(),
        SeriesInstanceUID=generate_uid(),
        SeriesNumber=4,
        Modality=modality,
        ManufacturerModelName="Planner",
    )
    made.file_meta = FileMetaDataset()
    made.file_meta.TransferSyntaxUID = syntax
    return made


def _references(images):
    return [
        item(ReferencedSOPClassUID=each.SOPClassUID, ReferencedSOPInstanceUID=each.SOPInstanceUID)
        for each in images
    ]


def rtstruct(images, rois, kind="CLOSED_PLANAR", names_images=True, **attributes):
    """`rois` has, for each name, an `Egg` or a list of (points, image)."""
    made = _in_the_study(images[0], RTStructureSetStorage, "RTSTRUCT", ImplicitVRLittleEndian)
    frame = item(FrameOfReferenceUID=images[0].FrameOfReferenceUID)
    if names_images:
        series = item(
            SeriesInstanceUID=images[0].SeriesInstanceUID, ContourImageSequence=_references(images)
        )
        frame.RTReferencedStudySequence = [item(RTReferencedSeriesSequence=[series])]
    made.ReferencedFrameOfReferenceSequence = [frame]
    made.StructureSetLabel, made.StructureSetDate = "Plan", "20260302"
    made.StructureSetROISequence, made.ROIContourSequence = [], []
    made.RTROIObservationsSequence = []
    for number, (name, drawn) in enumerate(rois.items(), 3):
        contours = [
            item(
                ContourGeometricType=kind,
                NumberOfContourPoints=len(points),
                ContourData=[f"{mm:.3f}" for mm in np.ravel(points)],
                ContourImageSequence=_references([image] if names_images else []),
            )
            for points, image in (drawn.contours(images) if isinstance(drawn, Egg) else drawn)
        ]
        made.StructureSetROISequence.append(
            item(
                ROINumber=number,
                ROIName=name,
                ReferencedFrameOfReferenceUID=frame.FrameOfReferenceUID,
            )
        )
        # The two lists need not be in the same order.
        made.ROIContourSequence.insert(
            0, item(ReferencedROINumber=number, ContourSequence=contours)
        )
        made.RTROIObservationsSequence.append(item(ReferencedROINumber=number))
    made.update(attributes)
    return made


@dataclass(frozen=True)
class Frames:
    """The grid of a SEG."""

    origins: np.ndarray
    across: np.ndarray
    down: np.ndarray
    shape: tuple
    spacing_mm: float | None = None

    @classmethod
    def of(cls, images):
        (across, down, _), (dy, dx) = axes_of(images[0]), map(float, images[0].PixelSpacing)
        origins = np.array([each.ImagePositionPatient for each in images], float)
        return cls(origins, across * dx, down * dy, (images[0].Rows, images[0].Columns))

    def positions(self):
        pixels = np.moveaxis(np.indices(self.shape), 0, -1) @ np.array([self.down, self.across])
        return self.origins[:, None, None] + pixels


def seg(images, eggs, kind="BINARY", frames=None, **attributes):
    """Frames that are empty are left out."""
    frames = frames or Frames.of(images)
    sop_class = LABEL_MAP_STORAGE if kind == "LABELMAP" else SegmentationStorage
    made = _in_the_study(images[0], sop_class, "SEG", ExplicitVRLittleEndian)
    masks = [each.holds(frames.positions(), axes_of(images[0])) for each in eggs.values()]
    layers = list(enumerate(masks, 1))
    if kind == "LABELMAP":
        layers = [(None, np.max([number * mask for number, mask in layers], axis=0))]
    pixels, made.PerFrameFunctionalGroupsSequence = [], []
    for number, values in layers:
        for k in np.flatnonzero(values.any(axis=(1, 2))):
            pixels.append(values[k].astype(np.uint8))
            place = item(ImagePositionPatient=[f"{mm:.4f}" for mm in frames.origins[k]])
            groups = item(PlanePositionSequence=[place])
            if number:
                groups.SegmentIdentificationSequence = [item(ReferencedSegmentNumber=number)]
            made.PerFrameFunctionalGroupsSequence.append(groups)
    dx, dy = np.linalg.norm([frames.across, frames.down], axis=1)
    measures = item(
        PixelSpacing=[f"{dy:.5f}", f"{dx:.5f}"], SliceThickness=images[0].SliceThickness
    )
    if frames.spacing_mm:
        measures.SpacingBetweenSlices = measures.SliceThickness = frames.spacing_mm
    cosines = [f"{each:.6f}" for each in (*frames.across / dx, *frames.down / dy)]
    made.SharedFunctionalGroupsSequence = [
        item(
            PixelMeasuresSequence=[measures],
            PlaneOrientationSequence=[item(ImageOrientationPatient=cosines)],
        )
    ]
    made.SegmentSequence = [item(SegmentNumber=n, SegmentLabel=e) for n, e in enumerate(eggs, 1)]
    made.ReferencedSeriesSequence = [
        item(
            SeriesInstanceUID=images[0].SeriesInstanceUID,
            ReferencedInstanceSequence=_references(images),
        )
    ]
    made.FrameOfReferenceUID, made.SegmentationType = images[0].FrameOfReferenceUID, kind
    stored = np.array(pixels)
    if kind == "FRACTIONAL":
        made.MaximumFractionalValue, stored = 100, np.where(stored, 60, 40).astype(np.uint8)
    made.set_pixel_data(stored, "MONOCHROME2", 8, generate_instance_uid=False)
    if kind == "BINARY":
        made.BitsAllocated, made.BitsStored, made.HighBit = 1, 1, 0
        made.PixelData = pack_bits(stored.ravel())
    made.update(attributes)
    return made


def named_masks(file, volume, frame_of_reference_uid):
    """Each ROI that encloses a voxel, with its name."""
    contours = open_contours(file)
    return [
        (roi.name, placed.mask)
        for roi in contours.rois
        if (placed := contours.place(roi, volume, frame_of_reference_uid))
    ]
