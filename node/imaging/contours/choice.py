"""Chooses which of a study's RTSTRUCT and SEG files are measured, and credits each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, time
from typing import TypeVar

from pydicom import Dataset

from handlers.contract.finding import counted
from models.segmenter.settings import Role
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import ContourFile, Roi, name_in, uids_in
from node.imaging.contours.opening import contour_modality, open_contours
from node.imaging.contours.roles import Meaning, is_an_unread_gtv, meaning_of
from node.imaging.identity import date_in, time_in
from node.imaging.parsing import UnreadableError
from node.imaging.reading import MANUFACTURER, DicomFile, is_own_result, items, text
from node.imaging.series_choice import series_name

MOST_MEASURED = 4
MOST_OPENED = 100
TIED = "it has different versions with the same date and time, so the latest is not known"

File = TypeVar("File", DicomFile, ContourFile)


@dataclass(frozen=True, eq=False, repr=False)
class ChosenFile:
    """An RTSTRUCT or SEG, with the ROIs in it that have a role."""

    header: Dataset
    contours: ContourFile | None = None
    """None if it is damaged."""
    fault: str = ""
    meanings: dict[Roi, Meaning] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    unread_gtvs: int = 0
    """How many of the ROIs with no role may be lesions."""

    @property
    def has_lesions(self) -> bool:
        return any(each.role != Role.ANATOMY for each in self.meanings.values())


def contour_files(files: Iterable[DicomFile]) -> list[DicomFile]:
    """Without Hyoid's own, even if a PACS has put its name in place of the manufacturer's."""
    return [
        each
        for each in files
        if contour_modality(each.header)
        and not is_own_result(each.header)
        and text(each.header, "ManufacturerModelName") != MANUFACTURER
    ]


def newest_first(files: Iterable[File]) -> list[File]:
    return sorted(
        files, key=lambda e: (_made_at(e.header), text(e.header, "SOPInstanceUID")), reverse=True
    )


def choose_files(files: Sequence[DicomFile], settings: ContoursSection) -> list[ChosenFile]:
    """Those with a lesion come first, and then the newest. One with no role in it is left out."""
    usable = newest_first(contour_files(files))
    opened = [_opened(each, settings) for each in usable[:MOST_OPENED]]
    chosen: list[ChosenFile] = []
    for each in opened:
        if any(replaces(other, each) and not replaces(each, other) for other in opened):
            continue
        if replaced := sum(bool(e.meanings) and replaces(each, e) for e in opened):
            note = f"This file replaces {counted(replaced, 'earlier version')}."
            each = replace(each, notes=(note,))
            if not (each.meanings or each.fault):  # so that the earlier result does not stand
                each = replace(each, fault="it replaces earlier contours, and has none with a role")
        if text(each.header, "ApprovalStatus") == "REJECTED":
            if not replaced:
                continue
            each = replace(each, fault="the latest version of these contours is marked as rejected")
        if twin := next((other for other in chosen if _are_tied(each, other)), None):
            if items(each.header, "ROIContourSequence") != items(twin.header, "ROIContourSequence"):
                chosen[chosen.index(twin)] = replace(twin, fault=TIED)
        elif each.meanings or each.fault:
            chosen.append(each)
    chosen.sort(key=lambda each: (not each.has_lesions, bool(each.fault)))
    if more := len(chosen[MOST_MEASURED:]) + len(usable[MOST_OPENED:]):
        note = f"Not measured: {counted(more, 'more file')} of contours, past the limit."
        chosen = [replace(each, notes=(*each.notes, note)) for each in chosen[:MOST_MEASURED]]
    return chosen


def _opened(file: DicomFile, settings: ContoursSection) -> ChosenFile:
    try:
        contours = open_contours(file)
    except UnreadableError as fault:
        return ChosenFile(file.header, fault=str(fault))
    meanings = {roi: found for roi in contours.rois if (found := meaning_of(roi, settings))}
    unread = sum(roi not in meanings and is_an_unread_gtv(roi, settings) for roi in contours.rois)
    return ChosenFile(file.header, contours, meanings=meanings, unread_gtvs=unread)


def replaces(new: ChosenFile, old: ChosenFile) -> bool:
    """It says so, or it is a later save of the same contours on the same series."""
    named = uids_in(
        items(new.header, "PredecessorStructureSetSequence"), "ReferencedSOPInstanceUID"
    )
    if new is not old and text(old.header, "SOPInstanceUID") in named:
        return _made_at(new.header) >= _made_at(old.header)
    is_later = _made_at(new.header) > _made_at(old.header) > (datetime.min,) * 2
    return is_later and _are_versions(new, old)


def _are_tied(one: ChosenFile, other: ChosenFile) -> bool:
    """Two versions of a structure set, of which neither is known to be the later."""
    return contour_modality(one.header) == "RTSTRUCT" and _are_versions(one, other)


def _are_versions(one: ChosenFile, other: ChosenFile) -> bool:
    if not (one.contours and other.contours) or _label(one.header) != _label(other.header):
        return False
    names = {each.name for each in one.contours.rois}
    is_on_same_series = one.contours.series_uids == other.contours.series_uids
    return is_on_same_series and any(each.name in names for each in other.contours.rois)


def _label(header: Dataset) -> tuple[str, ...]:
    if contour_modality(header) == "RTSTRUCT":
        return (text(header, "StructureSetLabel"),)
    return tuple(
        text(header, e) for e in ("ContentLabel", "SeriesDescription", "ContentCreatorName")
    )


def _made_at(header: Dataset) -> tuple[datetime, datetime]:
    """When its contours were saved, and when the file was written."""
    levels = ("StructureSet", "Content", "Series", "InstanceCreation")
    moments = [
        datetime.combine(day, time_in(header, f"{level}Time") or time.min)
        for level in levels
        if (day := date_in(header, f"{level}Date"))
    ]
    return (moments[0], moments[-1]) if moments else (datetime.min, datetime.min)


def made_at(header: Dataset) -> datetime | None:
    moment = _made_at(header)[0]
    return moment if moment.year > 1900 else None


def file_name(header: Dataset) -> str:
    """Such as "RTSTRUCT series 4"."""
    return f"{contour_modality(header)} {series_name(header)}"


def credit_for(header: Dataset) -> str:
    """Labels and descriptions are left out, because people put their own names in them."""
    moment = made_at(header)
    credit = f"{file_name(header)} of {moment.date()}" if moment else file_name(header)
    people = ("PatientName", "PatientID", "OperatorsName", "ContentCreatorName", "ReviewerName")
    personal = {word for each in people for word in _words(text(header, each))}
    for keyword in ("ManufacturerModelName", "Manufacturer"):
        software = name_in(header, keyword)
        if re.fullmatch(r"[\w .,()/+-]{2,40}", software) and not personal & _words(software):
            return f"{credit}, made with {software.rstrip('.')}"
    return credit


def _words(written: str) -> set[str]:
    return set(re.findall(r"[^\W_]{2,}", written.casefold()))
