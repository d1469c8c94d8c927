"""Answers the staging question for one case."""

from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from handlers.contract import criteria
from handlers.contract.case import Case
from handlers.contract.finding import Attention, Finding, NotAssessedError, Question
from handlers.contract.record import RecordStatus
from handlers.contract.sites import Site
from handlers.staging.preparation import BELOW_LARYNX_MM, SlicePlan, cut_slices, record_row
from handlers.staging.targets import compare, target_named
from models.bundle import WEIGHTS, Bundle
from models.estimates import Estimate
from models.fusion import fuse
from models.grid import Array
from models.neighbours import KnownPatients, RecordModel
from models.slices.fitting import SliceRecipe
from models.slices.inference import read_slices
from models.slices.network import SliceNetwork
from models.weights import load_for_inference

QUESTION = Question("PRED_STAGING", "Staging")
CRITERIA = (criteria.ADULT, criteria.UNTREATED)
SOFT_TISSUE_WINDOW = (50.0, 380.0)
KNOWN_PATIENTS = "patients.sealed"


class StagingSettings(BaseModel):
    target: str
    classes: list[str]
    sites: list[Site]
    ajcc_edition: int | None
    plan: SlicePlan
    recipe: SliceRecipe
    image_weight: float | None
    """None for a bundle with no record model."""


class StagingEvaluation(BaseModel):
    """Accuracy by patient on the test split."""

    data: str
    image: Estimate
    majority: Estimate
    record: Estimate | None = None
    fused: Estimate | None = None

    def beats_guessing(self, accuracy: Estimate) -> bool:
        return accuracy.low > self.majority.value

    def describe(self, accuracy: Estimate) -> str:
        doubt = "" if self.beats_guessing(accuracy) else ", NOT shown to beat guessing"
        return (
            f"Accuracy on held-out {self.data}: {accuracy.describe('.0%')}{doubt}; the commonest "
            f"class scores {self.majority.value:.0%}. Probabilities are not calibrated."
        )


class Staging:
    def __init__(
        self,
        settings: StagingSettings,
        evaluation: StagingEvaluation,
        network: SliceNetwork,
        record_model: RecordModel | None,
    ) -> None:
        self._settings = settings
        self._evaluation = evaluation
        self._network = network
        self._record_model = record_model
        self._target = target_named(settings.target)

    @classmethod
    def load(cls, bundle: Bundle, unseal: Callable[[bytes], bytes]) -> Self:
        settings = StagingSettings.model_validate(bundle.manifest.settings)
        network = SliceNetwork(settings.recipe.backbone, len(settings.classes))
        load_for_inference(network, bundle.contents[WEIGHTS])
        record_model = None
        if settings.image_weight is not None:
            known = KnownPatients.model_validate_json(unseal(bundle.contents[KNOWN_PATIENTS]))
            record_model = RecordModel(known)
        evaluation = StagingEvaluation.model_validate(bundle.manifest.evaluation)
        return cls(settings, evaluation, network, record_model)

    @property
    def question(self) -> Question:
        return self._target.question

    def assess(self, case: Case) -> Finding:
        settings, target = self._settings, self._target
        site = criteria.indicated_site(case, settings.sites)
        assumed = criteria.assumptions(case, site, CRITERIA)
        slices = cut_slices(case.volume, case.anatomy, settings.plan)
        if slices.below_larynx_mm < BELOW_LARYNX_MM:
            assumed.append(f"The scan ends {slices.below_larynx_mm:.0f} mm below the larynx.")
        reading = read_slices(self._network, slices.hu)
        probabilities, inputs, accuracy = self._with_record(reading.probabilities, case, site)
        if not 0.99 < probabilities.sum() < 1.01:
            raise NotAssessedError("the model gave no valid answer for these images")

        best = int(probabilities.argmax())
        label = settings.classes[best]
        maps = reading.grad_cam(best)
        attention = Attention(maps, slices.centres, settings.plan.field_mm, SOFT_TISSUE_WINDOW)
        documented = case.record.documented(target.part) if target.part else None
        comparison, disagrees = (
            compare(label, settings.ajcc_edition, documented) if documented else ("", False)
        )
        return Finding(
            question=target.question,
            site=site,
            label=label,
            probabilities=dict(zip(settings.classes, map(float, probabilities), strict=True)),
            inputs=inputs,
            assumptions=tuple(filter(None, [*assumed, target.caveat])),
            performance=self._evaluation.describe(accuracy),
            attention=attention if maps.any() else None,
            documented=documented,
            comparison=comparison,
            disagrees=disagrees,
        )

    def _with_record(self, image: Array, case: Case, site: Site) -> tuple[Array, str, Estimate]:
        """The probabilities, what they rest on, and the accuracy measured for that path."""
        notes = [note.text for note in case.record_at_scan.notes]
        row = record_row(notes, case.age_years, case.sex, site)
        weight, evaluation = self._settings.image_weight, self._evaluation
        if case.record.status != RecordStatus.MATCHED:
            why = case.record.detail
        elif self._record_model is None or weight is None or evaluation.fused is None:
            why = "this model does not read the record"
        elif not row.notes:
            why = "the record has no readable note from before the scan"
        else:
            counted = f"{len(notes)} note{'s' * (len(notes) > 1)}"
            inputs = f"Images (weight {weight:.1f}) and {counted} from before the scan."
            return (
                fuse(image, self._record_model.predict([row])[0], weight),
                inputs,
                evaluation.fused,
            )
        return image, f"Image only: {why}.", evaluation.image
