"""Finds studies by what a person types, and by the day of the scan.

Names and dates are encrypted in the database, so they are decrypted once and searched in memory.
"""

import re
import threading
from dataclasses import dataclass
from datetime import date

from node.fhir.matching import name_words
from node.storage import identities
from node.storage.identities import PatientLabel
from node.storage.store import Store

BATCH = 500
_DAY = re.compile(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})")


@dataclass(frozen=True, repr=False)
class Searchable:
    """One study's label, in the forms that a search is compared with."""

    name: str
    numbers: frozenset[str]
    """Its patient ID and accession number."""
    birth_date: str
    study_date: str

    @classmethod
    def of(cls, label: PatientLabel) -> "Searchable":
        numbers = frozenset(map(_as_a_number, filter(None, (label.patient_id, label.accession))))
        return cls(" ".join(name_words(label.name)), numbers, label.birth_date, label.study_date)


@dataclass(frozen=True, repr=False)
class Term:
    """One word of a search. It may be a part of the name, a whole number or a day."""

    name_parts: list[str]
    number: str
    days: frozenset[str]

    @classmethod
    def of(cls, word: str) -> "Term":
        days = []
        if found := _DAY.fullmatch(word):
            days = ["-".join(found.groups())]
        elif found := _DAY_OR_MONTH_FIRST.fullmatch(word):  # either may be meant
            first, second, year = found.groups()
            days = [f"{year}-{a:0>2}-{b:0>2}" for a, b in ((first, second), (second, first))]
        has_digits = any(map(str.isdigit, word))
        parts = [] if has_digits else name_words(word.replace("^", " "))
        return cls(parts, _as_a_number(word), frozenset(days))

    def fits(self, study: Searchable) -> bool:
        if self.number in study.numbers or self.days & {study.birth_date, study.study_date}:
            return True
        return bool(self.name_parts) and all(part in study.name for part in self.name_parts)


class StudyIndex:
    """The labels of the studies whose images are held. It catches up at every use."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._known: dict[str, tuple[object, Searchable]] = {}

    def matching(self, text: str) -> set[str]:
        """The studies that every word fits, or whose UID, ID or accession is the whole text."""
        whole = _as_a_number(text)
        terms = [Term.of(word) for word in re.split(r"[\s,;()]+", text) if word]
        found = {
            uid
            for uid, each in self._current().items()
            if whole in each.numbers or (terms and all(term.fits(each) for term in terms))
        }
        return found | {text.strip(), *identities.with_accession(self._store, text, False)}

    def study_dates(self) -> dict[str, date]:
        dated = ((uid, each.study_date) for uid, each in self._current().items())
        return {uid: date.fromisoformat(day) for uid, day in dated if day}

    def _current(self) -> dict[str, Searchable]:
        with self._lock:
            identities.read_some(self._store)
            editions, known = identities.editions(self._store), self._known
            known = {uid: each for uid, each in known.items() if editions.get(uid) == each[0]}
            new = [uid for uid in editions if uid not in known]
            for first in range(0, len(new), BATCH):
                labels = identities.labels_of(self._store, new[first : first + BATCH])
                known |= {uid: (editions[uid], Searchable.of(e)) for uid, e in labels.items()}
            self._known = known
        return {uid: each for uid, (_, each) in known.items()}


def _as_a_number(text: str) -> str:
    """A spreadsheet drops the zeros before an ID."""
    plain = text.strip().casefold()
    return plain.lstrip("0") or plain
