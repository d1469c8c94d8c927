"""A survival estimate. It is not a `Finding`, so that it cannot reach the summary by mistake."""

from dataclasses import dataclass

from handlers.clinical.sites import Site
from handlers.contract.finding import Question, percent
from handlers.errors import NotAssessedError

QUESTION = Question("SURVIVAL", "Predicted overall survival")


class TooFewInputsError(NotAssessedError):
    """The chart lacks inputs that may yet be entered, such as the stage."""

    def __init__(self, what: str) -> None:
        super().__init__(f"too few inputs: {what}")


@dataclass(frozen=True)
class Chance:
    """A probability of being alive, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.value)} (95% interval {percent(self.low)} to {percent(self.high)})"


@dataclass(frozen=True)
class Prognosis:
    """One model's estimate of overall survival, with its inputs and assumptions."""

    site: Site
    clock_start: str
    survival: dict[int, Chance]
    """By years from the clock's start. Empty where there is a risk group."""
    probabilities: dict[str, float]
    """Of each of the six lengths of survival. Empty where there is a risk group."""
    inputs: tuple[str, ...]
    missing: tuple[str, ...]
    conversions: tuple[str, ...]
    drivers: tuple[str, ...]
    """The main factors, and what each did to the estimate."""
    assumptions: tuple[str, ...]
    performance: str
    risk_group: str | None = None
    """In place of percentages, from a model whose percentages are known to be wrong."""

    @property
    def label(self) -> str:
        return self.risk_group or max(self.probabilities, key=self.probabilities.__getitem__)

    @property
    def answer(self) -> str:
        if self.risk_group:
            return f"{self.risk_group} (of three groups: lower, intermediate and higher)"
        return "; ".join(f"{years} years {chance}" for years, chance in self.survival.items())
