"""What the benchmark measured, as text and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Self

from pydantic import BaseModel, SerializeAsAny


@dataclass(frozen=True)
class TimedRun:
    """One run of a piece of work. `megabytes` is its peak memory, above the idle level."""

    seconds: float
    stages: dict[str, float] = field(default_factory=dict)
    megabytes: float | None = None


class MedianAndRange(BaseModel):
    """One quantity over several runs."""

    median: float
    low: float
    high: float
    runs: list[float]

    @classmethod
    def of(cls, runs: list[float]) -> Self:
        return cls(median=median(runs), low=min(runs), high=max(runs), runs=runs)


class Timings(BaseModel):
    """The time and memory of one program over several runs of the same work."""

    name: str
    seconds: MedianAndRange
    stages: dict[str, float]
    peak_megabytes: MedianAndRange | None

    @classmethod
    def of(cls, runs: Sequence[TimedRun], name: str = "Hyoid") -> Self:
        stages = dict.fromkeys(stage for run in runs for stage in run.stages)
        peaks = [run.megabytes for run in runs if run.megabytes is not None]
        return cls(
            name=name,
            seconds=MedianAndRange.of([run.seconds for run in runs]),
            stages={stage: median(run.stages.get(stage, 0) for run in runs) for stage in stages},
            peak_megabytes=MedianAndRange.of(peaks) if peaks else None,
        )

    def lines(self) -> Iterator[str]:
        seconds, peak = self.seconds, self.peak_megabytes
        scale, unit = (1000, "ms") if seconds.median < 0.1 else (1, "s")
        middle, low, high = scale * seconds.median, scale * seconds.low, scale * seconds.high
        memory = f", peak {peak.median:.0f} MB ({peak.low:.0f} to {peak.high:.0f})" if peak else ""
        yield f"{self.name:<18}{middle:.2f} {unit} ({low:.2f} to {high:.2f}){memory}"
        if self.stages:
            yield " " * 18 + ", ".join(f"{name} {spent:.2f}" for name, spent in self.stages.items())


class BenchFigure(BaseModel):
    """One row of the report."""

    name: str
    hyoid: Timings
    note: str | None = None

    def lines(self) -> Iterator[str]:
        yield from self.hyoid.lines()
        if self.note:
            yield self.note


class MissingFigure(BaseModel):
    """A measurement that gave no figure, and why."""

    name: str
    reason: str


class BenchReport(BaseModel):
    """All that one run of the benchmark found."""

    standard: bool
    repeats: int
    slices: int
    machine: dict[str, str]
    versions: dict[str, str]
    figures: list[SerializeAsAny[BenchFigure]] = []
    not_measured: list[MissingFigure] = []
    failed: list[MissingFigure] = []

    def lines(self) -> Iterator[str]:
        yield f"Medians and ranges. Runs for each: {self.repeats}. Slices: {self.slices}."
        if not self.standard:
            yield "These are NOT the standard figures, which need 300 slices and 5 runs or more."
        yield from (f"  {name:<18}{value}" for name, value in self.machine.items())
        yield f"  {'versions':<18}" + ", ".join(map(" ".join, self.versions.items()))
        for figure in self.figures:
            yield f"\n{figure.name}"
            yield from (f"  {line}" for line in figure.lines())
        for state, missing in (("not measured", self.not_measured), ("FAILED", self.failed)):
            yield from (f"\n{each.name}\n  {state}: {each.reason}" for each in missing)
