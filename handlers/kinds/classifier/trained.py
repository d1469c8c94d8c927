"""A trained model as a bundle holds it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from handlers.clinical.sites import Site
from handlers.geometry.images import ViewPlan
from models.bundle import UNET_FORMAT, WEIGHTS, Bundle
from models.classifier.model import Classifier, PredictionSource, Tuning
from models.classifier.out_of_distribution import OutOfDistributionCheck
from models.classifier.reading import build_network
from models.classifier.recipe import Head, Recipe
from models.classifier.records import KnownPatients, RecordModels
from models.evaluation.performance import Performance
from models.weights import load_for_inference, weights_of

KNOWN_PATIENTS = "patients.sealed"
OUT_OF_DISTRIBUTION = "familiarity.safetensors"

Cipher = Callable[[bytes], bytes]


class Settings(BaseModel):
    """What a classifier's bundle.json says of it."""

    target: str
    classes: list[str]
    sites: list[Site]
    ajcc_edition: int | None
    plan: ViewPlan | None
    recipe: Recipe | None
    """Both are None for a model that reads only notes."""
    sensitivity: float | None = None
    tuning: Tuning

    @property
    def format(self) -> Literal[2, 5]:
        """The oldest that can hold it, so that an earlier Hyoid opens whatever it can."""
        return UNET_FORMAT if self.recipe and self.recipe.head == Head.ANATOMY else 2


@dataclass(frozen=True)
class Trained:
    """A classifier, with its settings and its held-out figures."""

    settings: Settings
    performance: Performance
    classifier: Classifier

    @classmethod
    def read(cls, bundle: Bundle, decrypt: Cipher) -> Self:
        manifest, files = bundle.manifest, bundle.contents
        described = manifest.settings, manifest.evaluation
        written, measured = _from_format_1(*described) if manifest.format == 1 else described
        settings = Settings.model_validate(written)
        classifier = Classifier(settings.tuning, settings.recipe)
        if settings.recipe and settings.plan:
            plan, classes = settings.plan, len(settings.classes)
            network = build_network(settings.recipe, classes, plan.pixels, views=plan.count)
            load_for_inference(network, files[WEIGHTS])
            classifier.network = network
        if OUT_OF_DISTRIBUTION in files:
            classifier.out_of_distribution = OutOfDistributionCheck.from_bytes(
                files[OUT_OF_DISTRIBUTION]
            )
        if settings.tuning.learner:
            known = KnownPatients.model_validate_json(decrypt(files[KNOWN_PATIENTS]))
            classifier.records = RecordModels(known)
        return cls(settings, Performance.model_validate(measured), classifier)

    def files(self, encrypt: Cipher) -> dict[str, bytes]:
        model, files = self.classifier, {}
        if model.network:
            files[WEIGHTS] = weights_of(model.network)
        if model.out_of_distribution:
            files[OUT_OF_DISTRIBUTION] = model.out_of_distribution.to_bytes()
        if model.records:
            files[KNOWN_PATIENTS] = encrypt(model.records.known.model_dump_json().encode())
        return files


def _from_format_1(
    settings: dict[str, Any], evaluation: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 had attention on one backbone, KNN and a weighted mean, with no calibration."""
    weight = settings["image_weight"]
    fusions = [{"rule": "mean", "image_weight": weight}]
    tuning = {} if weight is None else {"learner": "knn", "rule": "mean", "fusions": fusions}
    recipe = {"backbones": [settings["recipe"]["backbone"]], "level_features": False}
    majority = evaluation["majority"]["value"]
    by_source = {
        source: {
            "accuracy": evaluation[name],
            "majority": majority,
            "beats_guessing": evaluation[name]["low"] > majority,
        }
        for source, name in ((PredictionSource.IMAGE, "image"), (PredictionSource.MEAN, "fused"))
        if evaluation[name]
    }
    performance = {"data": f"held-out {evaluation['data']}", "by_source": by_source}
    return settings | {"recipe": recipe, "tuning": tuning}, performance
