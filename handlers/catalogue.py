"""Finds every clinical question, and the kind of model that answers it.

A question is a `TASK` in a module of `handlers.questions`. A kind of model that serves only one
question may declare it itself. Neither has to be listed anywhere.
"""

from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any

from handlers.contract.task import Output, Task

if TYPE_CHECKING:
    from handlers.kinds.common.protocol import ModelKind


def _declared_in(package: str) -> list[Task]:
    names = (each.name for each in iter_modules(import_module(package).__path__))
    modules = (import_module(f"{package}.{name}") for name in names)
    return [module.TASK for module in modules if hasattr(module, "TASK")]


_FOUND = _declared_in("handlers.questions") + _declared_in("handlers.kinds")
ALL_TASKS = {task.name: task for task in sorted(_FOUND, key=lambda task: (task.rank, task.name))}
TASKS = {name: task for name, task in ALL_TASKS.items() if task.output == Output.FINDING}
"""The questions that reports answer: all but the locator, the brief and survival."""


def kind_of(task: Task) -> "ModelKind[Any]":
    return import_module(f"handlers.kinds.{task.kind}").KIND
