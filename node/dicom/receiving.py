"""What becomes of each instance that a sender stores, and the status that it is answered with."""

import logging
import threading
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from node.config import LimitsSection
from node.dicom import reading
from node.dicom.admission import Caller
from node.storage.counters import Counted, count
from node.storage.group_commit import GroupCommit
from node.storage.inbox import Intake, TooManyError
from node.storage.store import Store

log = logging.getLogger(__name__)

SUCCESS = 0x0000
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000


class Reception:
    """Of one association."""

    def __init__(
        self, store: Store, commits: GroupCommit, limits: LimitsSection, caller: Caller
    ) -> None:
        self._store, self._limits, self._caller = store, limits, caller
        self._intake = Intake(store, commits, limits, caller)
        # Either of an association's threads may bring an instance, and any thread may end it.
        self._turn = threading.Lock()

    def take(self, content: bytes) -> int:
        with self._turn:
            return self._take(content)

    def refuse_as_too_large(self) -> int:
        most = self._limits.instance_megabytes
        told = f"it is over {most} MiB (limits.instance_megabytes), or 2 GiB are arriving at once"
        return self._refuse("too_large", told)

    def close(self) -> None:
        with self._turn:
            self._intake.close()

    def _take(self, content: bytes) -> int:
        limits = self._limits
        if len(content) > limits.instance_megabytes << 20:
            return self.refuse_as_too_large()
        try:
            header = reading.parse(content, stop_before_pixels=True)
            study_uid = reading.uid(header, "StudyInstanceUID")
            sop_instance_uid = reading.uid(header, "SOPInstanceUID")
            reading.uid(header, "SeriesInstanceUID")
        except reading.LimitError as error:
            return self._refuse("too_large", str(error))
        except reading.UnreadableError as error:
            return self._refuse("unreadable", str(error), CANNOT_UNDERSTAND)
        if reading.is_own_result(header):
            return SUCCESS
        if self._store.free_bytes() - len(content) < limits.free_megabytes << 20:
            return self._refuse("disk_full", f"less than {limits.free_megabytes} MiB would be free")
        try:
            patient = reading.text(header, "PatientID")
            self._intake.add(study_uid, sop_instance_uid, patient, content)
        except TooManyError:
            most = limits.study_instances
            return self._refuse(
                "too_many", f"study {study_uid} has {most} (limits.study_instances)"
            )
        except (OSError, SQLAlchemyError) as error:
            return self._refuse("write_failed", f"study {study_uid} cannot be stored: {error}")
        return SUCCESS

    def _refuse(self, cause: str, told: str, status: int = OUT_OF_RESOURCES) -> int:
        log.warning("refused an instance from %r: %s", self._caller.ae_title, told)
        with suppress(SQLAlchemyError), self._store.ledger.writing() as session:
            count(session, Counted.INSTANCES_REFUSED, cause)
        return status
