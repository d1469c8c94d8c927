"""Chooses the studies for the console's list, and makes its rows and its export."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from node.console.results import ShownFinding, StudyFindings, earlier_feedback, results_of
from node.console.templating import headline, moment
from node.storage import feedback
from node.storage.feedback import Feedback
from node.storage.identities import PatientLabel, labels_of
from node.storage.overview import StudyStatus, study_statuses
from node.storage.store import Store
from node.storage.study_list import StudyList

EXPORT_BATCH = 500
EXPORT_HEADER = (
    *("received", "patient_name", "patient_id", "accession", "study_date", "study_uid"),
    *("state", "reason", "question", "answer", "probability", "model", "version", "model_state"),
    *("agreed", "disagreed", "notes", "agreed_by", "disagreed_by", "right_answers"),
    *("finding_is", "site", "stage"),
)


@dataclass(frozen=True)
class StudyRow:
    """A study's status, and whose study it is while its images are held."""

    status: StudyStatus
    label: PatientLabel | None
    results: StudyFindings | None = None
    """Only if they were asked for."""


@dataclass(frozen=True)
class Listing:
    """The studies that match a search, a period and a state."""

    store: Store
    matches: Collection[str] | None
    """The UIDs that a search found, or None without a search."""
    state: str
    """Empty for all states."""
    period: tuple[date | None, date | None] = (None, None)
    study_dates: Mapping[str, str] | None = None
    """If given, the period and the order go by these, and not by when a study was received."""
    oldest_first: bool = False

    def counts(self) -> dict[str, int]:
        """The number of matching studies in each state, whichever state is chosen."""
        return Counter(self._chosen.values()) if self._is_chosen_in_memory else self._list.counts()

    def study_uids(self, first: int = 0, most: int | None = None) -> Sequence[str]:
        if not self._is_chosen_in_memory:
            return self._list.uids([self.state] if self.state else (), first, most)
        uids = [uid for uid, state in self._chosen.items() if self.state in ("", state)]
        return uids[first:][:most]

    @property
    def _is_chosen_in_memory(self) -> bool:
        return self.matches is not None or self.study_dates is not None

    @property
    def _list(self) -> StudyList:
        period = self.period if self.study_dates is None else (None, None)
        is_few = self.matches is not None and len(self.matches) <= EXPORT_BATCH
        return StudyList(self.store, *period, self.matches if is_few else None, self.oldest_first)

    @cached_property
    def _chosen(self) -> dict[str, str]:
        """Each study's state, in order. The database cannot read a name or a study's date."""
        states, matches, dates = self._list.with_states(), self.matches, self.study_dates
        if matches is not None:
            states = {uid: state for uid, state in states.items() if uid in matches}
        if dates is None:
            return states
        first, last = str(self.period[0] or date.min), str(self.period[1] or date.max)
        dated = [uid for uid in states if first <= dates.get(uid, "") <= last]
        dated.sort(key=dates.__getitem__, reverse=not self.oldest_first)
        in_order = {uid: states[uid] for uid in dated}
        return in_order if any(self.period) else in_order | states  # the undated come last


def rows_of(store: Store, study_uids: Sequence[str], with_results: bool = False) -> list[StudyRow]:
    """In the order of `study_uids`."""
    labels, results = labels_of(store, study_uids), {}
    statuses = {each.study_uid: each for each in study_statuses(store, study_uids)}
    if with_results:
        with store.database.reading() as session:
            results = results_of(session, store.key, labels)
    known = (uid for uid in study_uids if uid in statuses)
    return [StudyRow(statuses[uid], labels.get(uid), results.get(uid)) for uid in known]


def export_rows(store: Store, study_uids: Sequence[str]) -> Iterator[Sequence[object]]:
    """A row for each finding, and for each earlier one that has feedback. Survival is left out."""
    for first in range(0, len(study_uids), EXPORT_BATCH):
        batch = study_uids[first : first + EXPORT_BATCH]
        with store.database.reading() as session:
            given = feedback.by_study(session, store.key, batch)
        for row in rows_of(store, batch, with_results=True):
            earlier = earlier_feedback(given[row.status.study_uid], row.results, row.label)
            for cells in _exported(row, earlier):
                yield [cells.get(name, "") for name in EXPORT_HEADER]


def _exported(row: StudyRow, earlier: Sequence[Feedback]) -> list[dict[str, object]]:
    status, label, results = row.status, row.label, row.results
    study: dict[str, object] = {
        "received": moment(status.last_arrival_at),
        **{"study_uid": status.study_uid, "state": status.state, "reason": status.reason},
        **({"site": results.site, "stage": results.stage} if results else {}),
    }
    if label:
        study |= {"patient_name": label.name, "patient_id": label.patient_id}
        study |= {"accession": label.accession, "study_date": label.study_date}
    standing = "withdrawn" if results and results.is_withdrawn else "current"
    findings = [_finding_cells(each, standing) for each in (results.findings if results else ())]
    for digest in dict.fromkeys(each.finding_digest for each in earlier):
        own = [each for each in earlier if each.finding_digest == digest]
        judged = own[0].finding.model_dump(include={"question", "answer", "model"})
        findings.append(
            judged | {"version": own[0].version, "finding_is": "earlier"} | _feedback_cells(own)
        )
    return [study | each for each in findings] or [study]


def _finding_cells(finding: ShownFinding, standing: str) -> dict[str, object]:
    told = finding.told
    is_firm = told.probabilities and len(told.possible) <= 1
    return {
        **told.model_dump(include={"question", "model", "version", "model_state"}),
        "answer": headline(told),
        "probability": round(told.probabilities[told.label], 3) if is_firm else "",
        "finding_is": standing,
        **_feedback_cells(finding.feedback),
    }


def _feedback_cells(given: Sequence[Feedback]) -> dict[str, object]:
    agreeing, others = ([e.user for e in given if e.agrees == way] for way in (True, False))
    right = ((each.finding.right_answer, each.user) for each in given)
    return {
        "agreed": len(agreeing),
        "disagreed": len(others),
        "agreed_by": "\n".join(agreeing),
        "disagreed_by": "\n".join(others),
        "right_answers": "\n".join(f"{answer} ({user})" for answer, user in right if answer),
        "notes": "\n".join(f"{each.note} ({each.user})" for each in given if each.note),
    }
