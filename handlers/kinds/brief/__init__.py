"""The built-in model that sums up the patient's chart. It has no weights."""

from collections.abc import Callable
from typing import Any

from handlers.contract.finding import Question
from handlers.contract.task import Handler, Output, Task
from handlers.kinds.common.protocol import Evaluation, EvaluationRun, ModelKind, TrainingContext
from models.bundle import Bundle
from models.errors import HyoidError

TASK = Task(
    name="brief",
    purpose="Sum up what the chart says about the cancer, for whoever reads the scan.",
    question=Question("CLINICAL_BRIEF", "Clinical brief"),
    kind="brief",
    output=Output.BRIEF,
    is_reported_without_model=False,
)


class BriefKind(ModelKind[Any]):
    """It is a model so that a hospital approves, retires and withdraws it like any other."""

    uses_gpu = False

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Handler:
        from handlers.kinds.brief.handler import BriefHandler

        return BriefHandler(task.target(None, ()))

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        name = run.bundle.manifest.name
        raise HyoidError(
            f"{name} predicts nothing, so there is nothing to score. Compare some of its briefs in "
            "the console with your patients' charts. Then run "
            f'`hyoid models approve {name} --by "PERSON" --override "WHAT YOU CHECKED"`.'
        )


KIND = BriefKind()
