"""Takes out of a note what the record and the images give as the patient's identity."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from pydicom import Dataset

from node.fhir.matching import MatchedPatient
from node.fhir.source import Json, objects
from node.imaging.reading import text

SHORTEST_NUMBER = 4
"""A shorter one is taken out only where it is a word of its own."""
SPELT_OUT = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "ø": "oe", "å": "aa"})


def scrubbed(note: str, patient: MatchedPatient, header: Dataset) -> str:
    """Letter case, accents, and the spacing of a number do not hide it."""
    people = [each.resource for each in patient.entries]
    people += [contact for each in people for contact in objects(each.get("contact"))]
    names = [text(header, keyword) for keyword in ("PatientName", "OtherPatientNames")]
    names += [name for each in people for name in _names(each)]
    numbers = [text(header, keyword) for keyword in ("PatientID", "AccessionNumber")]
    numbers += [number for each in people for number in _numbers(each)]

    words = {word for name in names for word in re.findall(r"[^\W\d_]+", _composed(name).lower())}
    words |= {word.translate(SPELT_OUT) for word in words}
    patterns = [_word(_folded(word)) for word in words if len(word) > 1 or not word.isascii()]
    patterns += [_number(parts) for each in numbers if (parts := re.findall(r"\w", _folded(each)))]
    patterns += [pattern for each in people for pattern in _birthdays(each)]

    note = _composed(note)
    letters, plain = list(note), _folded(note)
    for found in (found for pattern in patterns for found in re.finditer(pattern, plain)):
        letters[found.start() : found.end()] = " " * len(found[0])
    return " ".join("".join(letters).split())


def _each(value: object) -> list[object]:
    return value if isinstance(value, list) else [value] * (value is not None)


def _names(person: Json) -> Iterator[str]:
    for name in objects(_each(person.get("name"))):
        yield from (str(e) for part in ("text", "family", "given") for e in _each(name.get(part)))


def _numbers(person: Json) -> Iterator[str]:
    for each in objects(person.get("identifier")) + objects(person.get("telecom")):
        value = str(each.get("value") or "")
        yield value
        if len(bare := re.sub(r"^[\D0]+", "", value)) > SHORTEST_NUMBER:  # as people write it
            yield bare
    for address in objects(_each(person.get("address"))):
        for part in ("text", "line", "postalCode"):
            yield from map(str, _each(address.get(part)))


def _birthdays(person: Json) -> Iterator[str]:
    with suppress(ValueError):
        born = date.fromisoformat(str(person.get("birthDate")))
        day, year = rf"0?{born.day}(?:st|nd|rd|th)?", rf"(?:{born.year // 100})?{born:%y}"
        month = rf"(?:0?{born.month}|{born:%b}[a-z]*)".lower()
        for order in ((year, month, day), (day, month, year), (month, day, year)):
            yield r"(?<!\d)" + r"\W{1,2}".join(order) + r"(?!\d)"
        yield f"{born:%Y%m%d}"


def _word(word: str) -> str:
    """Some scripts put no space between words."""
    return rf"(?<![a-z]){re.escape(word)}(?![a-z])"


def _number(parts: list[str]) -> str:
    if len(parts) < SHORTEST_NUMBER:
        return rf"\b{''.join(parts)}\b"
    return r"(?<![1-9])" + r"\W{0,2}".join(parts) + r"(?!\d)"


def _composed(written: str) -> str:
    return unicodedata.normalize("NFC", written)


def _folded(written: str) -> str:
    """In small letters with no accents, and of the same length."""
    return "".join(unicodedata.normalize("NFD", letter)[0].lower()[0] for letter in written)
