"""Reads from a header whose study it is, and when it was acquired."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Self

from pydicom import Dataset

from node.imaging.reading import text

YEARS_IN = {"Y": 1.0, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}


@dataclass(frozen=True, repr=False)
class Identity:
    """Who the images say the patient is. It has no repr, so that it cannot reach a log."""

    patient_id: str
    issuer: str
    name: str
    birth_date: date | None
    sex: str | None
    """`male` or `female`, or None."""
    accession: str = ""
    studied_on: date | None = None

    @classmethod
    def of(cls, header: Dataset) -> Self:
        return cls(
            patient_id=text(header, "PatientID"),
            issuer=text(header, "IssuerOfPatientID"),
            name=text(header, "PatientName").rstrip("^= ").casefold(),
            birth_date=date_in(header, "PatientBirthDate"),
            sex={"M": "male", "F": "female"}.get(text(header, "PatientSex").upper()),
            accession=text(header, "AccessionNumber"),
            studied_on=date_in(header, "StudyDate"),
        )


def disagreement(identities: set[Identity]) -> str | None:
    """The first field in which a study's instances differ. Of empty values, only an ID counts."""
    if len({each.patient_id for each in identities}) > 1:
        return "ID"
    for field in ("issuer", "name", "birth_date", "sex"):
        if len({getattr(each, field) for each in identities} - {None, ""}) > 1:
            return field.replace("_", " ")
    return None


def date_in(header: Dataset, keyword: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text(header, keyword).replace(".", ""))
    return None


def time_in(header: Dataset, keyword: str) -> time | None:
    with suppress(ValueError):
        return time.fromisoformat(text(header, keyword)).replace(tzinfo=None)
    return None


def scanned_at(header: Dataset) -> datetime | None:
    """Uses the node's time zone unless the images give one, and midnight if they give no time."""
    for level in ("Study", "Series", "Acquisition"):
        if (day := date_in(header, f"{level}Date")) and day.year > 1900:
            moment = datetime.combine(day, time_in(header, f"{level}Time") or time.min)
            with suppress(ValueError):
                zone = datetime.strptime(text(header, "TimezoneOffsetFromUTC"), "%z").tzinfo
                return moment.replace(tzinfo=zone)
            with suppress(ValueError, OverflowError):
                return moment.astimezone()
    return None


def age_years(header: Dataset, recorded_birth_date: date | None = None) -> float | None:
    """The age at the scan, from a birth date or else from Patient's Age."""
    born = date_in(header, "PatientBirthDate") or recorded_birth_date
    if born and (scan := scanned_at(header)):
        return scan.year - born.year - ((scan.month, scan.day) < (born.month, born.day))
    if stated := re.fullmatch(r"(\d{1,3})([YMWD])", text(header, "PatientAge")):
        return int(stated[1]) * YEARS_IN[stated[2]]
    return None
