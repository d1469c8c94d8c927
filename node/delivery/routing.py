"""What the settings make of how a study was sent: its indication, handlers and destinations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from node.analysis.loading import ModelSet
from node.analysis.result import StudyResult
from node.config.dicom import IndicationRoute
from node.config.settings import Config
from node.registry.model_info import SURVIVAL
from node.storage.queues.jobs import Call

Handlers = frozenset[str] | None
"""None for all."""


@dataclass(frozen=True)
class RoutingPlan:
    stated: list[IndicationRoute]
    """In the order in which each was first called."""
    handlers_for: dict[str, Handlers]
    """By the name of each destination that the study may go to."""

    @property
    def indication(self) -> IndicationRoute | None:
        """A new title corrects an earlier one. That cannot return, or the PACS's own rule would
        undo the correction each time that it routed the study again."""
        return self.stated[-1] if self.stated else None

    @property
    def remarks(self) -> list[str]:
        if len(self.stated) < 2:
            return []
        *earlier, last = (each.called_ae_title for each in self.stated)
        return [f"{last} counts, and not {' or '.join(earlier)} (to go back, `hyoid forget` it)"]

    def needed_of(self, models: ModelSet) -> ModelSet:
        if not self.handlers_for or None in self.handlers_for.values():
            return models
        wanted = {name for each in self.handlers_for.values() for name in each or ()}
        return replace(
            models,
            handlers=[(info, each) for info, each in models.handlers if info.task in wanted],
            survival=models.survival if SURVIVAL in wanted else [],
        )

    def view_for(self, destination: str, assessment: StudyResult) -> StudyResult:
        if (wanted := self.handlers_for[destination]) is None:
            return assessment
        return replace(
            assessment,
            answers=tuple(each for each in assessment.answers if each.handler in wanted),
            survival_results=assessment.survival_results if SURVIVAL in wanted else (),
        )


def plan_for(config: Config, calls: Sequence[Call]) -> RoutingPlan:
    """Routes add up."""
    stating = {each.called_ae_title: each for each in config.indications}
    titles = dict.fromkeys(call.called_ae_title for call in calls)
    handlers_for: dict[str, Handlers] = {}
    for call in calls:
        if (route := config.route_for(call.sender, call.called_ae_title)) is None:
            continue
        names = list(route.destinations or ())
        if route.back_to_sender:
            names += [own.name] if (own := config.pacs_of(call.sender)) else []
        elif not names:
            names = [each.name for each in config.destinations]
        for name in names:
            so_far = handlers_for.get(name, frozenset())
            is_all = so_far is None or route.handlers is None
            handlers_for[name] = (
                None if is_all else frozenset((*(so_far or ()), *(route.handlers or ())))
            )
    return RoutingPlan([stating[each] for each in titles if each in stating], handlers_for)
