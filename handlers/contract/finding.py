"""What a handler gives: a value, in an envelope that is the same for every kind of value."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Generic, Protocol, TypeVar

from handlers.clinical.sites import Site


@dataclass(frozen=True)
class Question:
    """A clinical question, as a report puts it."""

    code: str
    """In Hyoid's private coding scheme: a prediction never takes the code of a clinician's."""
    wording: str


class Value(Protocol):
    """What a model found, such as a `Classification`."""

    kind: ClassVar[str]
    """The name of the module in `node.report.renderers` that shows such values."""

    @property
    def answer(self) -> str:
        """The value in a few words."""

    @property
    def label(self) -> str:
        """One of a few fixed words. Monitoring counts these to notice drift."""

    @property
    def claim(self) -> object:
        """What it asserts, as JSON. A later finding with another claim contradicts this one."""

    @property
    def numbers(self) -> Iterable[float]:
        """If any of these is not finite, the model has failed."""


V_co = TypeVar("V_co", bound=Value, covariant=True)


@dataclass(frozen=True)
class Finding(Generic[V_co]):
    """A model's answer to one question, with what a reader needs in order to judge it."""

    question: Question
    site: Site | None
    value: V_co
    inputs: str
    """What the answer is based on, in words."""
    assumptions: tuple[str, ...]
    performance: str
    """How the model did on patients that it had not seen."""
    remarks: tuple[str, ...] = ()
    """How to read this answer."""

    @property
    def answer(self) -> str:
        return self.value.answer


def percent(probability: float) -> str:
    """Never 0 or 100, as no model is that sure."""
    if probability < 0.005:
        return "<1%"
    return ">99%" if probability >= 0.995 else f"{probability:.0%}"


def counted(count: int, noun: str) -> str:
    """Such as "1 note" or "2 notes"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
