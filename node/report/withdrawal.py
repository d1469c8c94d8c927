"""The two objects that withdraw results: a rejection note, and a page for anyone reading."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.uid import RTStructureSetStorage

from node.dicom.sr_classes import SR_CLASSES
from node.imaging import reading
from node.imaging.identity import date_in, time_in
from node.report.capture import Paragraph, notice
from node.report.drawing import ALARM, QUIET, WARNING
from node.report.header import FIRST_SERIES_NUMBER, file_under, new_uid, stub
from node.report.sr_document import observer, separate

PAGE_SERIES_NUMBER = FIRST_SERIES_NUMBER - 1
NOTE_SERIES_NUMBER = FIRST_SERIES_NUMBER + 198


def rejection_note(filing: Dataset, withdrawn: Sequence[Dataset]) -> Dataset:
    """A PACS that follows IHE's Imaging Object Change Management hides what it lists."""
    study_uid = reading.text(filing, "StudyInstanceUID")
    once = {each.SOPInstanceUID: each for each in withdrawn}
    rejected = [_rejected(study_uid, each) for each in once.values()]
    content = hd.ko.KeyObjectSelection(
        codes.DCM.RejectedForPatientSafetyReasons, rejected, observer_device_context=observer()
    )
    separate(content[0])
    note = hd.ko.KeyObjectSelectionDocument(
        evidence=rejected,
        content=content,
        series_instance_uid=new_uid(),
        series_number=NOTE_SERIES_NUMBER,
        sop_instance_uid=new_uid(),
        instance_number=1,
        manufacturer=reading.MANUFACTURER,
    )
    for item in note.ContentSequence:
        if "ReferencedSOPSequence" in item:  # TID 2010 gives a reference no purpose
            del item.ConceptNameCodeSequence
    file_under(note, filing, "AI WITHDRAWN: rejection note", datetime.now())
    return note


def withdrawn_page(filing: Dataset, withdrawn: Sequence[Dataset], cause: str) -> Dataset:
    """`cause` is drawn, so it must be Hyoid's own words and never a user's."""
    if not withdrawn:
        raise ValueError("nothing is withdrawn")
    now = datetime.now()
    paragraphs = [
        Paragraph("Do not use these results:", 52, bold=True),
        *(Paragraph(line, 44, WARNING, True) for line in _by_time(withdrawn)),
        Paragraph(cause, 40),
        Paragraph("If a report or a decision relied on them, review it."),
        Paragraph("Hyoid's results with another time are not affected."),
        Paragraph(f"Notice from Hyoid, written {now:%Y-%m-%d}", 30, QUIET),
    ]
    page = notice("AI WITHDRAWN", ALARM, paragraphs, PAGE_SERIES_NUMBER)
    file_under(page, filing, "AI WITHDRAWN: do not use the results listed", now)
    return page


def _rejected(study_uid: str, result: Dataset) -> Dataset:
    made = stub(study_uid, result.SeriesInstanceUID, result.SOPClassUID, result.SOPInstanceUID)
    if result.SOPClassUID not in (*SR_CLASSES, RTStructureSetStorage):
        made.Rows = made.Columns = None  # by which highdicom knows an image
    return made


def _by_time(withdrawn: Sequence[Dataset]) -> list[str]:
    """Every set has the same series numbers, so only the time tells it from its replacement."""
    series: dict[str, set[int]] = defaultdict(set)
    for result in withdrawn:
        day, time = date_in(result, "ContentDate"), time_in(result, "ContentTime")
        when = f"{day} {time:%H:%M:%S}" if day and time else "Time unknown"
        series[when].update(map(int, reading.numbers(result, "SeriesNumber")))
    return [
        f"{when}\nSeries {', '.join(map(str, sorted(numbers))) or 'unknown'}"
        for when, numbers in sorted(series.items())
    ]
