"""What an evaluation gives the node, so that a person can decide whether to approve a model."""

from datetime import date

from pydantic import BaseModel, Field

CHANCE = 0.5
"""The AUC, and the C-index, of a guess."""
LEAST_OF_A_CLASS = 10
"""Fewer patients than this show nothing about a model."""


class PredictionOutcome(BaseModel):
    """What a model said of one patient, in an evaluation or on a live study, and the truth."""

    label: str | None = None
    """None where the model abstained."""
    possible: list[str] = []
    probabilities: dict[str, float] = {}
    truth: str | None = None
    traits: dict[str, str] = {}
    volumes_ml: dict[str, float] = {}
    """For outlines, the total of each structure that was drawn."""

    def add_volume(self, name: str, ml: float) -> None:
        self.volumes_ml[name] = self.volumes_ml.get(name, 0.0) + ml


class Evidence(BaseModel):
    """One evaluation of one version of a model."""

    made_on: date = Field(default_factory=date.today)
    by: str = ""
    data: str
    cases: dict[str, int]
    """The patients of each class who were given an answer."""
    is_of_outlines: bool = False
    """Then `cases` has the assessed patients who have each structure."""
    headline: str
    beats_chance: bool
    shortfall: str = ""
    """How a segmenter fell below the floor, in structures that had enough patients to tell."""
    calibration_fault: str | None = None
    """For a survival model: empty if its calibration was acceptable, and None if not checked."""
    flaw: str = ""
    """Why it does not count as a held-out test of this version."""
    locator: str | None = None
    """The hash of the locator that it was made with, if any."""
    results: str
    """In Markdown."""
    replies: list[PredictionOutcome] = []

    @property
    def counts(self) -> str:
        return ", ".join(f"{name}: {number}" for name, number in self.cases.items())

    def describe(self) -> str:
        return f"{self.data}, on {self.made_on} ({self.counts}): {self.headline}"

    def why_no_test(self, least: int, locator: str) -> str:
        """Why an approval cannot be based on it. Empty if one can."""
        if self.flaw:
            return self.flaw
        if self.locator not in (None, locator):
            return "it was made with another locator"
        if min(self.cases.values()) >= least:
            return ""
        if self.is_of_outlines:
            return (
                f"each structure needs {least} assessed patients who have it contoured. Contour "
                "more, or make the model again with only the labels that you can test"
            )
        return f"each class needs {least} patients with an answer"
