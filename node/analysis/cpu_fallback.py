"""Models that go on with the CPU when the GPU fails, and stand-ins for any that do not load."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

from handlers.contract.case import Case
from handlers.contract.finding import Finding, Question
from handlers.contract.handler import Handler
from handlers.contract.task import Target
from handlers.geometry.images import Modality
from models import device
from models.grid import Grid
from models.locator.anatomy import Anatomy
from models.locator.locator import Locator
from node.analysis.isolation import REFUSALS, NotLoadedError

Model = TypeVar("Model")
Result = TypeVar("Result")


class CpuFallback(Generic[Model]):
    """The GPU is blamed only for what then works on the CPU.

    The model is read again, since a GPU that has failed may not give its weights back.
    """

    def __init__(self, load: Callable[[], Model]) -> None:
        self._load, self._is_on_gpu = load, device.best_device().type == "cuda"
        try:
            self.model = load()
        except Exception as error:
            if not self._is_on_gpu:
                raise
            self._leave_the_gpu(error, lambda _: None)

    def run(self, use: Callable[[Model], Result]) -> Result:
        try:
            return use(self.model)
        except Exception as error:
            if not self._is_on_gpu or isinstance(error, REFUSALS):
                raise
            self._leave_the_gpu(error, use)
        return use(self.model)

    def _leave_the_gpu(self, error: Exception, use: Callable[[Model], object]) -> None:
        with device.on_the_cpu():
            model = self._load()
        with suppress(*REFUSALS):
            use(model)
        self.model, self._is_on_gpu = model, False
        device.blame_the_gpu(error)


class FallbackHandler:
    def __init__(self, load: Callable[[], Handler]) -> None:
        self._handler = CpuFallback(load)
        loaded = self._handler.model
        self.target, self.question, self.modality = loaded.target, loaded.question, loaded.modality

    def assess(self, case: Case) -> Finding:
        return self._handler.run(lambda handler: handler.assess(case))


class FallbackLocator(Locator):
    def __init__(self, load: Callable[[], Locator]) -> None:
        self._locator = CpuFallback(load)
        self.settings = self._locator.model.settings

    def locate(self, ct: Grid) -> Anatomy:
        return self._locator.run(lambda locator: locator.locate(ct))


@dataclass(frozen=True)
class NotLoaded:
    """Answers in place of a model that could not be loaded, whatever its kind."""

    def assess(self, *_: object) -> NoReturn:
        raise NotLoadedError("the model could not be loaded")


@dataclass(frozen=True)
class NotLoadedHandler(NotLoaded):
    target: Target
    modality: Modality

    @property
    def question(self) -> Question:
        return self.target.question
