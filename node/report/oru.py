"""A result message as an HL7 v2.5.1 ORU^R01.

The escaping is written here because the Python HL7 libraries change text: one garbles letters
outside Latin-1, and the other leaves a typed `\\F\\` to be read as a field separator.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from pydicom import Dataset

from node.config.destinations import Destination
from node.imaging.identity import scanned_at
from node.imaging.reading import text
from node.report.codes import SCHEME
from node.report.fields import ResultField, field
from node.report.message import ResultMessage

PRELIMINARY, CORRECTED, DELETED, WRONG = "P", "C", "D", "W"
"""From HL7's table 0085. The first two mean the same in table 0123, for the whole report."""
ESCAPES = {"\\": "\\E\\", "|": "\\F\\", "^": "\\S\\", "~": "\\R\\", "&": "\\T\\"}
ESCAPES |= {chr(code): f"\\X{code:02X}\\" for code in (*range(32), 127)}
_ESCAPING = str.maketrans(ESCAPES)
NAME_SCRIPTS = "AIP"
"""Alphabetic, ideographic and phonetic, in the order of the groups of a DICOM name."""

Place = tuple[str, str]
"""A field's code and sub-ID, by which a receiver finds the value that a correction replaces."""


def oru(file: Dataset, earlier: Sequence[ResultMessage], destination: Destination) -> bytes:
    """`earlier` are the messages for the same order that this one corrects."""
    message = ResultMessage.in_file(file)
    status = CORRECTED if earlier or message.withdraws else PRELIMINARY
    accession, scanned = escaped(text(file, "AccessionNumber")), scanned_at(file)
    observed = _time(scanned) if scanned else ""
    facility, issuer = escaped(destination.facility or ""), text(file, "IssuerOfPatientID")
    segments = [
        "MSH|^~\\&|"
        + _fields(
            {
                3: "HYOID",
                4: facility,
                5: escaped(destination.application or ""),
                6: facility,
                7: _time(message.made_at),
                9: "ORU^R01^ORU_R01",
                10: control_id(file),
                11: "P",
                12: "2.5.1",
                18: "UNICODE UTF-8",
            },
            first=3,
        ),
        "PID|"
        + _fields(
            {
                1: "1",
                3: _components(text(file, "PatientID"), "", "", issuer, "MR"),
                5: _name(text(file, "PatientName")),
                7: text(file, "PatientBirthDate"),
                8: text(file, "PatientSex"),
            }
        ),
        "ORC|" + _fields({1: "RE", 3: accession}),
        "OBR|"
        + _fields(
            {
                1: "1",
                3: accession,
                4: _components(message.code, message.title, SCHEME),
                7: observed,
                18: accession,
                22: _time(message.made_at),
                24: "RAD",
                25: status,
            }
        ),
    ]
    for number, (place, each, own) in enumerate(_observations(file, message, earlier, status), 1):
        segments.append(_obx(number, place, each, own))
    return "".join(f"{each}\r" for each in segments).encode(errors="replace")


def control_id(file: Dataset) -> str:
    """The same for every attempt, so that a receiver can tell a repeat. MSH-10 holds 20."""
    return hashlib.sha256(file.SOPInstanceUID.encode()).hexdigest()[:20].upper()


def escaped(value: str) -> str:
    """Two quotation marks alone would tell the receiver to delete the value that it has."""
    return "\\X22\\\\X22\\" if value == '""' else value.translate(_ESCAPING)


def _observations(
    file: Dataset, message: ResultMessage, earlier: Sequence[ResultMessage], status: str
) -> Iterator[tuple[Place, ResultField, str]]:
    disagrees = field("DISAGREEMENT", "Disagreement with the documented stage", "")
    if message.disagreement:
        disagrees.value, disagrees.is_flagged = message.disagreement, True
    for each in (
        field("STATUS", "Status", message.status),
        field("PARAGRAPH", "Paragraph for the report", message.paragraph),
        field("STUDY_UID", "Study Instance UID", text(file, "StudyInstanceUID")),
    ):
        yield (each.code, "1"), each, status
    # Its absence must not read as agreement, so it is sent only to raise the flag or to clear it.
    if message.disagreement or status == CORRECTED:
        yield (disagrees.code, "1"), disagrees, status if message.disagreement else DELETED
    own = _placed(message)
    for place, each in own.items():
        yield place, each, WRONG if message.withdraws else status
    gone = {p: e for old in earlier for p, e in _placed(old.emptied()).items() if p not in own}
    for place, each in gone.items():
        yield place, each, WRONG if message.withdraws else DELETED


def _placed(message: ResultMessage) -> dict[Place, ResultField]:
    """Groups of one kind, such as nodes, are numbered. A group's fields share its number."""
    placed, seen = dict[Place, ResultField](), Counter[str]()
    for group in message.groups:
        seen[kind := group.fields[0].code] += 1
        placed |= {(each.code, str(seen[kind])): each for each in group.fields}
    return placed


def _obx(number: int, place: Place, each: ResultField, status: str) -> str:
    if not isinstance(each.value, str):
        kind, value = "NM", f"{each.value:f}".rstrip("0").rstrip(".")
    elif each.code == "PARAGRAPH":
        kind, value = "FT", "\\.br\\".join(map(escaped, each.value.split("\n")))
    else:
        kind, value = "TX", escaped(each.value)
    return "OBX|" + _fields(
        {
            1: str(number),
            2: kind,
            3: _components(each.code, each.name, SCHEME),
            4: place[1],
            5: value,
            6: _components(each.unit, each.unit, "UCUM") if each.unit else "",
            8: "A" if each.is_flagged else "",
            11: status,
        }
    )


def _name(person_name: str) -> str:
    """DICOM has the prefix before the suffix, and HL7 has it after."""
    groups, spellings = person_name.split("=")[:3], []
    for script, group in zip(NAME_SCRIPTS, groups, strict=False):
        if re.search(r"[^\^ ]", group):
            family, given, middle, prefix, suffix = [*group.split("^", 4), "", "", "", ""][:5]
            code = script if len(groups) > 1 else ""
            spellings.append(_components(family, given, middle, suffix, prefix, "", "", code))
    return "~".join(spellings)


def _components(*values: str) -> str:
    return "^".join(map(escaped, values)).rstrip("^")


def _fields(by_number: dict[int, str], first: int = 1) -> str:
    return "|".join(by_number.get(number, "") for number in range(first, max(by_number) + 1))


def _time(moment: datetime) -> str:
    return f"{moment:%Y%m%d%H%M%S%z}"[:19]
