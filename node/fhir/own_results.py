"""Recognises Hyoid's own results in a chart, so that a prediction never returns as a fact.

They come back in three ways: as Hyoid wrote them over FHIR, as the EHR filed an HL7 message, and as
sentences that a radiologist pasted into a report.
"""

import re

from node.fhir.source import Json, objects

CODES = "urn:hyoid:code"
RESULTS = "urn:hyoid:result"
"""The system of the tag and the identifiers on all that Hyoid writes."""

_OWN_SYSTEM = re.compile(rf"^(?:{CODES}|{RESULTS})$|\b99HYOID$", re.IGNORECASE)
_OWN_TITLE = re.compile(r"\s*HYOID[ _](?:results|survival)\b", re.IGNORECASE)
_NEW_STATEMENT = r"(?<![\s,;:(\u00b7])[ \t\r]*\n\s*(?-i:[A-Z][a-z]{2})|\n\s*\n"
"""Ends a sentence that has lost its full stop. A line that was only wrapped does not begin so."""
_OWN_SENTENCE = re.compile(  # an interface may garble the apostrophe
    r"\bHyoid(?:[^\sa-z]\S{0,7}| )?s\s+"
    r"(?:prediction|outlines|measurements|results?|summary|comparison)\b"
    rf"[^:.]{{0,120}}:.{{0,4000}}?(?:\.(?=\s|$)|(?={_NEW_STATEMENT})|$)",
    re.IGNORECASE | re.DOTALL,
)


def is_own(resource: Json) -> bool:
    """An EHR may drop the tag or the identifiers, or code the result in a system of its own."""
    concepts = objects([resource.get("code"), resource.get("type")])
    coded = [coding for each in concepts for coding in objects(each.get("coding"))]
    tags = [tag for meta in objects([resource.get("meta")]) for tag in objects(meta.get("tag"))]
    systems = (each.get("system") for each in (*coded, *tags, *objects(resource.get("identifier"))))
    titles = [each.get("text") for each in concepts] + [resource.get("description")]
    titles += (each.get(key) for each in coded for key in ("code", "display"))
    return any(_OWN_SYSTEM.search(str(each)) for each in systems) or any(
        _OWN_TITLE.match(str(each)) for each in titles
    )


def without_own_sentences(text: str) -> tuple[str, str]:
    """The rest of a note, and the sentences from Hyoid's paragraph that were taken out of it."""
    if "hyoid" not in text.lower():
        return text, ""
    return _OWN_SENTENCE.sub("", text), " ".join(_OWN_SENTENCE.findall(text))
