"""Builds storage commitment requests, and reads the reports that answer them."""

import logging
from collections.abc import Callable, Sequence

from pydicom import Dataset
from pynetdicom.events import Event

from node.imaging import reading

log = logging.getLogger(__name__)

WELL_KNOWN_INSTANCE = "1.2.840.10008.1.20.1.1"
REQUEST_ACTION = 1


def request_for(transaction_uid: str, results: Sequence[Dataset]) -> Dataset:
    request = Dataset()
    request.TransactionUID = transaction_uid
    request.ReferencedSOPSequence = [Dataset() for _ in results]
    for item, result in zip(request.ReferencedSOPSequence, results, strict=True):
        item.ReferencedSOPClassUID = result.SOPClassUID
        item.ReferencedSOPInstanceUID = result.SOPInstanceUID
    return request


def take_report(
    event: Event, settle: Callable[[str, set[str], set[str]], bool]
) -> tuple[int, None]:
    """Handles EVT_N_EVENT_REPORT. A late or repeated report is also answered with success."""
    report = event.event_information
    committed, failed = _uids(report, "ReferencedSOPSequence"), _uids(report, "FailedSOPSequence")
    if not settle(reading.text(report, "TransactionUID"), committed, failed):
        log.info("ignored a storage commitment report that matches no open request")
    return 0, None


def _uids(report: Dataset, keyword: str) -> set[str]:
    return {reading.text(e, "ReferencedSOPInstanceUID") for e in reading.items(report, keyword)}
