"""Answers a task's question for one case, with a trained model."""

import re
from collections.abc import Iterator

from handlers.clinical.chart import ChartStatus
from handlers.clinical.sites import Site
from handlers.clinical.tnm import compare, unlearnt
from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.classification import Attention, Classification
from handlers.contract.finding import Finding, counted, percent
from handlers.contract.task import Task
from handlers.errors import NotAssessedError
from handlers.geometry.collage import NEEDS_THE_CT
from handlers.geometry.images import Collage, Modality
from handlers.kinds.classifier.trained import Trained
from models.classifier.calibration import Verdict
from models.classifier.model import OF_LEARNER, Prediction, PredictionSource
from models.classifier.recipe import IN_THE_WINDOW
from models.classifier.records import RecordRow

UNFAMILIAR = "the images are unlike those that the model learnt from"


class ClassifyingHandler:
    """The `Handler` of every classifier."""

    def __init__(self, task: Task, trained: Trained) -> None:
        self.task, self.trained = task, trained
        self._settings, self._classifier = trained.settings, trained.classifier
        self.target = task.target(trained.settings.target, ())

    def assess(self, case: Case) -> Finding[Classification]:
        settings, task, target = self._settings, self.task, self.target
        site, assumed = criteria.require_criteria(
            case, settings.sites if task.sites else (), task.criteria
        )
        channels = settings.recipe and settings.recipe.channels
        if isinstance(case.images, Collage) and channels not in IN_THE_WINDOW:
            raise NotAssessedError(NEEDS_THE_CT)
        views = task.prepare(case, settings.plan) if settings.plan else None
        notes = [note.text for note in case.chart_at_scan.notes]
        row = record_row(notes, case.age_years, case.sex, site)
        is_matched = case.chart.status == ChartStatus.MATCHED
        prediction = self._classifier.predict(
            views.pixels if views else None, row if is_matched else None
        )
        source, verdict = prediction.source, prediction.verdict
        if source is None or verdict is None:
            raise NotAssessedError(UNFAMILIAR if views else self._why_no_chart(case, row))

        maps = self._classifier.heatmaps(prediction)
        possible = tuple(settings.classes[k] for k in verdict.possible)
        documented = case.chart.documented(target.part) if target.part else None
        comparison, disagrees = (
            compare(possible, settings.ajcc_edition, documented, settings.classes)
            if documented
            else ("", False)
        )
        value = Classification(
            label=settings.classes[verdict.choice],
            possible=possible,
            probabilities=dict(zip(settings.classes, verdict.probabilities.tolist(), strict=True)),
            attention=Attention(maps, views.places, task.window)
            if views and maps is not None
            else None,
            documented=documented,
            comparison=comparison,
            disagrees=disagrees,
        )
        return Finding(
            question=target.question,
            site=site,
            value=value,
            inputs=self._inputs(prediction, case, row),
            remarks=(*unlearnt(target.part, settings.classes), *self._remarks(source, verdict)),
            assumptions=(*assumed, *(views.remarks if views else ()), *target.caveats),
            performance=self._performance(source),
        )

    def _inputs(self, prediction: Prediction, case: Case, row: RecordRow) -> str:
        if self.task.modality == Modality.ENDOSCOPY and prediction.familiar is not None:
            used, unused = int(prediction.familiar.sum()), int((~prediction.familiar).sum())
            rest = (
                f"; {unused} more left out, as unlike those that the model learnt from"
                if unused
                else ""
            )
            return f"Read from {counted(used, 'image')}{rest}."
        if prediction.source == PredictionSource.IMAGE:
            return f"Image only: {self._why_no_chart(case, row)}."
        notes = f"{counted(len(case.chart_at_scan.notes), 'note')} from before the scan"
        if prediction.source in OF_LEARNER.values():
            return f"Chart only: {notes}. This model does not read the images."
        tuning = self._settings.tuning
        (weight,) = (each.image_weight for each in tuning.fusions if each.rule == tuning.rule)
        return f"Images (weight {weight:.1f}) and {notes}."

    def _why_no_chart(self, case: Case, row: RecordRow) -> str:
        if case.chart.status != ChartStatus.MATCHED and self.task.reads_notes:
            return case.chart.detail
        if self._classifier.records is None:
            return "this model does not read the chart"
        if row.notes:
            return "the notes hold no word that the model learnt from"
        return "the chart has no readable note from before the scan"

    def _remarks(self, source: PredictionSource, verdict: Verdict) -> Iterator[str]:
        calibration, positive = self._classifier.calibration(source), self.target.positive
        if self.task.modality == Modality.ENDOSCOPY and calibration.positive is not None:
            highest = percent(verdict.probabilities[calibration.positive])
            yield f"Highest probability of {positive} in any image: {highest}."
        if calibration.threshold is not None:
            yield (
                f"Called {positive} from a probability of {percent(calibration.threshold)}: set "
                f"for {self._settings.sensitivity:.0%} sensitivity on "
                f"{counted(calibration.positives_seen, 'such patient')}."
            )

    def _performance(self, source: PredictionSource) -> str:
        return f"{self.trained.performance.describe(source)} {self._certainty(source)}"

    def _certainty(self, source: PredictionSource) -> str:
        if source not in self._settings.tuning.calibrations:
            return "Probabilities are not calibrated."
        if (coverage := self._classifier.calibration(source).coverage) is None:
            return "It was trained on too few patients to tell when an answer is indeterminate."
        return (
            "It is calibrated so that the true class is among those that it lists for "
            f"{100 * coverage:.0f} of 100 patients."
        )


_CATEGORY = r"[TNM]\s?[-:=]?\s?(?:[0-4X]|is)[a-d]?"
_NUMBER = r"(?:IV|I{1,3}|[0-4]|one|two|three|four)\s?[ABC]?"
_STAGE_STRING = re.compile(
    rf"\b(?:[yr]?[cp]?{_CATEGORY}(?:[/-][0-4]?[a-d]?)?)+(?:[GLVR][0-4X]|Pn[01X])*\b"
    r"|\b(?:stage[ds]?|staging|stadium|UICC|AJCC)\b"
    r"(?:\W+(?:stage|group|is|was|as|of|[78](?:th)?|edition|clinical|pathologic(?:al)?))*"
    rf"\W*[cp]?{_NUMBER}(?:\s?(?:[/-]|or|to)\s?{_NUMBER})?\b"
    r"|\b(?-i:IV[ABCabc]|III|II)\b",
    re.IGNORECASE,
)


def record_row(
    notes: list[str], age: float | None, sex: str | None, site: Site | None
) -> RecordRow:
    """With stage and TNM strings masked: the model must not read its answer."""
    masked = _STAGE_STRING.sub(" ", "\n".join(notes))
    return RecordRow(notes=" ".join(masked.split()), age=age, sex=sex, site=site)
