"""Turns bundles into models that are ready to run, and keeps them warm."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

from pydantic import ValidationError

from handlers.catalogue import ALL_TASKS, TASKS, kind_of
from handlers.contract.task import Handler, Target
from handlers.geometry.images import Modality
from handlers.kinds.common.protocol import BUNDLE_CONTEXT
from handlers.kinds.survival.handler import SurvivalHandler
from models.bundle import Bundle
from models.errors import HyoidError
from models.locator.locator import Locator
from node.analysis.cpu_fallback import FallbackHandler, FallbackLocator
from node.analysis.isolation import NotLoadedError
from node.base.logs import without_message
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import BRIEF, SURVIVAL, ModelInfo
from node.storage.keys import DecryptionError, SiteKey

log = logging.getLogger(__name__)

RELOAD_SECONDS = 300
"""A model that did not load is tried again after this long."""


class NoLocatorError(HyoidError):
    """No locator loaded, so no study can be analysed."""


@dataclass(frozen=True)
class NotLoaded:
    """Stands in for a model that could not be loaded."""

    target: Target | None
    fault: str = ""

    def assess(self, *_: object) -> NoReturn:
        raise NotLoadedError("the model could not be loaded")


@dataclass(frozen=True)
class ModelSet:
    """The loaded models that a study is assessed with."""

    locator_info: ModelInfo
    """The current locator."""
    locator: Locator
    handlers: Sequence[tuple[ModelInfo, Handler]]
    survival: Sequence[tuple[ModelInfo, SurvivalHandler]]
    bundles: Sequence[tuple[ModelInfo, Bundle]] = ()
    """Kept for models that are not installed, so that another process can load the same."""
    earlier_locators: Sequence[tuple[ModelInfo, Locator]] = ()
    """Those that some of the handlers were approved with."""
    briefs: Sequence[tuple[ModelInfo, Handler]] = ()

    @classmethod
    def unregistered(cls, bundles: Sequence[tuple[ModelInfo, Bundle]], key: SiteKey) -> Self:
        loaded = [(info, load_given(bundle, key)) for info, bundle in bundles]
        return replace(cls.of(loaded), bundles=bundles)

    @classmethod
    def of(cls, loaded: Sequence[tuple[ModelInfo, Any]]) -> Self:
        """Of the locators that no model names as its earlier one, the last is the current one."""
        locators = [each for each in loaded if each[0].task == LOCATOR]
        if all(isinstance(locator, NotLoaded) for _, locator in locators):
            raise NoLocatorError(f"the locator {locators[0][1].fault}")
        named = {info.earlier_locator for info, _ in loaded}
        info, locator = [each for each in locators if each[0].sha256 not in named][-1]
        return cls(
            info,
            locator,
            handlers=[each for each in loaded if each[0].task in TASKS],
            survival=[each for each in loaded if each[0].task == SURVIVAL],
            earlier_locators=[each for each in locators if each[0].sha256 in named],
            briefs=[each for each in loaded if each[0].task == BRIEF],
        )

    @property
    def locators(self) -> dict[ModelInfo, Locator | NotLoaded]:
        """The current one comes first."""
        return {self.locator_info: self.locator, **dict(self.earlier_locators)}

    def locator_of(self, model: ModelInfo) -> ModelInfo:
        earlier = {info.sha256: info for info, _ in self.earlier_locators}
        return earlier[model.earlier_locator] if model.earlier_locator else self.locator_info

    def reading(self, modality: Modality) -> list[tuple[ModelInfo, Handler]]:
        """The handlers for these images, in the order of their questions."""
        able = [each for each in self.handlers if TASKS[each[0].task].modality == modality]
        return sorted(able, key=lambda each: TASKS[each[0].task].rank)

    @property
    def infos(self) -> list[ModelInfo]:
        others = (*self.handlers, *self.survival, *self.briefs)
        return [*self.locators, *(info for info, _ in others)]


def load_model(bundle: Bundle, key: SiteKey | None) -> Any:
    """The model as its kind loads it. Raises HyoidError if the bundle cannot be used."""
    name, task = bundle.manifest.name, ALL_TASKS.get(bundle.manifest.task)

    def decrypt(encrypted: bytes) -> bytes:
        if key is None:
            raise HyoidError(
                f"The model {name} holds patients' notes and is encrypted. "
                "Give the --config that it was trained with."
            )
        return key.decrypt(encrypted, BUNDLE_CONTEXT)

    if task is None:
        unknown = bundle.manifest.task
        raise HyoidError(f"The model {name} is for {unknown!r}, which this Hyoid does not know.")
    try:
        return kind_of(task).load(task, bundle, decrypt)
    except DecryptionError as error:
        raise HyoidError(f"The model {name} cannot be opened: {error}.") from error
    except (ValidationError, KeyError, RuntimeError) as error:
        raise HyoidError(f"The model {name} is damaged ({type(error).__name__}).") from error


def load_given(bundle: Bundle, key: SiteKey | None) -> Any:
    """As `load_model`, but the model moves to the CPU if the GPU fails."""
    return _with_fallback(bundle.manifest.task, lambda: load_model(bundle, key))


def load_installed(registry: Registry, info: ModelInfo, key: SiteKey) -> Any:
    """As `load_given`, but a model that does not load raises an alert and gives "not assessed"."""
    try:
        return _with_fallback(info.task, lambda: load_model(registry.bundle(info), key))
    except Exception as error:  # noqa: BLE001 - one model must not stop the others
        is_named = isinstance(error, HyoidError)
        cause = str(error).rstrip(".") if is_named else f"unexpected {type(error).__name__}"
        log.error("model %s: %s", info.name, cause if is_named else without_message(error))
        fault = f"could not be loaded ({cause}); install it again, or retire it"
        registry.note_failure(info, f"it {fault}")
    has_target = info.task in (*TASKS, BRIEF)
    return NotLoaded(ALL_TASKS[info.task].target(None, ()) if has_target else None, fault)


def _with_fallback(task: str, load: Callable[[], Any]) -> Any:
    if task not in ALL_TASKS or not kind_of(ALL_TASKS[task]).uses_gpu:
        return load()
    return FallbackLocator(load) if task == LOCATOR else FallbackHandler(load)


def warm_models(registry: Registry, key: SiteKey) -> Callable[[], ModelSet]:
    """Gives a function that follows the registry, so installing or approving needs no restart."""
    warm: dict[str, tuple[Any, float]] = {}

    def loaded(info: ModelInfo) -> tuple[Any, float]:
        model, loaded_at = warm.get(info.sha256, (None, 0))
        # Installing it again clears its failure.
        is_due = not info.failure or time.monotonic() - loaded_at > RELOAD_SECONDS
        # Studies may be waiting for a locator.
        if model is None or (isinstance(model, NotLoaded) and (is_due or info.task == LOCATOR)):
            return load_installed(registry, info, key), time.monotonic()
        return model, loaded_at

    def current() -> ModelSet:
        nonlocal warm
        running = registry.running()
        warm = {info.sha256: loaded(info) for info in running}
        return ModelSet.of([(info, warm[info.sha256][0]) for info in running])

    return current
