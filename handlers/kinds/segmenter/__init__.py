"""Models that outline tumours, nodes or normal anatomy in a CT."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field

from handlers.contract.finding import Question
from handlers.contract.task import Handler, Task
from handlers.kinds.common.protocol import (
    Evaluation,
    EvaluationRun,
    ModelKind,
    TrainingContext,
    TrainingRun,
    TrainOptions,
)
from models.bundle import Bundle
from models.segmenter.settings import SEGMENTATION

TASK = Task(
    name=SEGMENTATION,
    purpose="Outline and measure tumours, nodes or normal anatomy.",
    question=Question("PRED_OUTLINES", "Outlines and measurements"),
    kind="segmenter",
    rank=2,
    is_reported_without_model=False,
)


class SegmenterOptions(TrainOptions):
    """The options of `hyoid train segmentation`."""

    manifest: Path | None = Field(
        default=None, description="A TOML file with the title, the sites and each mask's role."
    )
    minutes: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="The time for the whole command: reading, learning and the test.",
    )
    steps: int | None = Field(
        default=None, ge=1, description="Training steps. Without --minutes, the default is 20000."
    )


class SegmenterKind(ModelKind[SegmenterOptions]):
    """Its bundles come from `hyoid train segmentation` or `hyoid models import`."""

    options = SegmenterOptions

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Handler:
        from handlers.kinds.segmenter.handler import SegmentingHandler

        return SegmentingHandler.load(bundle)

    def train(
        self, run: TrainingRun, options: SegmenterOptions, context: TrainingContext
    ) -> tuple[Bundle, Evaluation | None]:
        from handlers.kinds.segmenter.training import train

        return train(run, options, context)

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        from handlers.kinds.segmenter.evaluation import evaluate

        return evaluate(model, run, context)


KIND = SegmenterKind()
