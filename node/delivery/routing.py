"""Applies the settings' routes to a study: its indication, its handlers and its destinations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from handlers.clinical.sites import Site
from node.analysis.loading import ModelSet
from node.analysis.result import StudyResult
from node.config.destinations import FETCHED
from node.config.dicom import IndicationRoute
from node.config.settings import Config
from node.registry.model_info import BRIEF, SURVIVAL
from node.storage.queues.jobs import Call
from node.storage.reasons import Code, Reason
from node.storage.study_commands import NASAL_ENDOSCOPY

Handlers = frozenset[str] | None
"""The names of handlers. None means all of them."""


@dataclass(frozen=True)
class RoutingPlan:
    """Where a study's results go, and which handlers each destination wants."""

    stated: list[IndicationRoute]
    """The AE titles that state an indication, in the order in which each was first called."""
    handlers_for: dict[str, Handlers]
    """By the name of each destination that the study may go to."""
    by_a_person: str | None = None
    """A site, or `NASAL_ENDOSCOPY`. It takes the place of what any AE title states."""
    is_only_fetched: bool = False

    @property
    def indication(self) -> IndicationRoute | None:
        """A new AE title corrects an earlier one, and the earlier one cannot then return.

        Otherwise the PACS's own rule would undo the correction each time that it routed the study.
        """
        if (given := self.by_a_person) is not None:
            site = None if given == NASAL_ENDOSCOPY else Site(given)
            return IndicationRoute.model_construct(
                called_ae_title="", site=site, nasal_endoscopy=site is None
            )
        return self.stated[-1] if self.stated else None

    @property
    def stated_by(self) -> str:
        """Reports quote it, so it never names the person."""
        if self.by_a_person:
            return "a user of Hyoid"
        return f"the AE title {self.stated[-1].called_ae_title}"

    @property
    def remarks(self) -> list[Reason]:
        if self.by_a_person or len(self.stated) < 2:
            return []
        *earlier, last = (each.called_ae_title for each in self.stated)
        return [Reason(Code.INDICATION_REPLACED, latest=last, earlier=" or ".join(earlier))]

    def needed_of(self, models: ModelSet) -> ModelSet:
        """Only the models that some destination wants."""
        if not self.handlers_for or None in self.handlers_for.values():
            return models
        wanted = {name for each in self.handlers_for.values() for name in each or ()}
        return replace(
            models,
            handlers=[(info, each) for info, each in models.handlers if info.task in wanted],
            survival=models.survival if SURVIVAL in wanted else [],
            briefs=models.briefs if BRIEF in wanted else [],
        )

    def view_for(self, destination: str, result: StudyResult) -> StudyResult:
        """Only the answers of the handlers that this destination wants."""
        if (wanted := self.handlers_for[destination]) is None:
            return result
        return replace(
            result.with_answers(each for each in result.answers if each.handler in wanted),
            survival_results=result.survival_results if SURVIVAL in wanted else (),
        )


def plan_for(config: Config, calls: Sequence[Call], by_a_person: str | None = None) -> RoutingPlan:
    """Combines the routes of all the calls that brought the study."""
    stating = {each.called_ae_title: each for each in config.indications}
    titles = dict.fromkeys(call.called_ae_title for call in calls)
    handlers_for: dict[str, Handlers] = {}
    for call in calls:
        is_fetch = call.called_ae_title == FETCHED
        as_routed = _as_if_routed(config, call) if is_fetch else (call.sender, call.called_ae_title)
        if (route := config.route_for(*as_routed)) is None:
            continue
        names = list(route.destinations or ())
        if route.back_to_sender:
            names += [own.name] if (own := config.pacs_of(call.sender)) else []
        elif not names:
            names = [each.name for each in config.destinations]
        if is_fetch:
            names = [
                each.name for each in config.destinations if each.research and each.name in names
            ]
        for name in names:
            so_far = handlers_for.get(name, frozenset())
            if so_far is None or route.handlers is None:
                handlers_for[name] = None
            else:
                handlers_for[name] = so_far.union(route.handlers)
    stated = [stating[each] for each in titles if each in stating]
    return RoutingPlan(stated, handlers_for, by_a_person, list(titles) == [FETCHED])


def _as_if_routed(config: Config, fetch: Call) -> tuple[str, str]:
    """The sender and called AE title of a fetched study, had its PACS sent it."""
    pacs = config.pacs_of(fetch.sender)
    senders = (e.ae_title for e in config.sources if pacs and config.pacs_of(e.ae_title) is pacs)
    return next(senders, fetch.sender), config.node.ae_title
