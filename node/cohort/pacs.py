"""Asks a PACS for a patient's CTs and fetches them. Each answer is checked against the query."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from pydicom import Dataset
from pydicom.uid import CTImageStorage

from models.errors import HyoidError
from node.config.dicom import Destination
from node.config.settings import Config
from node.dicom import retrieval
from node.dicom.move_receiver import MoveReceiver
from node.dicom.peer import Peer, SendError, TransferError, UnreachableError
from node.dicom.sender import DimsePeer
from node.dicom.web import WebPeer
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, is_own_result, number, text, uid
from node.imaging.series_choice import FEWEST_SLICES

KEYS = {
    "STUDY": (
        *("StudyInstanceUID", "StudyDate", "StudyTime", "ModalitiesInStudy"),
        *("IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    ),
    "SERIES": ("SeriesInstanceUID", "Modality", "Manufacturer", "NumberOfSeriesRelatedInstances"),
    "IMAGE": ("SOPInstanceUID", "SOPClassUID"),
}


def chosen_pacs(config: Config, name: str | None, way: str | None) -> Destination:
    """The one destination that fits --archive (`name`) and --retrieve (`way`)."""
    queried = [each for each in config.destinations if each.query]
    if not queried:
        raise HyoidError("No destination can be queried. Add the PACS to [[destinations]].")
    named = [each for each in queried if name in (None, each.name)]
    if not named:
        known = ", ".join(each.name for each in queried)
        raise HyoidError(f"--archive {name} is not a destination that can be queried: {known}.")
    able = [each for each in named if way is None or (way == "web") == bool(each.url)]
    if not able:
        needed = "a url" if way == "web" else "an ae_title, host and port"
        raise HyoidError(f"--retrieve {way} needs a destination with {needed}.")
    if len(able) > 1:
        raise HyoidError(f"Give --archive one of: {', '.join(each.name for each in able)}.")
    return able[0]


@contextmanager
def retrieving(
    config: Config, pacs: Destination, move_to: tuple[str, int] | None
) -> Iterator[retrieval.Retrieve]:
    """Gives the function that retrieves a series by DICOMweb, C-MOVE or C-GET."""
    if pacs.url:
        yield partial(retrieval.by_web, WebPeer(config, pacs))
    elif move_to:
        with MoveReceiver(config, pacs, *move_to).listening() as retrieve:
            yield retrieve
    else:
        yield partial(retrieval.by_get, DimsePeer(config, pacs))


@dataclass(frozen=True)
class CohortPacs:
    """The queries that a build makes of one PACS."""

    name: str
    peer: Peer
    before_request: Callable[[], None]

    def studies_of(self, patient_id: str) -> list[Dataset]:
        """The studies that may hold a CT, and have exactly this patient ID."""
        # A query cannot escape these characters, so each becomes a one-character wildcard.
        found = self._find("STUDY", PatientID=re.sub(r"[*\\,]", "?", patient_id))
        studies = {
            study_uid: each
            for each in found
            if text(each, "PatientID") == patient_id and (study_uid := _uid(each, "Study"))
            if "CT" in (text(each, "ModalitiesInStudy") or "CT").split("\\")
        }
        return list(studies.values())

    def series_of(self, study_uid: str) -> dict[str, int | None]:
        """The number of images in each series that may be a CT volume or a rejection note."""
        listed = self._find("SERIES", StudyInstanceUID=study_uid)
        if not listed:
            raise TransferError("it lists no series of a study that it has")
        volumes, notes = {}, {}
        for each in listed:
            series_uid, modality = _uid(each, "Series"), text(each, "Modality")
            size = int(number(each, "NumberOfSeriesRelatedInstances") or 0) or None
            if not series_uid or text(each, "StudyInstanceUID") not in ("", study_uid):
                continue
            if modality == "KO" and not is_own_result(each):
                notes[series_uid] = size
            elif modality in ("CT", ""):
                classes = self._classes(study_uid, series_uid)
                if _may_be_a_volume(classes):
                    volumes[series_uid] = max(size or 0, len(classes)) or None
        return volumes | notes if volumes else {}

    def fetch(
        self, retrieve: retrieval.Retrieve, study_uid: str, series: dict[str, int | None]
    ) -> list[DicomFile]:
        delivery = retrieval.StudyDownload(study_uid)
        for series_uid, size in series.items():
            self.before_request()
            delivery.fetch(retrieve, series_uid, size)
        return [file for file in delivery.files.values() if not is_own_result(file.header)]

    def _classes(self, study_uid: str, series_uid: str) -> list[str]:
        """Each instance's SOP class, or none if the PACS does not answer at the IMAGE level."""
        try:
            found = self._find("IMAGE", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        except UnreachableError:
            raise
        except SendError:
            return []
        return list({_uid(each, "SOP"): text(each, "SOPClassUID") for each in found}.values())

    def _find(self, level: str, **matching: str) -> list[Dataset]:
        query = Dataset()
        query.QueryRetrieveLevel = level
        if not all(value.isascii() for value in matching.values()):
            query.SpecificCharacterSet = "ISO_IR 192"
        for keyword, value in (dict.fromkeys(KEYS[level]) | matching).items():
            setattr(query, keyword, value)
        self.before_request()
        return self.peer.find(query)


def _may_be_a_volume(classes: list[str]) -> bool:
    """Scouts, dose pages and renderings are filed as CT too."""
    slices = classes.count(CTImageStorage)
    others = set(classes) - {CTImageStorage}
    return not classes or slices >= FEWEST_SLICES or bool(others & {"", *retrieval.CT_CLASSES})


def _uid(match: Dataset, level: str) -> str:
    with suppress(UnreadableError):
        return uid(match, f"{level}InstanceUID")
    return ""
