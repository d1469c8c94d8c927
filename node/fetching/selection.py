"""Finds the past studies that a person asks for. Each answer of the PACS is checked again here."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

from pydicom import Dataset

from models.errors import HyoidError
from node.cohort.pacs import CohortPacs, may_hold, uid_of
from node.imaging.identity import date_in
from node.imaging.reading import text

LONGEST_ACCESSION = 64
SHOWN = {"AccessionNumber": "", "StudyDescription": ""}


@dataclass(frozen=True, repr=False)
class PastStudy:
    """A study as the PACS lists it."""

    uid: str
    accession: str
    day: date | None
    description: str

    @classmethod
    def of(cls, match: Dataset) -> "PastStudy":
        accession, description = (text(match, keyword) for keyword in SHOWN)
        return cls(uid_of(match, "Study"), accession, date_in(match, "StudyDate"), description)


@dataclass(frozen=True, repr=False)
class StudySelection:
    """A study must be within the days, and have any of the accession numbers and descriptions."""

    first_day: date | None = None
    last_day: date | None = None
    accessions: Sequence[str] = ()
    descriptions: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (self.first_day or self.accessions):
            raise HyoidError("Give the first day with --from, or a study with --accession.")
        first, last = self.days
        if first > last:
            raise HyoidError(f"--from {first} is after {last}. Give the earlier day first.")
        for each in self.accessions:
            if not 0 < len(each) <= LONGEST_ACCESSION or {*each} & {*"*?\\"}:
                raise HyoidError(
                    f"--accession {each!r} is not one accession number. Give it whole, "
                    "with no wildcard, and repeat the option for more."
                )

    @property
    def days(self) -> tuple[date, date]:
        return self.first_day or date.min, self.last_day or date.today()

    def studies_in(self, pacs: CohortPacs) -> list[PastStudy]:
        """Oldest first."""
        if self.accessions:
            # Most PACS tell capitals from small letters, and store capitals.
            spellings = dict.fromkeys([*self.accessions, *map(str.upper, self.accessions)])
            asked = ({**SHOWN, "AccessionNumber": each} for each in spellings)
            matches = [match for each in asked for match in pacs.find("STUDY", **each)]
        else:
            matches = list(pacs.all_studies("CT", self.days, **SHOWN))
        found = (PastStudy.of(each) for each in matches if may_hold(each, ["CT"]))
        chosen = {each.uid: each for each in found if each.uid and self._wants(each)}
        return sorted(chosen.values(), key=lambda each: (each.day or date.min, each.uid))

    def not_found_among(self, studies: Sequence[PastStudy]) -> list[str]:
        found = {each.accession.casefold() for each in studies}
        return [each for each in self.accessions if each.casefold() not in found]

    def _wants(self, study: PastStudy) -> bool:
        first, last = self.days
        if (self.first_day or self.last_day) and not (study.day and first <= study.day <= last):
            return False
        if self.accessions and study.accession.casefold() not in map(str.casefold, self.accessions):
            return False
        written = study.description.casefold()
        patterns = (f"*{each.casefold().replace('[', '[[]')}*" for each in self.descriptions)
        return not self.descriptions or any(fnmatchcase(written, each) for each in patterns)
