"""Finds studies by what a person types, and by the day of the scan.

Names and dates are encrypted in the database, so they are decrypted once and searched in memory.
"""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from node.fhir.matching import name_words
from node.storage import identities
from node.storage.identities import PatientLabel
from node.storage.store import Store

_DAY = re.compile(r"(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)")
_DAY_OR_MONTH_FIRST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})")


class Searchable(NamedTuple):
    """One study's label, in the forms that a search is compared with."""

    name: str
    numbers: tuple[str, ...]
    """Its patient ID and accession number."""
    birth_date: str
    study_date: str

    @classmethod
    def of(cls, label: PatientLabel) -> "Searchable":
        numbers = tuple(map(_as_a_number, filter(None, (label.patient_id, label.accession))))
        return cls(" ".join(name_words(label.name)), numbers, label.birth_date, label.study_date)


Studies = dict[str, Searchable]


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

    def among(self, studies: Studies) -> set[str]:
        named = studies if self.name_parts else {}
        for part in self.name_parts:
            named = {uid: each for uid, each in named.items() if part in each.name}
        number, days = self.number, self.days
        return {*named} | {
            uid
            for uid, each in studies.items()
            if number in each.numbers
            or (days and (each.birth_date in days or each.study_date in days))
        }


class StudyIndex:
    """The labels of the studies whose images are held. It catches up at every use."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._known: Studies = {}
        self._edition = -1

    def matching(self, text: str) -> set[str]:
        """The studies that every word fits, or whose UID, ID or accession is the whole text."""
        whole, terms = _as_a_number(text), [Term.of(e) for e in re.split(r"[\s,;()]+", text) if e]
        with self._current() as studies:
            found = {uid for uid, each in studies.items() if whole in each.numbers}
            if terms:
                found |= set.intersection(*(each.among(studies) for each in terms))
        return found | {text.strip(), *identities.with_accession(self._store, text, False)}

    def study_dates(self) -> dict[str, str]:
        """In ISO format, which sorts as the days do."""
        with self._current() as studies:
            return {uid: each.study_date for uid, each in studies.items() if each.study_date}

    def catch_up(self) -> bool:
        """A step for the background, so that no search waits. Returns whether more is left."""
        is_more_left = identities.read_some(self._store)
        with self._current():
            return is_more_left

    @contextmanager
    def _current(self) -> Iterator[Studies]:
        with self._lock:
            identities.read_newest(self._store)
            for edition, uid, label in identities.changed_since(self._store, self._edition):
                self._edition = max(self._edition, edition)
                if label:
                    self._known[uid] = Searchable.of(label)
                else:
                    self._known.pop(uid, None)
            yield self._known


def _as_a_number(text: str) -> str:
    """A spreadsheet drops the zeros before an ID."""
    plain = text.strip().casefold()
    return plain.lstrip("0") or plain
