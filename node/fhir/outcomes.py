"""What the OperationOutcomes in a search's pages say was left out."""

import re

from node.fhir.source import Found, Searchset, UnavailableError, objects

KEPT_BACK = ("suppressed", "forbidden", "security")
CUT_SHORT = ("incomplete", "too-costly", "timeout")

# Epic splits each kind of resource into parts, and names each part that a client may not read.
_PART = re.compile(r"not authorized for \w+ - ([\w ,/&()-]{1,60})\.", re.IGNORECASE)
_OF_NO_BEARING = re.compile(
    r"SDOH|Nursing Int|Restricting|Genomics|Dental|Infection|Care Plan|Health Concern|Reason For"
    r"|OASIS|HIS$|IRF-PAI|Minimum Data|Handoff|Clinical References|Document Information|Prior Auth"
    r"|Questionnaire|Advance Dir|Template|Generated CDA|Community Resource|Pregnancy|SmartData"
    r"|DICOM Image|Assessments|Periodontal|Phenotype|Obstetric|Labor and|Newborn|Vital Signs"
    r"|Activities of|Lines, Drains|LDAs|Family Situation|Core Characteristics",
    re.IGNORECASE,
)
_FROM_OUTSIDE = re.compile(r"External|Outside Record|Patient-Reported", re.IGNORECASE)


def searchset_of(kind: str, entries: list[Found]) -> Searchset:
    """Raises UnavailableError if the server says that the search failed or stopped early."""
    outcomes = [e.resource for e in entries if e.resource.get("resourceType") == "OperationOutcome"]
    is_suppressed, withheld = False, []
    for issue in (issue for outcome in outcomes for issue in objects(outcome.get("issue"))):
        if issue.get("code") in KEPT_BACK:
            named = _PART.search(str(issue.get("diagnostics")))
            if not (named and _OF_NO_BEARING.match(named[1])):
                is_suppressed |= not (named and _FROM_OUTSIDE.match(named[1]))
                withheld += [f"{kind} - {named[1]}"] if named else []
        elif issue.get("severity") in ("error", "fatal"):
            raise UnavailableError("the server says that the search failed")
        elif issue.get("code") in CUT_SHORT:
            raise UnavailableError("the server says that the search is not complete")
    found = [each for each in entries if each.resource.get("resourceType") == kind]
    return Searchset(found, is_suppressed, tuple(dict.fromkeys(withheld)))
