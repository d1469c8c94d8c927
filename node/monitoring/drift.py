"""Drift: whether a scanner, protocol, answer or size has become commoner than in a reference."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from pydicom import Dataset
from scipy import stats

from node.analysis.result import Exam
from node.imaging.reading import text
from node.imaging.technique import Attributes, Technique, attributes_by_frame

T = TypeVar("T")

WINDOWS = (5, 10, 20, 40)
"""A short one sees a sudden change soon, and a long one a partial change."""
SIGNIFICANCE = 0.002
"""Strict, as the test is repeated after every study, for every trait."""
LEAST_RISE = 0.25
LEAST_REFERENCE, OWN_REFERENCE = 10, 20


@dataclass(frozen=True)
class Rise:
    """How often a value occurs in the latest studies, and how often it did in the reference."""

    value: str
    count: int
    among: int
    count_before: int
    among_before: int

    @property
    def size(self) -> float:
        return self.count / self.among - self.count_before / self.among_before

    @property
    def chance(self) -> float:
        """Fisher's exact test, one-sided."""
        everyone, with_it = self.among + self.among_before, self.count + self.count_before
        return float(stats.hypergeom.sf(self.count - 1, everyone, with_it, self.among))

    def describe(self) -> str:
        before = f"{self.count_before} of {self.among_before}"
        return f"{self.value} in {self.count} of the last {self.among}, against {before}"


@dataclass(frozen=True)
class Comparison:
    """One property of the live studies, such as the scanner, beside its reference values."""

    reference: Sequence[str]
    stream: Sequence[str]
    """Oldest first."""
    is_own_reference: bool

    @classmethod
    def of(cls, evaluated: Sequence[str], live: Sequence[str]) -> "Comparison":
        return cls(*_reference_and_stream(evaluated, live))

    @property
    def recent(self) -> Sequence[str]:
        return self.stream[-WINDOWS[-1] :]

    @property
    def is_tested(self) -> bool:
        return len(self.stream) >= WINDOWS[0]

    def rise(self, of: Collection[str] | None = None, comparisons: int = 1) -> Rise | None:
        """The clearest rise that is large, and significant after Bonferroni's correction.

        `comparisons` is how many like this one can raise the same alert.
        """
        before = Counter(self.reference)
        sizes = {min(size, len(self.stream)) for size in WINDOWS} if self.is_tested else set()
        tests = [
            Rise(value, count, size, before[value], len(self.reference))
            for size in sorted(sizes)
            for value, count in Counter(self.stream[-size:]).items()
            if of is None or value in of
        ]
        large = (each for each in tests if each.size >= LEAST_RISE)
        surest = min(large, key=lambda each: each.chance, default=None)
        is_sure = surest and surest.chance * len(tests) * comparisons < SIGNIFICANCE
        return surest if is_sure else None


def _reference_and_stream(
    evaluated: Sequence[T], live: Sequence[T]
) -> tuple[Sequence[T], Sequence[T], bool]:
    """With too little from an evaluation, the first live studies are the reference."""
    if len(evaluated) >= LEAST_REFERENCE:
        return evaluated, live, False
    return live[:OWN_REFERENCE], live[OWN_REFERENCE:], True


NOT_OUTLINED = "not outlined"
LEAST_CHANGE = 0.1
"""A volume within this share of the reference's median is usual, however alike those were."""


def volume_drift(
    evaluated: Sequence[float], live: Sequence[float], structures: int = 1
) -> tuple[Comparison, Rise | None]:
    """Sorts one structure's volumes by the reference's quartiles. 0 mL means not outlined."""
    reference, stream, is_own_reference = _reference_and_stream(evaluated, live)
    low, middle, high = np.percentile([ml for ml in reference if ml] or [0], (25, 50, 75))
    low, high = min(low, middle * (1 - LEAST_CHANGE)), max(high, middle * (1 + LEAST_CHANGE))
    small, large = f"under {low:.1f} mL", f"over {high:.1f} mL"

    def band(ml: float) -> str:
        if not ml:
            return NOT_OUTLINED
        return small if ml < low else large if ml > high else f"{low:.1f} to {high:.1f} mL"

    compared = Comparison([*map(band, reference)], [*map(band, stream)], is_own_reference)
    return compared, compared.rise((small, large, NOT_OUTLINED), structures)


SCANNER = "scanner"
NOT_STATED = "not stated"
LONGEST = 64


def scanner_of(header: Dataset) -> str:
    return f"{text(header, 'Manufacturer')} {text(header, 'ManufacturerModelName')}".strip()


def traits_of(exam: Exam | None) -> dict[str, str]:
    """How the images were made. Empty for images that did not come from DICOM."""
    if exam is None or (header := exam.header) is None:
        return {}
    found = {SCANNER: scanner_of(header)}
    if scan := exam.scan:
        technique = Technique.of(next(attributes_by_frame(header), Attributes(header, {})))
        found |= {
            "kernel": technique.kernel.replace("\\", " "),
            "slice thickness": f"{scan.volume.thickness_mm:.1f} mm",
            "tube voltage": f"{technique.kilovolts:.0f} kV" if technique.kilovolts else "",
            "contrast": {True: "given", False: "none", None: ""}[scan.has_contrast],
        }
    return {name: " ".join(value.split())[:LONGEST] or NOT_STATED for name, value in found.items()}
