"""All that a handler may know about a study."""

from dataclasses import dataclass
from datetime import datetime

from handlers.contract.record import ClinicalRecord
from handlers.contract.sites import Site
from handlers.contract.volume import Volume
from models.locator.anatomy import Anatomy


@dataclass(frozen=True)
class Indication:
    site: Site
    stated_by: str


@dataclass(frozen=True)
class Case:
    volume: Volume
    anatomy: Anatomy
    indications: tuple[Indication, ...]
    record: ClinicalRecord
    """As of today. A model's input comes from `record_at_scan` alone."""
    scanned_at: datetime | None = None
    age_years: float | None = None
    sex: str | None = None

    @property
    def record_at_scan(self) -> ClinicalRecord:
        return self.record.as_of(self.scanned_at)
