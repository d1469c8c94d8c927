"""A study's state and reasons in the console's words, where a remedy is a button."""

from dataclasses import dataclass

from node.storage.lifecycle import StudyState
from node.storage.overview import StudyStatus
from node.storage.reasons import NO_ACTION, Action, Code

STATES = {
    **dict.fromkeys((StudyState.RECEIVING, StudyState.ANALYSING, StudyState.SENDING), "busy"),
    StudyState.WAITING: "warning",
    StudyState.DELIVERED: "good",
    StudyState.HELD: "warning",
    StudyState.SKIPPED: "",
    **dict.fromkeys((StudyState.FAILED, StudyState.WITHDRAWN), "bad"),
}
"""The CSS class of each state's badge, in the order of the list's filters."""
NOT_SENT = {
    *(Code.NO_APPROVED_MODEL, Code.ONLY_SURVIVAL_APPROVED, Code.APPROVED_SINCE, Code.TOO_OLD),
    *(Code.BEFORE_APPROVAL, Code.NO_INDICATION, Code.NOT_STATED_NASAL, Code.NO_STUDY_DATE),
    *(Code.FUTURE_STUDY_DATE, Code.NO_PATIENT_ID, Code.NO_ACCESSION, Code.NOT_IN_THE_EHR),
    *(Code.NO_ANSWER, Code.NOT_DRAWN, Code.APPROVAL_ENDED, Code.PROGNOSIS_TURNED_OFF),
    *(Code.RESEARCH_PATIENT_DIFFERS, Code.RESULTS_DAMAGED, Code.PROTOCOL_CHANGED),
}
"""A destination did not get results. The study is still delivered if another one did."""
IDENTITY_IN_DOUBT = {Code.PATIENT_DIFFERS, Code.STUDY_MOVED, Code.CHART_CONTRADICTS}
ASIDES = {Code.NOTES, Code.EXPIRED, Code.NO_ESTIMATE, Code.ESTIMATE_ELSEWHERE}
"""They are on the study's page, but are not worth a line in the list."""
ALL_WITHDRAWN = "All of this study's results are withdrawn."
OF_ONE_WITHDRAWAL = ("RESULTS_WITHDRAWN", "WITHDRAWN_")


@dataclass(frozen=True)
class ShownReason:
    """One reason, and what can be done about it."""

    sentence: str
    remedy: str
    """Empty if no action is needed, or an earlier reason has the same remedy."""
    actions: list[Action]
    is_aside: bool


def badge_of(status: StudyStatus) -> tuple[str, str]:
    """The words and the CSS class. Green is only for a study with nothing left over."""
    codes = {each.code for each in status.reasons}
    if status.state == StudyState.HELD and Code.ONLY_FETCHED in codes:
        return "Assessed", ""
    if status.state == StudyState.DELIVERED and codes & NOT_SENT:
        return "Partly sent", "warning"
    if status.state == StudyState.DELIVERED and codes & {Code.NOTICE_WAITING, Code.MAY_STILL_SHOW}:
        return "Partly withdrawn", "warning"
    if status.state == StudyState.WITHDRAWN and Code.NOTICE_WAITING in codes:
        return "Withdrawing", "bad"
    return status.state.capitalize(), STATES[status.state]


def reasons_of(status: StudyStatus) -> list[ShownReason]:
    shown, remedies, asides = dict[str, ShownReason](), {NO_ACTION}, ASIDES
    offered: list[Action] = []
    if badge_of(status)[0] == "Withdrawn":
        shown[ALL_WITHDRAWN] = ShownReason(ALL_WITHDRAWN, "", [], False)
        asides = ASIDES | {each for each in Code if each.name.startswith(OF_ONE_WITHDRAWAL)}
    for each in status.reasons:
        remedy = each.code.remedy_with(lambda action: f"press \u201c{action.button}\u201d")
        actions = [action for action in each.code.actions if action not in offered]
        is_new = remedy not in remedies and bool(actions or not each.code.actions)
        offered += actions
        reason = ShownReason(str(each), remedy if is_new else "", actions, each.code in asides)
        shown.setdefault(reason.sentence, reason)
        remedies.add(remedy)
    return sorted(shown.values(), key=lambda each: each.is_aside)


def is_in_doubt(status: StudyStatus) -> bool:
    """Whether its stored findings may be out of date, or be another patient's."""
    is_queued = status.state in (StudyState.RECEIVING, StudyState.ANALYSING, StudyState.FAILED)
    return is_queued or any(each.code in IDENTITY_IN_DOUBT for each in status.reasons)
