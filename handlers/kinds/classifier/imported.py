"""Answers one of Hyoid's questions with a classifier that was trained elsewhere."""

from dataclasses import replace
from typing import Literal

from handlers.contract.case import Case
from handlers.contract.criteria import CONTRAST, SHOWS_IODINE
from handlers.contract.finding import counted
from handlers.contract.task import Task
from handlers.geometry.images import Modality, ViewPlan
from handlers.kinds.classifier.handler import ClassifyingHandler
from handlers.kinds.classifier.trained import Settings, Trained
from handlers.kinds.common.imported import makers_performance
from models import runtime
from models.bundle import Bundle
from models.classifier.imported import ImportedClassifier, OutputForm
from models.classifier.imported_input import ImportedInput
from models.classifier.model import Prediction, PredictionSource
from models.classifier.records import RecordRow
from models.evaluation.performance import Performance
from models.onnx_files import OnnxModel

NETWORK = "network.onnx"
WHAT_IT_LACKS = (
    "Its probabilities are not calibrated by Hyoid. It gives no heatmap, never answers "
    "indeterminate, and cannot tell when images are unlike those that it learnt from."
)


class ImportedClassifierSettings(Settings):
    """What an imported classifier's bundle.json says of it."""

    plan: ViewPlan
    input: ImportedInput
    output: OutputForm
    class_of_output: tuple[int, ...]
    pooling: Literal["mean", "highest"]
    contrast: bool = False
    """It needs contrast, though its question does not."""
    performance: str = ""
    """As its makers state it."""


class ImportedClassifyingHandler(ClassifyingHandler):
    """Has the criteria and the views of its question, and says what an imported model lacks."""

    def __init__(self, task: Task, bundle: Bundle) -> None:
        settings = ImportedClassifierSettings.model_validate(bundle.manifest.settings)
        positive = task.target(settings.target, ()).positive
        onnx = OnnxModel.parse(bundle.contents[NETWORK]).fixed(settings.input.shape)
        self.classifier = ImportedClassifier(
            settings.tuning,
            run=runtime.for_onnx(onnx.content),
            input=settings.input,
            output=settings.output,
            class_of_output=settings.class_of_output,
            positive=settings.classes.index(positive)
            if positive and settings.pooling == "highest"
            else None,
        )
        if settings.contrast:
            task = replace(task, criteria=(*task.criteria, SHOWS_IODINE, CONTRAST))
        unmeasured = Performance(data="patients", by_source={})
        super().__init__(task, Trained(settings, unmeasured, self.classifier))
        self._stated, self._views = settings.performance, settings.plan.count

    def _inputs(self, prediction: Prediction, case: Case, row: RecordRow) -> str:
        if self.task.modality == Modality.ENDOSCOPY:
            return super()._inputs(prediction, case, row)
        return f"Image only: {counted(self._views, 'view')} of the CT."

    def _performance(self, source: PredictionSource) -> str:
        return f"{makers_performance(self._stated)} {WHAT_IT_LACKS}"
