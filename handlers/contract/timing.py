"""Whether a study was made before or after the cancer's treatment began."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from handlers.contract.record import ClinicalRecord, RecordStatus, Therapy

NEW_DIAGNOSIS = timedelta(90)


class Phase(StrEnum):
    PRE_TREATMENT = "pre-treatment"
    POST_TREATMENT = "post-treatment"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Timing:
    phase: Phase
    basis: str
    rests_on_silence: bool = False
    """A record cannot show what another hospital did."""


def timing_of(record: ClinicalRecord, moment: datetime | None) -> Timing:
    """Where either date is missing, a treatment counts as the earlier: no stage is the safer."""
    if record.status != RecordStatus.MATCHED:
        return Timing(Phase.UNKNOWN, "there is no record to tell")
    if basis := next(_signs_of_treatment(record, moment), None):
        return Timing(Phase.POST_TREATMENT, basis)
    if record.has_unread_treatments:
        return Timing(Phase.UNKNOWN, "the treatments could not all be read")
    given = [each for each in record.treatments if each.therapy != Therapy.UNSPECIFIED]
    if starts := [each.happened_at for each in given if each.happened_at]:
        return Timing(Phase.PRE_TREATMENT, f"treatment began on {min(starts):%Y-%m-%d}")
    if moment and record.diagnosed_at and moment - record.diagnosed_at <= NEW_DIAGNOSIS:
        basis = "the record has no treatment, and no diagnosis from over 90 days before"
        return Timing(Phase.PRE_TREATMENT, basis, rests_on_silence=True)
    return Timing(Phase.UNKNOWN, "no treatment is in the record")


def _signs_of_treatment(record: ClinicalRecord, moment: datetime | None) -> Iterator[str]:
    def came_first(then: datetime | None) -> bool:
        return then is None or moment is None or then <= moment

    for each in record.treatments:
        if came_first(each.happened_at):
            since = f"from {each.happened_at:%Y-%m-%d}" if each.happened_at else "with no date"
            yield f"{each.therapy} {since}"
    if record.order and record.order.is_follow_up:
        yield "the order is for follow-up"
    if any(cancer.recurrent for cancer in record.cancers):
        yield "the cancer is recurrent"
    # A dated treatment tells when the remission, or the undated pathology, must have come.
    if any(cancer.treated for cancer in record.cancers) and not record.treatments:
        yield "the cancer is no longer active"
    for stage in record.stages:
        then = stage.available_at or stage.happened_at
        is_from_surgery = stage.pathologic and stage.part != "m"  # pM1 needs only a biopsy
        is_earlier = came_first(then) and (then is not None or not record.treatments)
        if is_earlier and (is_from_surgery or stage.after_treatment):
            yield "a stage was recorded after surgery or other treatment"
