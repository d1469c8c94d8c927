"""The model that finds the larynx and mandible, which the other CT models need first."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from handlers.contract.finding import Question
from handlers.contract.task import Output, Task
from handlers.kinds.common.protocol import (
    Evaluation,
    EvaluationRun,
    ModelKind,
    TrainingContext,
    TrainingRun,
    TrainOptions,
)
from models.bundle import Bundle

TASK = Task(
    name="locator",
    purpose="Learn to find the larynx and mandible.",
    question=Question("ANATOMY", "Where the anatomy is"),
    kind="locator",
    output=Output.ANATOMY,
)


class LocatorOptions(TrainOptions):
    """The options of `hyoid train locator`."""

    test: Path | None = Field(
        default=None, description="A table of unseen patients to score it on."
    )
    steps: int | None = Field(
        default=None, ge=1, description="Training steps. The default is 5000."
    )


class LocatorKind(ModelKind[LocatorOptions]):
    """A locator is not approved alone, but with each model that uses it."""

    options = LocatorOptions

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Any:
        from models.locator.locator import Locator

        return Locator.load(bundle)

    def train(
        self, run: TrainingRun, options: LocatorOptions, context: TrainingContext
    ) -> tuple[Bundle, None]:
        from handlers.kinds.locator.training import train

        return train(run, options, context), None

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        from handlers.kinds.locator.training import evaluate

        return evaluate(model, run.cohort, context)


KIND = LocatorKind()
