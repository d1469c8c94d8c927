"""Gives the brief for one study."""

from dataclasses import dataclass

from handlers.clinical.chart import ChartStatus
from handlers.contract.brief import Brief
from handlers.contract.case import Case
from handlers.contract.criteria import NO_INDICATION
from handlers.contract.finding import Finding
from handlers.contract.task import Target
from handlers.errors import OutOfScopeError
from handlers.kinds.brief.summing_up import brief_of

NO_CHART = "no chart was read"
NOTHING_TO_SAY = "the chart says nothing about the cancer"
FROM_THE_CHART = "From the chart, not from the images. It does not detect or exclude cancer."
CHECK_THE_TEXT = "Facts from text are unchecked."
NO_PERFORMANCE = "Nothing is predicted."


@dataclass(frozen=True)
class BriefHandler:
    """A `Handler` that reads today's chart. So no other model may be given its value."""

    target: Target

    def assess(self, case: Case) -> Finding[Brief]:
        if case.chart.status != ChartStatus.MATCHED:
            raise OutOfScopeError(NO_CHART)
        if not case.indications:
            raise OutOfScopeError(NO_INDICATION)
        brief = brief_of(case.chart, case.scanned_at, [each.site for each in case.indications])
        if brief.is_empty:
            raise OutOfScopeError(NOTHING_TO_SAY)
        has_text = any(each.is_unchecked for each in (*brief.facts, *brief.treatments))
        return Finding(
            question=self.target.question,
            site=brief.site,
            value=brief.model_copy(update={"earlier_imaging": case.find_earlier_imaging()}),
            inputs=FROM_THE_CHART,
            assumptions=(),
            performance=NO_PERFORMANCE,
            remarks=(CHECK_THE_TEXT,) if has_text else (),
        )
