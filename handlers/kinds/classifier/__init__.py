"""Models that choose among classes, from images, notes or both."""

from collections.abc import Callable, Collection
from typing import Any

from handlers.contract.task import Handler, Task
from handlers.geometry.images import Modality
from handlers.kinds.classifier.options import ClassifierOptions
from handlers.kinds.common.protocol import (
    Evaluation,
    EvaluationRun,
    ModelKind,
    TrainingContext,
    TrainingRun,
)
from models.bundle import IMPORTED_FORMAT, Bundle


class ClassifierKind(ModelKind[ClassifierOptions]):
    """The kind that a question has unless it names another."""

    options = ClassifierOptions

    def unused_options(self, task: Task) -> Collection[str]:
        target = task.target(None, ())
        is_used = {
            "target": callable(task.targets),
            "sensitivity": target.positive and len(target.spellings) == 2,
            "fusion": task.reads_notes,
            "record_model": task.reads_notes,
            "without_patient_ids": task.modality == Modality.ENDOSCOPY,
        }
        return [name for name, used in is_used.items() if not used]

    def load(self, task: Task, bundle: Bundle, decrypt: Callable[[bytes], bytes]) -> Handler:
        if bundle.manifest.format == IMPORTED_FORMAT:
            from handlers.kinds.classifier.imported import ImportedClassifyingHandler

            return ImportedClassifyingHandler(task, bundle)

        from handlers.kinds.classifier.handler import ClassifyingHandler
        from handlers.kinds.classifier.trained import Trained

        return ClassifyingHandler(task, Trained.read(bundle, decrypt))

    def train(
        self, run: TrainingRun, options: ClassifierOptions, context: TrainingContext
    ) -> tuple[Bundle, Evaluation]:
        from handlers.kinds.classifier.training import train

        return train(run, options, context)

    def evaluate(self, model: Any, run: EvaluationRun, context: TrainingContext) -> Evaluation:
        from handlers.kinds.classifier.training import evaluate

        return evaluate(model, run, context)


KIND = ClassifierKind()
