"""Lets a model carry on with the CPU when the GPU fails."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from handlers.contract.case import Case
from handlers.contract.finding import Finding
from handlers.contract.task import Handler
from models import device
from models.grid import Grid
from models.locator.anatomy import Anatomy
from models.locator.locator import Locator
from node.analysis.isolation import REFUSALS

Model = TypeVar("Model")
Result = TypeVar("Result")


class CpuFallback(Generic[Model]):
    """Holds a model, and loads it again on the CPU if it fails on the GPU.

    The GPU is blamed only if the same call then works. The model is read again from its bundle,
    because a GPU that has failed may not give its weights back.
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
            return self._leave_the_gpu(error, use)

    def _leave_the_gpu(self, error: Exception, use: Callable[[Model], Result]) -> Result:
        with device.on_the_cpu():
            model = self._load()
        try:
            result = use(model)
        except REFUSALS:
            self._stay_on_the_cpu(model, error)
            raise
        self._stay_on_the_cpu(model, error)
        return result

    def _stay_on_the_cpu(self, model: Model, error: Exception) -> None:
        self.model, self._is_on_gpu = model, False
        device.blame_the_gpu(error)


class FallbackHandler:
    """A `Handler` with a `CpuFallback`."""

    def __init__(self, load: Callable[[], Handler]) -> None:
        self._handler = CpuFallback(load)
        self.target = self._handler.model.target

    def assess(self, case: Case) -> Finding | Sequence[Finding]:
        return self._handler.run(lambda handler: handler.assess(case))


class FallbackLocator(Locator):
    """A `Locator` with a `CpuFallback`."""

    def __init__(self, load: Callable[[], Locator]) -> None:
        self._locator = CpuFallback(load)
        self.settings = self._locator.model.settings

    def locate(self, ct: Grid) -> Anatomy:
        return self._locator.run(lambda locator: locator.locate(ct))
