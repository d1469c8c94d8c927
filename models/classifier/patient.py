"""A patient of a cohort, prepared as serving would prepare them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

from models.classifier.records import RecordRow
from models.grid import Array


@dataclass(frozen=True)
class TrainingPatient:
    id: str
    label: str
    scans: tuple[Array, ...] = ()
    """All are learnt from. The first is the one that is scored, as serving sees one."""
    record: RecordRow | None = None
    marks: tuple[bytes, ...] = ()
    """One for each image, to know it again by."""
    row: int = 0
    """In the cohort table. Reports name a patient by this alone."""
    site_id: str | None = None
    study_date: date | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    traits: Mapping[str, str] = field(default_factory=dict)
    """How the first scan was made."""
    readers: Mapping[str, str] = field(default_factory=dict)
    lesion: Array | None = None
    """A mask on the first scan's pixels. It judges heatmaps, and is never learnt from."""
    rescanned: Callable[[], Iterator[tuple[str, Array]]] = lambda: iter(())
    """The first scan as other protocols would have made it, each with its description."""
    has_burned_in_text: bool = False
    """Its images may then name the patient, and are never drawn."""

    @property
    def pixels(self) -> Array | None:
        return self.scans[0] if self.scans else None
