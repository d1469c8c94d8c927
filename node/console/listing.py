"""Chooses the studies for the console's list, and makes its rows and its export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, func, select, true

from node.console.results import ShownFinding, StudyFindings, results_of
from node.console.templating import headline, moment
from node.storage.database.schema import Study
from node.storage.identities import PatientLabel, labels_of
from node.storage.lifecycle import StudyState, state_of_study
from node.storage.overview import NEWEST_FIRST, StudyStatus, study_statuses
from node.storage.store import Store

STATES = {
    **dict.fromkeys((StudyState.RECEIVING, StudyState.ANALYSING, StudyState.SENDING), "busy"),
    StudyState.WAITING: "warning",
    StudyState.DELIVERED: "good",
    StudyState.HELD: "warning",
    StudyState.SKIPPED: "",
    **dict.fromkeys((StudyState.FAILED, StudyState.WITHDRAWN), "bad"),
}
"""The CSS class of each state's badge, in the order of the list's filters."""
EXPORT_BATCH = 500
EXPORT_HEADER = (
    *("received", "patient_name", "patient_id", "accession", "study_date", "study_uid"),
    *("state", "reason", "question", "answer", "probability", "model", "version", "model_state"),
    *("agreed", "disagreed", "notes"),
)


@dataclass(frozen=True)
class StudyRow:
    """A study's status, and whose study it is while its images are held."""

    status: StudyStatus
    label: PatientLabel | None


@dataclass(frozen=True)
class Listing:
    """The studies that match a search and a state."""

    store: Store
    matches: Sequence[str] | None
    """The UIDs that a search found, or None without a search."""
    state: str
    """Empty for all states."""

    def counts(self) -> dict[str, int]:
        """The number of matching studies in each state, whichever state is chosen."""
        with self.store.database.reading() as session:
            state = state_of_study(session).label("state")
            states = select(state).where(self._is_matched()).subquery()
            counted = session.execute(select(states.c.state, func.count()).group_by(states.c.state))
            return {row[0]: row[1] for row in counted}

    def study_uids(self, first: int = 0, most: int | None = None) -> Sequence[str]:
        chosen = select(Study.uid).where(self._is_matched()).order_by(*NEWEST_FIRST)
        with self.store.database.reading() as session:
            if self.state:
                chosen = chosen.where(state_of_study(session) == self.state)
            return session.scalars(chosen.offset(first).limit(most)).all()

    def _is_matched(self) -> ColumnElement[bool]:
        return true() if self.matches is None else Study.uid.in_(self.matches)


def rows_of(store: Store, study_uids: Sequence[str]) -> list[StudyRow]:
    labels = labels_of(store, study_uids)
    return [
        StudyRow(each, labels.get(each.study_uid)) for each in study_statuses(store, study_uids)
    ]


def export_rows(store: Store, study_uids: Sequence[str]) -> Iterator[Sequence[object]]:
    """One row for each finding, or one for a study that has none. Survival is left out."""
    for first in range(0, len(study_uids), EXPORT_BATCH):
        rows = rows_of(store, study_uids[first : first + EXPORT_BATCH])
        labels = {each.status.study_uid: each.label for each in rows if each.label}
        with store.database.reading() as session:
            results = results_of(session, store.key, labels)
        for row in rows:
            yield from _exported(row, results.get(row.status.study_uid))


def _exported(row: StudyRow, results: StudyFindings | None) -> Iterator[Sequence[object]]:
    status, label = row.status, row.label
    patient = (
        (label.name, label.patient_id, label.accession, label.study_date) if label else [""] * 4
    )
    study = (
        moment(status.last_arrival_at),
        *patient,
        status.study_uid,
        status.state,
        status.reason,
    )
    if not (results and results.findings):
        yield (*study, *[""] * (len(EXPORT_HEADER) - len(study)))
        return
    yield from ((*study, *_finding_cells(each)) for each in results.findings)


def _finding_cells(finding: ShownFinding) -> Sequence[object]:
    told = finding.told
    is_firm = told.probabilities and len(told.possible) <= 1
    chance = round(told.probabilities[told.label], 3) if is_firm else ""
    notes = "\n".join(f"{each.note} ({each.user})" for each in finding.feedback if each.note)
    return (
        *(told.question, headline(told), chance),
        *(told.model, told.version, told.model_state),
        *(finding.count(True), finding.count(False), notes),
    )
