"""Opens an RTSTRUCT or a SEG, and finds the CT series that it was drawn on."""

from collections.abc import Sequence

from pydicom import Dataset
from pydicom.uid import (
    UID,
    DeflatedExplicitVRLittleEndian,
    RTStructureSetStorage,
    SegmentationStorage,
)

from handlers.geometry.volume import Volume
from node.imaging.contours.contour_file import ContourFile, MisplacedError, Roi
from node.imaging.contours.rtstruct import StructureSet
from node.imaging.contours.seg import Segmentation
from node.imaging.parsing import UnreadableError, parse
from node.imaging.reading import DicomFile, items, text

LABEL_MAP_STORAGE = UID("1.2.840.10008.5.1.4.1.1.66.7")
UNDEFINED_LENGTH = 0xFFFFFFFF
MODALITIES = {
    RTStructureSetStorage: "RTSTRUCT",
    SegmentationStorage: "SEG",
    LABEL_MAP_STORAGE: "SEG",
}


def contour_modality(header: Dataset) -> str | None:
    """RTSTRUCT or SEG. None for any other kind of file."""
    return MODALITIES.get(UID(text(header, "SOPClassUID")))


def open_contours(file: DicomFile) -> ContourFile:
    match contour_modality(file.header):
        case "RTSTRUCT":
            _require_whole(file)
            return StructureSet(file.header)
        case "SEG":
            return Segmentation(file.header, lambda: parse(file.read()))
    raise UnreadableError("it is neither an RTSTRUCT nor a SEG")


def _require_whole(file: DicomFile) -> None:
    """pydicom reads a sequence that is cut short without complaint, which would shrink a tumour."""
    header = file.header
    if "RTROIObservationsSequence" in header or not items(header, "ROIContourSequence"):
        return  # that sequence follows the contours
    if header.file_meta.TransferSyntaxUID != DeflatedExplicitVRLittleEndian:
        content, start = file.read(), header["ROIContourSequence"].file_tell or 0
        is_little_endian = header.original_encoding[1]
        length = int.from_bytes(content[start - 4 : start], "little" if is_little_endian else "big")
        if length != UNDEFINED_LENGTH and start + length > len(content):
            raise UnreadableError("the file is cut short")


def series_drawn_on(
    contours: ContourFile, rois: Sequence[Roi], series: Sequence[tuple[Volume, str]]
) -> int:
    """Which of `series`, each with its frame of reference, most of these ROIs were drawn on.

    Raises MisplacedError if there is none, or if nothing tells two apart.
    """
    cause = MisplacedError("the study has no usable axial CT series")
    scores: dict[int, tuple[bool, int, int]] = {}
    fitting: dict[int, list[Roi]] = {}
    for n, (volume, frame_of_reference_uid) in enumerate(series):
        fitting[n] = []
        for roi in rois:
            try:
                contours.require_drawn_on(roi, volume, frame_of_reference_uid)
                fitting[n].append(roi)
            except MisplacedError as fault:
                cause = fault
        if fitting[n]:
            named = contours.image_uids & {each.sop_instance_uid for each in volume.sources}
            scores[n] = bool(named), len(fitting[n]), len(named)
    if not scores:
        raise cause
    best = [n for n, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        best = [
            n for n in best if all(contours.lies_on_slices(e, series[n][0]) for e in fitting[n])
        ]
    if len(best) != 1:
        raise MisplacedError("it does not say which of the study's CT series it was drawn on")
    return best[0]
