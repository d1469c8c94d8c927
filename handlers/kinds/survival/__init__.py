"""Models that estimate overall survival from the chart."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from handlers.contract.prognosis import QUESTION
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
    name="survival",
    purpose="Learn overall survival from a table of facts, and cross-validate it.",
    question=QUESTION,
    kind="survival",
    output=Output.PROGNOSIS,
)


class SurvivalOptions(TrainOptions):
    """The options of `hyoid train survival`."""

    test: Path | None = Field(default=None, description="A table of other patients to score it on.")
    moment: Literal["before-treatment", "after-surgery"] | None = Field(
        default=None,
        description="When it is used. By default, after surgery if most rows have pathology.",
    )
    treatment: str = Field(
        default="", description='What the cohort was given: reports say "Assumes ...".'
    )
    clock: str = Field(
        default="", description="What the months are counted from: diagnosis or surgery."
    )
    preset: Literal["default", "paper"] = Field(
        default="default", description="Hyoid's recipe, or the paper's."
    )


class SurvivalKind(ModelKind[SurvivalOptions]):
    """Its handler gives a `Prognosis`, which only some destinations may see."""

    options = SurvivalOptions
    uses_gpu = False

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Any:
        from handlers.kinds.survival.handler import SurvivalHandler
        from handlers.kinds.survival.trained import TrainedSurvival

        return SurvivalHandler(TrainedSurvival.read(bundle))

    def train(
        self, run: TrainingRun, options: SurvivalOptions, context: TrainingContext
    ) -> tuple[Bundle, None]:
        from handlers.kinds.survival.training import train

        return train(run, options, context), None

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        from handlers.kinds.survival.training import evaluate

        return evaluate(run.bundle, run.cohort, context, run.unseen_only).for_the_node(run.bundle)


KIND = SurvivalKind()
