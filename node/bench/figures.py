"""What was measured, and how it is told."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from pydantic import BaseModel, computed_field

from node.base.progress import progress

HYOID = "Hyoid"


@dataclass(frozen=True)
class Run:
    seconds: float
    stages: dict[str, float] = field(default_factory=dict)
    megabytes: float | None = None
    """At its peak, above what the same processes held when they were ready and idle."""


class Spread(BaseModel):
    median: float
    low: float
    high: float
    runs: list[float]

    @classmethod
    def of(cls, runs: list[float]) -> Self:
        return cls(median=median(runs), low=min(runs), high=max(runs), runs=runs)


class Side(BaseModel):
    name: str
    seconds: Spread
    stages: dict[str, float]
    peak_megabytes: Spread | None

    @classmethod
    def of(cls, name: str, runs: Sequence[Run]) -> Self:
        stages = dict.fromkeys(stage for run in runs for stage in run.stages)
        peaks = [run.megabytes for run in runs if run.megabytes is not None]
        return cls(
            name=name,
            seconds=Spread.of([run.seconds for run in runs]),
            stages={stage: median(run.stages.get(stage, 0) for run in runs) for stage in stages},
            peak_megabytes=Spread.of(peaks) if peaks else None,
        )

    def lines(self) -> Iterator[str]:
        seconds, peak = self.seconds, self.peak_megabytes
        scale, unit = (1000, "ms") if seconds.median < 0.1 else (1, "s")
        middle, low, high = (scale * each for each in (seconds.median, seconds.low, seconds.high))
        memory = f", peak {peak.median:.0f} MB ({peak.low:.0f} to {peak.high:.0f})" if peak else ""
        yield f"{self.name:<18}{middle:.2f} {unit} ({low:.2f} to {high:.2f}){memory}"
        if self.stages:
            yield " " * 18 + ", ".join(f"{name} {spent:.2f}" for name, spent in self.stages.items())


class Mark(BaseModel):
    level: str
    target: str
    met: bool


class Figure(BaseModel):
    name: str
    hyoid: Side
    peer: Side | None = None
    paper: str | None = None
    """The paper's own figure, on its own hardware."""
    probability_difference: float | None = None
    marks: list[Mark] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ratio(self) -> float | None:
        """Hyoid's time over its peer's."""
        return self.hyoid.seconds.median / self.peer.seconds.median if self.peer else None

    def must_reach(self, target: str, met: bool) -> Self:
        self.marks.append(Mark(level="must reach", target=target, met=met))
        return self

    def goal(self, target: str, met: bool) -> Self:
        self.marks.append(Mark(level="goal", target=target, met=met))
        return self

    def is_within(self, ratio: float) -> bool:
        return self.ratio is not None and self.ratio <= ratio

    def lines(self) -> Iterator[str]:
        yield from self.hyoid.lines()
        if self.peer and self.ratio:
            yield from self.peer.lines()
            faster = f", or {1 / self.ratio:.1f} x faster" * (self.ratio < 1)
            yield f"{'ratio':<18}{self.ratio:.2f} x the time{faster}"
        if self.paper:
            yield f"{'the paper reports':<18}{self.paper}"
        if self.probability_difference is not None:
            yield f"{'probabilities':<18}differ by {self.probability_difference:.4f} at most"
        for mark in self.marks:
            yield f"{mark.level:<18}{mark.target}: {'met' if mark.met else 'NOT met'}"


class Gap(BaseModel):
    name: str
    reason: str


class Report(BaseModel):
    standard: bool
    repeats: int
    slices: int
    machine: dict[str, str]
    versions: dict[str, str]
    figures: list[Figure] = []
    not_measured: list[Gap] = []
    failed: list[Gap] = []

    def lines(self) -> Iterator[str]:
        yield f"Medians of {self.repeats}, with the range; a phantom of {self.slices} slices."
        if not self.standard:
            yield "These are NOT the standard figures, which take 300 slices and 5 repeats or more."
        yield from (f"  {name:<18}{value}" for name, value in self.machine.items())
        yield f"  {'versions':<18}" + ", ".join(map(" ".join, self.versions.items()))
        for figure in self.figures:
            yield f"\n{figure.name}"
            yield from (f"  {line}" for line in figure.lines())
        for state, gaps in (("not measured", self.not_measured), ("FAILED", self.failed)):
            yield from (f"\n{gap.name}\n  {state}: {gap.reason}" for gap in gaps)


def interleaved(title: str, repeats: int, *sides: Callable[[], Run]) -> list[Sequence[Run]]:
    """In turn, so that whatever else slows the machine falls on all alike."""
    rounds = []
    with progress(title, repeats) as advance:
        for done in range(1, repeats + 1):
            rounds.append([side() for side in sides])
            advance(done)
    return list(zip(*rounds, strict=True))
