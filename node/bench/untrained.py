"""The papers' networks with random weights. They take as long as trained networks.

Their answers mean nothing, so each bundle has a part that is encrypted with the benchmark's key.
No other node can load them, and the key is deleted when the benchmark ends.
"""

from dataclasses import dataclass
from datetime import date

import numpy as np
import torch
from torch import nn

from handlers.catalogue import TASKS
from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.task import PAPER
from handlers.geometry.images import Scan, Views
from handlers.kinds.classifier.trained import Settings, Trained
from handlers.kinds.common.protocol import BUNDLE_CONTEXT
from handlers.kinds.locator.locating import locate
from models.bundle import CARD, Bundle, Manifest
from models.classifier.channels import as_input
from models.classifier.model import Classifier, Tuning
from models.classifier.per_image import EnsembleMember, PerImageNetwork
from models.classifier.records import KnownPatients, Learner, RecordModels, RecordRow
from models.evaluation.performance import Performance
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.bench.scans import ScanShape, phantom
from node.registry.installed import LOCATOR
from node.storage.keys import SiteKey

CLASSES = {"staging": ["T1", "T2", "T3", "T4"], "cartilage": ["no invasion", "invasion"]}
WARNING = "# Untrained\n\nMade by `hyoid bench`, to be timed. Its answers mean nothing.\n"


@dataclass(frozen=True)
class UntrainedModel:
    """A bundle, with the phantom's case and the views of it that the model reads."""

    bundle: Bundle
    case: Case
    views: Views


def untrained_models(
    key: SiteKey, shape: ScanShape, backbone: str | None = None
) -> dict[str, UntrainedModel]:
    """Builds staging and cartilage models with their `paper` presets."""
    volume = phantom(shape).volume()
    case = Case(Scan(volume, locate(volume, Locator.load(shipped_bundle(LOCATOR)))))
    return {name: _untrained(name, case, key, backbone) for name in CLASSES}


def _untrained(name: str, case: Case, key: SiteKey, backbone: str | None) -> UntrainedModel:
    task, classes = TASKS[name], CLASSES[name]
    plan, recipe = task.presets[PAPER].plan, task.presets[PAPER].recipe
    if backbone:
        recipe = recipe.model_copy(update={"backbones": (backbone,) * len(recipe.backbones)})
        plan = plan.model_copy(update={"count": 4, "pixels": 64})
    views = task.prepare(case, plan)
    torch.manual_seed(0)
    network = PerImageNetwork(recipe, len(classes), None)
    sample = views.pixels[np.linspace(0, len(views.pixels) - 1, 4).astype(int)]
    images = as_input(sample[None], recipe.channels, torch.device("cpu"))[0].transpose(0, 1)
    for member in network.members:
        _level(member, images)

    settings = Settings(
        target=task.target(None, classes).name,
        classes=classes,
        sites=[Site.LARYNX],
        ajcc_edition=8,
        plan=plan,
        recipe=recipe,
        tuning=Tuning(learner=Learner.KNN),
    )
    lock = KnownPatients(rows=[RecordRow(notes="untrained")], classes=[0], class_count=len(classes))
    classifier = Classifier(settings.tuning, recipe, network, records=RecordModels(lock))
    trained = Trained(settings, Performance(data="patients", by_source={}), classifier)
    manifest = Manifest(
        format=settings.format,
        name=f"untrained-{name}",
        task=name,
        trained_on=date.today(),
        settings=settings.model_dump(mode="json"),
        evaluation=trained.performance.model_dump(mode="json"),
    )
    files = trained.files(lambda plain: key.encrypt(plain, BUNDLE_CONTEXT))
    return UntrainedModel(Bundle.assemble(manifest, files | {CARD: WARNING.encode()}), case, views)


@torch.no_grad()
def _level(member: EnsembleMember, images: torch.Tensor) -> None:
    """Scales each layer to these images, so that no activation dies away or saturates."""

    def rescale(layer: nn.Module, _inputs: object, output: torch.Tensor) -> torch.Tensor:
        spread = output.std()
        for each in layer.parameters():
            each.div_(spread)
        return output / spread

    hooks = []
    for layer in member.eval().modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            hooks.append(layer.register_forward_hook(rescale))
        elif isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
            layer.weight.clamp_(min=0.3)  # a residual branch starts at zero
            layer.bias.fill_(1.0)  # or a deep random network would magnify rounding errors
    logits = member(images)
    for hook in hooks:
        hook.remove()
    # The answer varies from slice to slice, so that reading the wrong ones would show.
    spread = logits.std(0).mean()
    member.classifier.weight /= spread
    member.classifier.bias.sub_(logits.mean(0)).div_(spread)[-1] += 1
    member.eval()
