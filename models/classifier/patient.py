"""The input of classifier training."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np

from models.classifier.records import RecordRow
from models.grid import Array
from models.scratch import Kept


@dataclass(frozen=True)
class TrainingPatient:
    """A patient of a cohort, prepared in the same way as for serving."""

    id: str
    label: str
    scans: tuple[Kept, ...] = ()
    """Training uses every scan. Evaluation scores only the first, because serving reads one."""
    record: RecordRow | None = None
    marks: tuple[bytes, ...] = ()
    """A fingerprint of each image, to recognise it in another cohort."""
    row: int = 0
    """The row in the cohort table. Reports identify a patient only by this number."""
    age: float | None = None
    """From the table, or else from the images' header."""
    site_id: str | None = None
    study_date: date | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    traits: Mapping[str, str] = field(default_factory=dict)
    """How the first scan was made."""
    readers: Mapping[str, str] = field(default_factory=dict)
    lesion: Kept | None = None
    """A mask on the first scan's pixels. Heatmaps are scored by it, and some models learn it."""
    rescanned: Callable[[], Iterator[tuple[str, Array]]] = lambda: iter(())
    """The first scan as other protocols would have made it, each with its description."""
    has_burned_in_text: bool = False
    """If so, the images may name the patient, and are never drawn."""

    @property
    def pixels(self) -> Array | None:
        return np.asarray(self.scans[0]) if self.scans else None
