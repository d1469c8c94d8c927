"""Models that outline tumours, nodes or normal anatomy in a CT."""

from collections.abc import Callable
from typing import Any

from handlers.contract.finding import Question
from handlers.contract.task import Handler, Task
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, ModelKind, TrainingContext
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


class SegmenterKind(ModelKind[Any]):
    """Its bundles come from `hyoid models import`."""

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Handler:
        from handlers.kinds.segmenter.handler import SegmentingHandler

        return SegmentingHandler.load(bundle)

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        from handlers.kinds.segmenter.evaluation import evaluate

        return evaluate(model, run, context)


KIND = SegmenterKind()
