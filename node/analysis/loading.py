"""Turns bundles into models that are ready to run, and keeps them warm."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

from pydantic import ValidationError

from handlers.contract.handler import Handler
from handlers.geometry.images import Modality
from handlers.kinds.classifier.handler import ClassifyingHandler
from handlers.kinds.classifier.trained import Trained
from handlers.kinds.survival.handler import SurvivalHandler
from handlers.kinds.survival.trained import TrainedSurvival
from handlers.questions.catalogue import TASKS
from models.bundle import Bundle
from models.errors import HyoidError
from models.locator.locator import Locator
from node.analysis.cpu_fallback import FallbackHandler, FallbackLocator, NotLoaded, NotLoadedHandler
from node.base.logs import without_message
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import SURVIVAL, ModelInfo
from node.storage.keys import DecryptionError, SiteKey

log = logging.getLogger(__name__)

BUNDLE_CONTEXT = "the bundle's record model"
RELOAD_SECONDS = 300
"""After which a model that did not load is tried again."""

Model = Locator | Handler | SurvivalHandler | NotLoaded


class NoLocatorError(HyoidError):
    pass


@dataclass(frozen=True)
class ModelSet:
    locator_info: ModelInfo
    locator: Locator
    handlers: Sequence[tuple[ModelInfo, Handler]]
    survival: Sequence[tuple[ModelInfo, SurvivalHandler | NotLoaded]]
    bundles: Sequence[tuple[ModelInfo, Bundle]] = ()
    """Kept where no registry holds them, so that another process can load the same."""

    @classmethod
    def unregistered(cls, bundles: Sequence[tuple[ModelInfo, Bundle]], key: SiteKey) -> Self:
        loaded = [(info, load_given(bundle, key)) for info, bundle in bundles]
        return replace(cls.of(loaded), bundles=bundles)

    @classmethod
    def of(cls, loaded: Sequence[tuple[ModelInfo, Model]]) -> Self:
        """The last locator is the one used."""
        *_, (info, locator) = ((i, model) for i, model in loaded if isinstance(model, Locator))
        return cls(
            info,
            locator,
            [(i, cast(Handler, model)) for i, model in loaded if i.task in TASKS],
            [(i, cast(SurvivalHandler, model)) for i, model in loaded if i.task == SURVIVAL],
        )

    def reading(self, modality: Modality) -> list[tuple[ModelInfo, Handler]]:
        return [(info, handler) for info, handler in self.handlers if handler.modality == modality]

    @property
    def infos(self) -> list[ModelInfo]:
        return [self.locator_info, *(info for info, _ in (*self.handlers, *self.survival))]


def load_model(bundle: Bundle, key: SiteKey | None) -> Model:
    name, task = bundle.manifest.name, bundle.manifest.task

    def decrypt(encrypted: bytes) -> bytes:
        if key is None:
            raise HyoidError(
                f"The model {name} holds patients' notes and is encrypted. "
                "Give the --config that it was trained with."
            )
        return key.decrypt(encrypted, BUNDLE_CONTEXT)

    if task not in (LOCATOR, SURVIVAL, *TASKS):
        raise HyoidError(f"The model {name} is for {task!r}, which this Hyoid does not know.")
    try:
        if task == LOCATOR:
            return Locator.load(bundle)
        if task == SURVIVAL:
            return SurvivalHandler(TrainedSurvival.read(bundle))
        return ClassifyingHandler(TASKS[task], Trained.read(bundle, decrypt))
    except DecryptionError as error:
        raise HyoidError(f"The model {name} cannot be opened: {error}.") from error
    except (ValidationError, KeyError, RuntimeError) as error:
        raise HyoidError(f"The model {name} is damaged ({type(error).__name__}).") from error


def load_with_fallback(task: str, read: Callable[[], Bundle], key: SiteKey | None) -> Model:
    """It goes on with the CPU if the GPU fails it. A survival model never uses a GPU."""
    load = cast(Callable[[], Any], lambda: load_model(read(), key))
    if task == LOCATOR:
        return FallbackLocator(load)
    return cast(Model, load()) if task == SURVIVAL else FallbackHandler(load)


def load_given(bundle: Bundle, key: SiteKey | None) -> Model:
    return load_with_fallback(bundle.manifest.task, lambda: bundle, key)


def load_installed(registry: Registry, info: ModelInfo, key: SiteKey) -> Model:
    """One that does not load gives "not assessed". No study can do without the locator."""
    try:
        return load_with_fallback(info.task, partial(registry.bundle, info), key)
    except Exception as error:
        is_named = isinstance(error, HyoidError)
        cause = str(error).rstrip(".") if is_named else f"unexpected {type(error).__name__}"
        log.error("model %s: %s", info.name, cause if is_named else without_message(error))
        fault = f"could not be loaded ({cause}); install it again, or retire it"
        registry.note_failure(info, f"it {fault}")
        if info.task == LOCATOR:
            raise NoLocatorError(f"the locator {fault}") from error
    if task := TASKS.get(info.task):
        return NotLoadedHandler(task.target(None, ()), task.modality)
    return NotLoaded()


def warm_models(registry: Registry, key: SiteKey) -> Callable[[], ModelSet]:
    """Each call follows the registry, so installing or approving needs no restart."""
    warm: dict[str, tuple[Model, float]] = {}

    def loaded(info: ModelInfo) -> tuple[Model, float]:
        model, loaded_at = warm.get(info.sha256, (None, 0))
        # Installing it again clears its failure.
        is_due = not info.failure or time.monotonic() - loaded_at > RELOAD_SECONDS
        if model is None or (isinstance(model, NotLoaded) and is_due):
            return load_installed(registry, info, key), time.monotonic()
        return model, loaded_at

    def current() -> ModelSet:
        nonlocal warm
        running = registry.running()
        warm = {info.sha256: loaded(info) for info in running}
        return ModelSet.of([(info, warm[info.sha256][0]) for info in running])

    return current
