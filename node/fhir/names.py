"""Whether the name on the images is the one in the chart."""

import re
import unicodedata

from node.fhir.source import Json

# Letters that have no accent to strip, and the ways in which a PACS spells them.
_PLAIN = str.maketrans({"ø": "o", "æ": "ae", "œ": "oe", "ß": "ss", "ł": "l", "đ": "d"})


def same_name(dicom_name: str, names: list[Json]) -> bool | None:
    """True if a family name and a given name both agree, and False if no word does.

    None where either has no name, where they are in different scripts, and where they agree in
    part, as a nickname, a married name or a relative's would.
    """
    written = [_words(group) for group in dicom_name.split("=")]
    charted = [_words_of(name) for name in names]
    pairs = [
        (ours, theirs)
        for ours in written
        for theirs in charted
        if ours and theirs and ours[0].isascii() == theirs[0].isascii()
    ]
    if any(_agree(ours, theirs) for ours, theirs in pairs):
        return True
    return False if pairs and not any(set(ours) & set(theirs) for ours, theirs in pairs) else None


def _agree(ours: list[str], theirs: list[str]) -> bool:
    """Two words in common, or one and an initial, with no other word on both sides left over."""
    shared = set(ours) & set(theirs)
    left, right = ([word for word in each if word not in shared] for each in (ours, theirs))
    is_initial = any(min(len(a), len(b)) == 1 and a[0] == b[0] for a in left for b in right)
    is_explained = is_initial or not (left and right)
    return is_explained and sum(len(word) > 1 for word in shared) + is_initial >= 2


def _words_of(name: Json) -> list[str]:
    given = name.get("given") if isinstance(name.get("given"), list) else []
    parts = [str(each) for each in (name.get("family"), *(given or [])) if each]
    return _words(" ".join(parts) or str(name.get("text") or ""))


def _words(name: str) -> list[str]:
    """Müller, Mueller and MULLER are one word."""
    parts = " ".join(name.split("^")[:3])  # without a title or a suffix
    decomposed = unicodedata.normalize("NFKD", parts.casefold().translate(_PLAIN))
    plain = "".join(each for each in decomposed if not unicodedata.combining(each))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[aou])e|['\u2019]", "", plain))
