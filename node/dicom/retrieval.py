"""Fetches a series from a PACS into memory, by C-GET, C-MOVE or WADO-RS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import evt

from node.dicom.peer import (
    CANNOT_UNDERSTAND,
    OUT_OF_RESOURCES,
    SILENT_SECONDS,
    SUCCESS,
    TRANSFER_SECONDS,
    NotAllowedError,
    OversizedStudyError,
    TransferError,
    UnreachableError,
)
from node.dicom.sender import PENDING, DimsePeer, OutgoingAssociation
from node.dicom.web import WebPeer
from node.imaging import reading
from node.imaging.contours.opening import MODALITIES as CONTOUR_CLASSES
from node.imaging.frames import MULTI_FRAME_CLASSES
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile

STUDY_ROOT_MOVE = uid.UID("1.2.840.10008.5.1.4.1.2.2.2")
STUDY_ROOT_GET = uid.UID("1.2.840.10008.5.1.4.1.2.2.3")
CT_CLASSES = (uid.CTImageStorage, *MULTI_FRAME_CLASSES)
# A picture that is filed within a CT series must not make its transfer fail.
CLASSES = (
    *(*CT_CLASSES, uid.KeyObjectSelectionDocumentStorage, uid.SecondaryCaptureImageStorage),
    *CONTOUR_CLASSES,
)
SYNTAXES = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.JPEGLossless),
    *(uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless),
    *(uid.JPEGLSNearLossless, uid.JPEG2000),
)
MAX_STUDY_BYTES = 4 * 2**30
NOT_AUTHORISED, UNKNOWN_DESTINATION = 0x0124, 0xA801


class StudyDownload:
    """Collects one study, a series at a time. It refuses any instance that was not asked for."""

    def __init__(self, study_uid: str) -> None:
        self.study_uid, self.series_uid = study_uid, ""
        self.files: dict[str, DicomFile] = {}
        self.free_bytes = MAX_STUDY_BYTES

    def take(self, content: bytes) -> int:
        """Keeps one instance, and gives the status for its C-STORE."""
        file = DicomFile(partial(bytes, content))
        try:
            study = reading.uid(file.header, "StudyInstanceUID")
            series = reading.uid(file.header, "SeriesInstanceUID")
            instance = reading.uid(file.header, "SOPInstanceUID")
        except UnreadableError:
            return CANNOT_UNDERSTAND
        if (study, series) != (self.study_uid, self.series_uid):
            return NOT_AUTHORISED
        self.free_bytes -= len(content)
        if self.free_bytes < 0:
            return OUT_OF_RESOURCES
        self.files[instance] = file
        return SUCCESS

    def fetch(self, retrieve: "Retrieve", series_uid: str, expected: int | None) -> None:
        """Fetches one series. Raises TransferError if fewer than `expected` instances come."""
        before, self.series_uid = len(self.files), series_uid
        try:
            retrieve(self)
        except TransferError:
            if self.free_bytes >= 0:
                raise
        if self.free_bytes < 0:
            raise OversizedStudyError("the study is too large")
        if len(self.files) - before < (expected or 1):
            raise TransferError("it sent fewer images of a series than it lists")


Retrieve = Callable[[StudyDownload], None]


def by_web(peer: WebPeer, download: StudyDownload) -> None:
    for content in peer.series(download.study_uid, download.series_uid, download.free_bytes):
        if download.take(content) != SUCCESS:
            raise TransferError("it sent a file that is damaged, or was not asked for")


def by_get(peer: DimsePeer, download: StudyDownload) -> None:
    handler = (evt.EVT_C_STORE, lambda event: download.take(event.encoded_dataset()))
    # Each context has one syntax, so that the PACS can send each image as it stores it.
    contexts = [(sop_class, syntax) for sop_class in CLASSES for syntax in SYNTAXES]
    with peer.associate((STUDY_ROOT_GET,), [handler], contexts) as link:
        _require(link, STUDY_ROOT_GET, "C-GET", "move")
        with link.request("C-GET", TRANSFER_SECONDS):
            link.association.dimse_timeout = SILENT_SECONDS
            status = _last(link.association.send_c_get(_identifier(download), STUDY_ROOT_GET))
    _require_success(status, "C-GET", "move")


def by_move(peer: DimsePeer, title: str, address: str, download: StudyDownload) -> None:
    """Has the PACS send the series to the `MoveReceiver` with this AE title and address."""
    before = len(download.files)
    with peer.associate((STUDY_ROOT_MOVE,)) as link:
        _require(link, STUDY_ROOT_MOVE, "C-MOVE", "get")
        with link.request("C-MOVE", TRANSFER_SECONDS):
            link.association.dimse_timeout = SILENT_SECONDS
            asked = _identifier(download)
            status = _last(link.association.send_c_move(asked, title, STUDY_ROOT_MOVE))
    register = f"register {title} at {address} there, or use --retrieve get"
    if status == UNKNOWN_DESTINATION:
        raise NotAllowedError(f"it does not know where to send a C-MOVE: {register}")
    if status not in (None, NOT_AUTHORISED) and len(download.files) == before:
        raise TransferError(f"a C-MOVE sent no image (status 0x{status:04X}): {register}")
    _require_success(status, "C-MOVE", "get")


def _identifier(download: StudyDownload) -> Dataset:
    asked = Dataset()
    asked.QueryRetrieveLevel = "SERIES"
    asked.StudyInstanceUID, asked.SeriesInstanceUID = download.study_uid, download.series_uid
    return asked


def _last(responses: Iterator[tuple[Dataset, Any]]) -> int | None:
    statuses = [status.get("Status") for status, _ in responses]
    return None if not statuses or statuses[-1] in PENDING else statuses[-1]


def _require(link: OutgoingAssociation, service: uid.UID, name: str, other_way: str) -> None:
    if service not in link.accepted:
        raise NotAllowedError(
            f"it does not accept {name}: allow it there, or use --retrieve {other_way}"
        )


def _require_success(status: int | None, name: str, other_way: str) -> None:
    advice = f"allow {name} for this node there, or use --retrieve {other_way}"
    if status is None:  # Orthanc refuses in this way, but the PACS may also have gone down
        raise UnreachableError(f"it ended the association at a {name}. If it is up, {advice}")
    if status == NOT_AUTHORISED:
        raise NotAllowedError(f"it refused a {name}: {advice}")
    if status != SUCCESS:
        raise TransferError(f"a {name} ended with status 0x{status:04X}: see its log")
