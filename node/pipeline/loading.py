"""Turns bundles into models that are ready to run, and keeps them warm."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from pydantic import ValidationError

from handlers.catalogue import TASKS
from handlers.classifying import ClassifyingHandler
from handlers.contract.handler import Handler
from handlers.contract.images import Modality
from handlers.survival.handler import SurvivalHandler
from handlers.survival.trained import TrainedSurvival
from handlers.trained import Trained
from models.bundle import Bundle
from models.errors import HyoidError
from models.locator.locator import Locator
from node.model_info import SURVIVAL, ModelInfo
from node.registry import LOCATOR, Registry
from node.storage.keys import SealError, SiteKey

BUNDLE_CONTEXT = "the bundle's record model"


Model = Locator | Handler | SurvivalHandler


@dataclass(frozen=True)
class ModelSet:
    locator_info: ModelInfo
    locator: Locator
    handlers: Sequence[tuple[ModelInfo, Handler]]
    survival: Sequence[tuple[ModelInfo, SurvivalHandler]]
    bundles: Sequence[tuple[ModelInfo, Bundle]] = ()
    """Kept where no registry holds them, so that another process can load the same."""

    @classmethod
    def unregistered(cls, bundles: Sequence[tuple[ModelInfo, Bundle]], key: SiteKey) -> Self:
        loaded = [(info, load_model(bundle, key)) for info, bundle in bundles]
        return replace(cls.of(loaded), bundles=bundles)

    @classmethod
    def of(cls, loaded: Sequence[tuple[ModelInfo, Model]]) -> Self:
        """The last locator is the one used."""
        *_, (info, locator) = ((i, model) for i, model in loaded if isinstance(model, Locator))
        return cls(
            info,
            locator,
            [(i, model) for i, model in loaded if not isinstance(model, Locator | SurvivalHandler)],
            [(i, model) for i, model in loaded if isinstance(model, SurvivalHandler)],
        )

    def reading(self, modality: Modality) -> list[tuple[ModelInfo, Handler]]:
        return [(info, handler) for info, handler in self.handlers if handler.modality == modality]

    @property
    def infos(self) -> list[ModelInfo]:
        return [self.locator_info, *(info for info, _ in (*self.handlers, *self.survival))]


def load_model(bundle: Bundle, key: SiteKey | None) -> Model:
    name, task = bundle.manifest.name, bundle.manifest.task

    def unseal(sealed: bytes) -> bytes:
        if key is None:
            raise HyoidError(
                f"The model {name} holds patients' notes and is encrypted. "
                "Give the --config that it was trained with."
            )
        return key.unseal(sealed, BUNDLE_CONTEXT)

    if task not in (LOCATOR, SURVIVAL, *TASKS):
        raise HyoidError(f"The model {name} is for {task!r}, which this Hyoid does not know.")
    try:
        if task == LOCATOR:
            return Locator.load(bundle)
        if task == SURVIVAL:
            return SurvivalHandler(TrainedSurvival.read(bundle))
        return ClassifyingHandler(TASKS[task], Trained.read(bundle, unseal))
    except SealError as error:
        raise HyoidError(f"The model {name} cannot be opened: {error}.") from error
    except (ValidationError, KeyError, RuntimeError) as error:
        raise HyoidError(f"The model {name} is damaged ({type(error).__name__}).") from error


def warm_models(registry: Registry, key: SiteKey) -> Callable[[], ModelSet]:
    """Each call follows the registry, so installing or approving needs no restart."""
    warm: dict[str, Model] = {}

    def current() -> ModelSet:
        nonlocal warm
        running = registry.running()
        warm = {
            info.sha256: warm.get(info.sha256) or load_model(registry.bundle(info), key)
            for info in running
        }
        return ModelSet.of([(info, warm[info.sha256]) for info in running])

    return current
