"""Asks a PACS for CTs and contours, and fetches them. Each answer is checked against the query."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial

from pydicom import Dataset
from pydicom.uid import CTImageStorage

from models.errors import HyoidError
from node.base.rate_limit import RateLimit
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import peer_for
from node.dicom import retrieval
from node.dicom.move_receiver import MoveReceiver
from node.dicom.peer import NoQueriesError, Peer, SendError, TransferError, UnreachableError
from node.dicom.queries import matching_id
from node.dicom.sender import DimsePeer
from node.dicom.web import WebPeer
from node.imaging.identity import date_in
from node.imaging.parsing import UnreadableError
from node.imaging.reading import DicomFile, is_own_result, number, text, uid
from node.imaging.series_choice import FEWEST_SLICES

KEYS = {
    "STUDY": (
        *("StudyInstanceUID", "StudyDate", "StudyTime", "ModalitiesInStudy"),
        *("IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    ),
    "SERIES": (
        *("SeriesInstanceUID", "SeriesDate", "Modality", "Manufacturer"),
        "NumberOfSeriesRelatedInstances",
    ),
    "IMAGE": ("SOPInstanceUID", "SOPClassUID"),
}
CONTOURS = ("RTSTRUCT", "SEG")
FIRST_DAY = date(1900, 1, 1)
LONG_ANSWER = 100
"""The lowest limit on matches that a PACS is taken to have."""


def chosen_pacs(
    config: Config, name: str | None, way: str | None, prefers_clinical: bool = False
) -> Destination:
    """The one destination that fits --archive (`name`) and --retrieve (`way`)."""
    queried = [each for each in config.pacs_destinations if each.query]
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
    if prefers_clinical:  # a research destination is there for the results
        able = [each for each in able if not each.research] or able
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
    """The queries that a cohort's build, or `hyoid fetch`, makes of one PACS."""

    name: str
    peer: Peer
    before_request: Callable[[], None]

    def studies_of(self, patient_id: str, modalities: Collection[str] = ("CT",)) -> list[Dataset]:
        """The studies that may hold one of these modalities, and have exactly this patient ID."""
        found = self.find("STUDY", PatientID=matching_id(patient_id))
        studies = {
            study_uid: each
            for each in found
            if text(each, "PatientID") == patient_id and (study_uid := uid_of(each, "Study"))
            if may_hold(each, modalities)
        }
        return list(studies.values())

    def patients_with_contours(self) -> list[str]:
        ids = set()
        for modality in CONTOURS:
            studies = self.all_studies(modality, None)
            ids |= {text(each, "PatientID") for each in studies if may_hold(each, [modality])}
        return sorted(ids - {""})

    def all_studies(
        self, modality: str, days: tuple[date, date] | None, **more: str
    ) -> Iterator[Dataset]:
        """A PACS may cut a long answer short in silence, so it is asked again for fewer days."""
        first, last = days or (FIRST_DAY, date.today() + timedelta(1))
        period = f"{first:%Y%m%d}-{last:%Y%m%d}" if days else ""
        try:
            found = self.find(
                "STUDY", PatientID="", ModalitiesInStudy=modality, StudyDate=period, **more
            )
        except (UnreachableError, NoQueriesError):
            raise
        except SendError:  # as some answer when there are too many matches
            if first == last:
                raise
        else:
            yield from found
            if len(found) < LONG_ANSWER or first == last:
                return
            if days and not any(first <= (date_in(e, "StudyDate") or first) <= last for e in found):
                raise SendError("it ignores the dates in a query")
        middle = first + (last - first) // 2
        yield from self.all_studies(modality, (first, middle), **more)
        yield from self.all_studies(modality, (middle + timedelta(1), last), **more)

    def listed_series(self, study_uid: str) -> dict[str, Dataset]:
        if not (listed := self.find("SERIES", StudyInstanceUID=study_uid)):
            raise TransferError("it lists no series of a study that it has")
        return {
            series_uid: each
            for each in listed
            if (series_uid := uid_of(each, "Series"))
            if text(each, "StudyInstanceUID") in ("", study_uid)
        }

    def volumes_among(
        self, study_uid: str, listed: Mapping[str, Dataset], only: Collection[str] | None = None
    ) -> dict[str, int | None]:
        """The number of images in each series that may be a CT volume or a rejection note."""
        volumes = {}
        for series_uid, each in listed.items():
            if text(each, "Modality") in ("CT", "") and (only is None or series_uid in only):
                classes = self._classes(study_uid, series_uid)
                if _may_be_a_volume(classes):
                    volumes[series_uid] = max(_size(each) or 0, len(classes)) or None
        return volumes | _sizes(listed, ["KO"]) if volumes else {}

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
            found = self.find("IMAGE", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
        except UnreachableError:
            raise
        except SendError:
            return []
        return list({uid_of(each, "SOP"): text(each, "SOPClassUID") for each in found}.values())

    def find(self, level: str, **matching: str) -> list[Dataset]:
        query = Dataset()
        query.QueryRetrieveLevel = level
        if not all(value.isascii() for value in matching.values()):
            query.SpecificCharacterSet = "ISO_IR 192"
        for keyword, value in (dict.fromkeys(KEYS[level]) | matching).items():
            setattr(query, keyword, value)
        self.before_request()
        return self.peer.find(query)


def may_hold(study: Dataset, modalities: Collection[str]) -> bool:
    """A PACS need not say which modalities a study has."""
    stated = text(study, "ModalitiesInStudy")
    return not stated or any(each in modalities for each in stated.split("\\"))


def contours_among(listed: Mapping[str, Dataset]) -> dict[str, int | None]:
    """The number of files in each series of contours or rejection notes, without Hyoid's own."""
    contours = _sizes(listed, CONTOURS)
    return contours | _sizes(listed, ["KO"]) if contours else {}


def _sizes(listed: Mapping[str, Dataset], modalities: Collection[str]) -> dict[str, int | None]:
    return {
        series_uid: _size(each)
        for series_uid, each in listed.items()
        if text(each, "Modality") in modalities and not is_own_result(each)
    }


def _size(series: Dataset) -> int | None:
    return int(number(series, "NumberOfSeriesRelatedInstances") or 0) or None


def _may_be_a_volume(classes: list[str]) -> bool:
    """Scouts, dose pages and renderings are filed as CT too."""
    slices = classes.count(CTImageStorage)
    others = set(classes) - {CTImageStorage}
    return not classes or slices >= FEWEST_SLICES or bool(others & {"", *retrieval.CT_CLASSES})


def uid_of(match: Dataset, level: str) -> str:
    with suppress(UnreadableError):
        return uid(match, f"{level}InstanceUID")
    return ""


def paced_pacs(config: Config, destination: Destination, requests_a_second: int) -> CohortPacs:
    peer = peer_for(config, destination)
    return CohortPacs(destination.name, peer, RateLimit(requests_a_second, 1))
