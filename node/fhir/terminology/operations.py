"""Names the operations in a procedure's wording, in fixed words that cannot identify anyone."""

import re
from typing import Any

from handlers.clinical.terms import pattern
from node.fhir.resources import wording, words

_OPERATION = pattern(
    r"\b(?:(?<![\w-])(?<!near )(?<!sub )(total|partial|supraglottic|supracricoid|marginal"
    r"|segmental) )?"
    r"((?:hemi|laryngo|pharyngo)?(?:laryng|pharyng|gloss|mandibul|maxill|cord|tonsill|parotid)"
    r"ectomy|neck dissection|free flap)\b"
)
_INVERTED = pattern(r"(\w+ectomy)[,;]? (total|partial)(?= ?(?:$|[,;(]|w/|with|and))")
_LEFT_OUT = pattern(r"\b(?:without|w/o)\b[^;]*")
_MAY_NOT_BE_DONE_NOW = pattern(
    r"\b(?:no|not|or|vs|versus|post|after|following|previous|prior|old|history|status|for)\b",
    r"s/p|h/o|\?|\+/-|±|possib|plan|abort|abandon|attempt|conver|declin|revis|repair|closure",
    r"stoma|tube|scar|wound|defect|\bsite\b|\bbed\b",
)
_AFTERCARE = pattern(
    r"(?:tube|prosthesis|valve|stoma|button) (?:change|exchange|replacement|care|cleaning|check)",
    r"(?:change|replacement|care) of (?:\w+ ){0,3}(?:tube|prosthesis|valve|stoma)",
)


def operations_in(procedure: Any) -> tuple[str, ...]:
    """None, if the wording might name an earlier operation or one that was not carried out."""
    described = _LEFT_OUT.sub("", wording(procedure.code)).lower()
    if procedure.status != "completed" or _MAY_NOT_BE_DONE_NOW.search(described):
        return ()
    described = _INVERTED.sub(r"\2 \1", described)
    extents: dict[str, set[str]] = {}
    for extent, name in _OPERATION.findall(
        re.sub(r"(laryngo|pharyngo|hemi)[- ]", r"\1", described)
    ):
        extents.setdefault(name, set()).update([extent] if extent else [])
    # A code and its text may differ on the extent.
    return tuple(f"{min(own)} {name}" if len(own) == 1 else name for name, own in extents.items())


def is_aftercare(procedure: Any) -> bool:
    """It shows that there was an operation, but its date is not the operation's."""
    return all(map(_AFTERCARE.search, words(procedure.code) or [""]))
