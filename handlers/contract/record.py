"""What the patient's record says, and since when."""

from dataclasses import dataclass, replace
from datetime import date, datetime
from enum import StrEnum
from typing import Literal, Self, get_args

from handlers.contract.sites import Site

StagePart = Literal["t", "n", "m", "stage"]


class RecordStatus(StrEnum):
    MATCHED = "matched"
    NONE = "none"
    AMBIGUOUS = "ambiguous"
    MISMATCH = "mismatch"
    UNAVAILABLE = "unavailable"


@dataclass(frozen=True, kw_only=True)
class RecordItem:
    available_at: datetime | None
    """When it entered the record, which may be long after the day that it speaks of."""


@dataclass(frozen=True, kw_only=True)
class Cancer(RecordItem):
    site: Site
    code: str
    treated: bool = False
    """In remission, resolved or recurrent."""
    is_buccal: bool | None = None
    """None where the code does not say which part of the mouth."""


@dataclass(frozen=True, kw_only=True)
class DocumentedStage(RecordItem):
    part: StagePart
    value: str
    pathologic: bool = False
    ajcc_edition: int | None = None
    after_treatment: bool = False


@dataclass(frozen=True, kw_only=True)
class Note(RecordItem):
    text: str


@dataclass(frozen=True)
class ClinicalRecord:
    status: RecordStatus
    detail: str = ""
    """Why the status is what it is, in words that identify nobody."""
    birth_date: date | None = None
    sex: str | None = None
    cancers: tuple[Cancer, ...] = ()
    stages: tuple[DocumentedStage, ...] = ()
    notes: tuple[Note, ...] = ()

    def as_of(self, moment: datetime | None) -> Self:
        """Only what is known to have been there by then."""

        def known(item: RecordItem) -> bool:
            return bool(moment and item.available_at and item.available_at <= moment)

        return replace(
            self,
            cancers=tuple(filter(known, self.cancers)),
            stages=tuple(filter(known, self.stages)),
            notes=tuple(filter(known, self.notes)),
        )

    def documented(self, part: StagePart) -> DocumentedStage | None:
        """The latest pathologic value, else the latest clinical one."""
        return max(
            (stage for stage in self.stages if stage.part == part),
            key=lambda s: (s.pathologic, s.available_at.timestamp() if s.available_at else 0),
            default=None,
        )

    def documented_stages(self) -> list[DocumentedStage]:
        return [stage for part in get_args(StagePart) if (stage := self.documented(part))]
