"""Whether something has become commoner in the latest studies than it was in a reference."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from scipy import stats

WINDOWS = (5, 10, 20, 40)
"""A short one sees a sudden change soon, and a long one a partial change."""
SIGNIFICANCE = 0.002
"""Strict, as the test is repeated after every study, for every trait."""
LEAST_RISE = 0.25
LEAST_REFERENCE, OWN_REFERENCE = 10, 20


@dataclass(frozen=True)
class Rise:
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
    reference: Sequence[str]
    stream: Sequence[str]
    """Oldest first."""
    is_own_reference: bool

    @classmethod
    def of(cls, evaluated: Sequence[str], live: Sequence[str]) -> "Comparison":
        """With too little from an evaluation, the first live studies are the reference."""
        if len(evaluated) >= LEAST_REFERENCE:
            return cls(evaluated, live, False)
        return cls(live[:OWN_REFERENCE], live[OWN_REFERENCE:], True)

    @property
    def recent(self) -> Sequence[str]:
        return self.stream[-WINDOWS[-1] :]

    @property
    def is_tested(self) -> bool:
        return len(self.stream) >= WINDOWS[0]

    def rise(self, of: Collection[str] | None = None) -> Rise | None:
        """The surest of those that are large, and significant after Bonferroni's correction."""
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
        return surest if surest and surest.chance * len(tests) < SIGNIFICANCE else None
