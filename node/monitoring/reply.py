"""What a model said of one patient, and the truth. Evaluations and live studies both give these."""

from pydantic import BaseModel


class Reply(BaseModel):
    label: str | None = None
    """None where the model abstained."""
    possible: list[str] = []
    probabilities: dict[str, float] = {}
    truth: str | None = None
    traits: dict[str, str] = {}
