"""A model's name, task and state. Imports no NumPy, so that `hyoid status` starts quickly."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

SURVIVAL = "survival"
CONTOURS = "contours"
BRIEF = "brief"
LOCATOR = "locator"
BUILT_IN = (CONTOURS, BRIEF)
"""These have no weights and predict nothing. Each is the name of a model, and of its task."""
IS_SHIPPED = "shipped"


class ModelState(StrEnum):
    """How far a model is trusted. It decides which destinations get its results."""

    DEMO = "demo"
    SHADOW = "shadow"
    APPROVED = "approved"
    RETIRED = "retired"


@dataclass(frozen=True)
class ModelInfo:
    """One version of a model, as the node knows it."""

    name: str
    task: str
    sha256: str
    state: ModelState
    note: str = ""
    approved_since: float | None = None
    """From when a model of this name has been approved without a break, in node time."""
    review_on: date | None = None
    local_test: str = ""
    """What a report says of its test at this hospital, or of the grounds for its approval."""
    is_calibrated: bool = False
    """A survival model's latest test at this hospital showed acceptable calibration."""
    earlier_locator: str = ""
    """The hash of the locator that it was approved with, if that is no longer the current one."""
    failure: str = field(default="", compare=False)
    """Why it recently failed to load or to run."""

    @property
    def version(self) -> str:
        return self.sha256[:12]

    def is_for(self, came_at: float) -> bool:
        """False for a study that arrived before the model was approved."""
        return (self.approved_since or 0) <= came_at


def least_trusted(models: Sequence[ModelInfo]) -> ModelState:
    """The state of a report that is made from all these models."""
    states = {model.state for model in models} or {ModelState.SHADOW}
    order = (ModelState.DEMO, ModelState.SHADOW)
    return next((state for state in order if state in states), ModelState.APPROVED)
