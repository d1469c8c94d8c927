"""A survival estimate. It is no `Finding`, so that it cannot reach the summary by mistake."""

from dataclasses import dataclass

from handlers.contract.finding import Question, percent
from handlers.contract.sites import Site

TOO_FEW = "too few inputs"
QUESTION = Question("SURVIVAL", "Predicted overall survival")


@dataclass(frozen=True)
class Chance:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {percent(self.low)} to {percent(self.high)})"


@dataclass(frozen=True)
class Prognosis:
    site: Site
    clock_start: str
    survival: dict[int, Chance]
    """By years from the clock's start."""
    probabilities: dict[str, float]
    """Of each of the six lengths of survival."""
    inputs: tuple[str, ...]
    missing: tuple[str, ...]
    conversions: tuple[str, ...]
    rules: tuple[str, ...]
    drivers: tuple[str, ...]
    assumptions: tuple[str, ...]
    performance: str

    @property
    def label(self) -> str:
        return max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def answer(self) -> str:
        return "; ".join(f"{years} years {chance}" for years, chance in self.survival.items())
