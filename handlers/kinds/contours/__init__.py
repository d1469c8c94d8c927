"""The built-in model that measures contours which arrive with a study. It has no weights."""

from collections.abc import Callable
from typing import Any

from handlers.contract.finding import Question
from handlers.contract.task import Handler, Task
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, ModelKind, TrainingContext
from models.bundle import Bundle
from models.errors import HyoidError

TASK = Task(
    name="contours",
    purpose="Measure the contours in an RTSTRUCT or SEG that arrives with a study.",
    question=Question("MEAS_CONTOURS", "Measurements of contours"),
    kind="contours",
    rank=1,
    is_reported_without_model=False,
    reads_contours=True,
)


class ContoursKind(ModelKind[Any]):
    """It is a model so that a hospital approves, retires and withdraws it like any other."""

    uses_gpu = False

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Handler:
        from handlers.kinds.contours.handler import ContoursHandler

        return ContoursHandler(task.target(None, ()))

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        name = run.bundle.manifest.name
        raise HyoidError(
            f"{name} predicts nothing, so there is nothing to score. Run `hyoid analyze` on some "
            "of your own contoured studies, and compare its sizes with your planning system's. "
            f'Then run `hyoid models approve {name} --by "PERSON" --override "WHAT YOU CHECKED"`.'
        )


KIND = ContoursKind()
