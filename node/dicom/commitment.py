"""The messages of storage commitment."""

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
    """For EVT_N_EVENT_REPORT. One that is late or repeated is answered with success too."""
    report = event.event_information
    committed, failed = (
        {reading.text(item, "ReferencedSOPInstanceUID") for item in reading.items(report, keyword)}
        for keyword in ("ReferencedSOPSequence", "FailedSOPSequence")
    )
    transaction_uid = reading.text(report, "TransactionUID")
    if not settle(transaction_uid, committed, failed):
        log.info("a commitment report answers no request that is open")
    return 0, None
