"""Checks and stores each instance that a sender sends, and chooses its C-STORE status."""

import logging
import threading
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from node.config.settings import LimitsSection
from node.dicom.admission import Caller
from node.dicom.peer import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, SUCCESS
from node.imaging import reading
from node.imaging.parsing import LimitError, UnreadableError, parse
from node.ingest.group_commit import GroupCommit
from node.ingest.intake import Intake, TooManyError
from node.ingest.skimming import Kept, skim
from node.storage import contacts
from node.storage.contacts import Peering
from node.storage.counters import Counted, count
from node.storage.store import Store

log = logging.getLogger(__name__)

REFUSALS = {
    "unreadable": "an image was refused, because it could not be read; see the log",
    "too_large": "an image was refused, because it is too large; see limits.instance_megabytes",
    "too_many": "an image was refused, because its study is too large; see limits.study_instances",
    "disk_full": "images were refused, because the disk is full; make room, and send them again",
    "write_failed": "an image was refused, because it could not be stored; see the log",
}
"""By the label of the counter, what the console says."""


@dataclass(frozen=True, repr=False)
class Filing:
    """What an instance is filed under. Any attribute read here must be in `skimming.FILING`."""

    study_uid: str
    sop_instance_uid: str
    patient_id: str
    is_own_result: bool

    @classmethod
    def of(cls, content: bytes) -> Self:
        header = parse(content, stop_before_pixels=True)
        uids = reading.uid(header, "StudyInstanceUID"), reading.uid(header, "SOPInstanceUID")
        reading.uid(header, "SeriesInstanceUID")
        return cls(*uids, reading.text(header, "PatientID"), reading.is_own_result(header))


class Reception:
    """Receives the instances of one association."""

    def __init__(
        self, store: Store, commits: GroupCommit, limits: LimitsSection, caller: Caller
    ) -> None:
        self._store, self._limits, self._caller = store, limits, caller
        self._intake = Intake(store, commits, limits, caller)
        # Either of an association's two threads may bring an instance, and any may close it.
        self._lock = threading.Lock()
        self._last: tuple[Kept, Filing] | None = None
        self._has_refused = False

    def take(self, content: bytes) -> int:
        """Stores or refuses one DICOM file, and gives its C-STORE status."""
        with self._lock:
            return self._take(content)

    def refuse_as_too_large(self) -> int:
        most = self._limits.instance_megabytes
        message = (
            f"it is over {most} MiB (limits.instance_megabytes), or 2 GiB are arriving at once"
        )
        return self._refuse("too_large", message)

    def close(self) -> None:
        with self._lock:
            self._intake.close(self._has_refused)

    def _take(self, content: bytes) -> int:
        limits = self._limits
        if len(content) > limits.instance_megabytes << 20:
            return self.refuse_as_too_large()
        try:
            filing = self._filing_of(content)
        except LimitError as error:
            return self._refuse("too_large", str(error))
        except UnreadableError as error:
            return self._refuse("unreadable", str(error), CANNOT_UNDERSTAND)
        if filing.is_own_result:
            return SUCCESS
        if self._store.free_bytes() - len(content) < limits.free_megabytes << 20:
            return self._refuse("disk_full", f"less than {limits.free_megabytes} MiB would be free")
        study_uid = filing.study_uid
        try:
            self._intake.add(study_uid, filing.sop_instance_uid, filing.patient_id, content)
        except TooManyError:
            most = limits.study_instances
            return self._refuse(
                "too_many",
                f"study {study_uid} already has {most} instances (limits.study_instances)",
            )
        except (OSError, SQLAlchemyError) as error:
            return self._refuse("write_failed", f"study {study_uid} cannot be stored: {error}")
        return SUCCESS

    def _filing_of(self, content: bytes) -> Filing:
        skimmed = skim(content)
        if skimmed and self._last and skimmed.filing == self._last[0]:
            return replace(self._last[1], sop_instance_uid=skimmed.sop_instance_uid)
        filing = Filing.of(content)
        if skimmed:
            self._last = skimmed.filing, filing
        return filing

    def _refuse(self, cause: str, message: str, status: int = OUT_OF_RESOURCES) -> int:
        log.warning("refused an instance from %r: %s", self._caller.ae_title, message)
        self._has_refused = True
        with suppress(SQLAlchemyError), self._store.database.writing() as session:
            contacts.note(session, Peering.RECEIVING, self._caller.ae_title, REFUSALS[cause])
            count(session, Counted.INSTANCES_REFUSED, cause)
        return status
