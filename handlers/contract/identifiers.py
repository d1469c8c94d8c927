"""Patient IDs in cohorts: how they are compared, and the pseudonyms that stand for them."""

import re
from typing import Protocol

_PSEUDONYM = re.compile(r"hyoid-[0-9a-f]{24}")


class Key(Protocol):
    """The node's key."""

    def digest(self, content: bytes, purpose: str, /) -> str: ...

    def encrypt(self, plain: bytes, context: str, /) -> bytes: ...


def plain_id(written: str) -> str:
    """The form in which IDs are compared. A spreadsheet may drop leading zeros or add ".0"."""
    written = written.casefold()
    whole_number = re.fullmatch(r"0*(\d+?)(?:[.,]0)?", written)
    return whole_number[1] if whole_number else written


def is_pseudonym(patient_id: str) -> bool:
    return bool(_PSEUDONYM.fullmatch(patient_id))


def pseudonym_of(patient_id: str, key: Key) -> str:
    """The pseudonym of an ID, however a table spells that ID. A pseudonym is returned as it is."""
    if is_pseudonym(patient_id):
        return patient_id
    return f"hyoid-{key.digest(plain_id(patient_id).encode(), 'cohort patient')[:24]}"
