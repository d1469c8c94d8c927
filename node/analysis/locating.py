"""Runs each locator that a study's models need. One's failure costs no other's models."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from handlers.geometry.volume import Volume
from models.locator.anatomy import Anatomy
from node.analysis.exams import Locate, NoSeriesError, locating_with
from node.analysis.isolation import ModelFailedError, NotLoadedError
from node.analysis.loading import ModelSet, NotLoaded
from node.analysis.result import Exam
from node.registry.model_info import ModelInfo, ModelState

Isolate = Callable[[ModelInfo], AbstractContextManager[None]]
Exams = dict[ModelInfo, Exam]
"""By locator. One that failed, or was not needed, has none."""


def needed_locators(models: ModelSet, users: Iterable[ModelInfo]) -> list[ModelInfo]:
    """Those of approved models come first. If no model reads the CT, it is the current one."""
    in_order = sorted(users, key=lambda each: each.state != ModelState.APPROVED)
    return list(dict.fromkeys(map(models.locator_of, in_order))) or [models.locator_info]


def locate_with(models: ModelSet, info: ModelInfo, isolate: Isolate) -> Locate:
    """A node's only locator is not isolated, because no model could go on without it."""
    locator = models.locators[info]

    def locate(volume: Volume) -> Anatomy:
        if isinstance(locator, NotLoaded):
            raise NotLoadedError("its locator could not be loaded")
        if not models.earlier_locators:
            return locating_with(locator)(volume)
        with isolate(info):
            return locating_with(locator)(volume)

    return locate


def exams_by(
    exam_by: Callable[[ModelInfo], Exam],
    locators: Iterable[ModelInfo],
    spare: Iterable[ModelInfo] = (),
) -> Exams:
    """If they all fail, a spare locator is tried, for the models that read only the chart."""
    exams: Exams = {}
    faults: dict[ModelInfo, Exception] = {}

    def attempt(locator: ModelInfo) -> None:
        try:
            exams[locator] = exam_by(locator)
        except (ModelFailedError, NoSeriesError) as fault:
            faults[locator] = fault

    for locator in locators:
        attempt(locator)
    for locator in spare:
        has_failed = all(isinstance(each, ModelFailedError) for each in faults.values())
        if not exams and has_failed and locator not in faults:
            attempt(locator)
    if not exams:
        fault = next(iter(faults.values()))
        raise fault.__cause__ or fault
    # Only a locator that could read no series turns to the study's endoscopy.
    return {locator: exam for locator, exam in exams.items() if exam.scan} or exams
