"""What the settings make of how a study was sent: its indication, handlers and destinations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handlers.contract.prognosis import SURVIVAL
from node.assessment import Assessment
from node.config import Config
from node.dicom.settings import IndicationRoute
from node.pipeline.loading import ModelSet
from node.storage.jobs import Call

Handlers = frozenset[str] | None
"""None for all."""


@dataclass(frozen=True)
class Plan:
    indication: IndicationRoute | None
    handlers_for: dict[str, Handlers]
    """By the name of each destination that the study may go to."""

    def needed_of(self, models: ModelSet) -> ModelSet:
        if not self.handlers_for or None in self.handlers_for.values():
            return models
        wanted = {name for each in self.handlers_for.values() for name in each or ()}
        return replace(
            models,
            handlers=[(info, each) for info, each in models.handlers if info.task in wanted],
            survival=models.survival if SURVIVAL in wanted else [],
        )

    def view_for(self, destination: str, assessment: Assessment) -> Assessment:
        if (wanted := self.handlers_for[destination]) is None:
            return assessment
        return replace(
            assessment,
            answers=tuple(each for each in assessment.answers if each.handler in wanted),
            outlooks=assessment.outlooks if SURVIVAL in wanted else (),
        )


def plan_for(config: Config, calls: Sequence[Call]) -> Plan:
    """Routes add up. Of indications the latest counts, so that a wrong one can be put right."""
    stating = {each.called_ae_title: each for each in config.indications}
    stated = [stating[call.called_ae_title] for call in calls if call.called_ae_title in stating]
    handlers_for: dict[str, Handlers] = {}
    for call in calls:
        if (route := config.route_for(call.sender, call.called_ae_title)) is None:
            continue
        names = list(route.destinations or ())
        if route.back_to_sender:
            names += [own.name] if (own := config.archive_of(call.sender)) else []
        elif not names:
            names = [each.name for each in config.destinations]
        for name in names:
            so_far = handlers_for.get(name, frozenset())
            is_all = so_far is None or route.handlers is None
            handlers_for[name] = (
                None if is_all else frozenset((*(so_far or ()), *(route.handlers or ())))
            )
    return Plan(stated[-1] if stated else None, handlers_for)
