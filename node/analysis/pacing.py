"""Keeps a slow model or a large study from holding up other work, and shows a model's progress."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from node.analysis.isolation import ModelFailedError, PostponedError
from node.registry.model_info import ModelInfo

SLOW_SECONDS = 10.0
"""A model that has run for this long on one study is slow."""
STEPS_SECONDS = 1.0
"""Between two pauses in reading and locating a study. Most studies never come to the first."""
ESTIMATE_SECONDS = 20.0
"""A slow model is timed for this long before it is judged unable to finish."""
USABLE_SHARE = 0.9
"""Of the time limit. The rest is for the other models and the report."""


@dataclass(frozen=True)
class ModelProgress:
    """How far a slow model has got with one study."""

    model: str
    share: float
    seconds_left: float | None
    """None until its speed is known."""

    def __str__(self) -> str:
        told = f"{self.model} has done {math.floor(100 * self.share)}% of its work"
        if self.seconds_left is None:
            return told
        return f"{told}, with about {_in_minutes(self.seconds_left)} left"


@dataclass
class Pacer:
    """For one study. Its `follow` gives each model the function that it reports progress to."""

    pause: Callable[[ModelProgress | None], None] | None = None
    """Is called between a slow model's steps, and with None between a study's other steps.

    If there is no such function, slow models are postponed."""
    limit_seconds: float = math.inf
    """For the whole study, without the pauses."""
    slow_models: set[str] = field(default_factory=set)
    """The hashes of the models that have been slow. Studies may share it."""
    has_postponed: bool = False
    _began_at: float = field(default_factory=lambda: time.monotonic())
    _paused_at: float = 0.0

    def between_steps(self) -> None:
        if self.pause and (now := self._seconds()) - self._paused_at >= STEPS_SECONDS:
            self.pause(None)
            self._began_at += self._seconds() - now
            self._paused_at = now

    def follow(self, model: ModelInfo) -> Callable[[float], None]:
        model_began_at = self._seconds()
        first_step: tuple[float, float] | None = None

        def on_progress(share: float) -> None:
            nonlocal first_step
            now = self._seconds()
            # Speed is measured from the first step on, which leaves the preparation out.
            if share > 0 and first_step is None:
                first_step = now, share
            if share >= 1:
                return
            if is_slow := now - model_began_at >= SLOW_SECONDS:
                self.slow_models.add(model.sha256)
            if self.pause is None and model.sha256 in self.slow_models:
                self.has_postponed = True
                raise PostponedError("it waits for its turn, and a later report will have it")
            if self.pause is None or not is_slow:
                return
            left = None
            if first_step and share > first_step[1]:
                left = (now - first_step[0]) / (share - first_step[1]) * (1 - share)
                if now - first_step[0] >= ESTIMATE_SECONDS:
                    self._require_time_for(left)
            self.pause(ModelProgress(model.name, share, left))
            self._began_at += self._seconds() - now

        return on_progress

    def _seconds(self) -> float:
        return time.monotonic() - self._began_at

    def _require_time_for(self, seconds_left: float) -> None:
        if (needed := self._seconds() + seconds_left) > USABLE_SHARE * self.limit_seconds:
            raise ModelFailedError(
                f"it would take about {_in_minutes(needed)} on this machine, "
                f"and the limit is {_in_minutes(self.limit_seconds)}"
            )


def _in_minutes(seconds: float) -> str:
    return f"{max(1, round(seconds / 60))} min"
