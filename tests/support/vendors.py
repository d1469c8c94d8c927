"""Stand-ins for two vendors' FHIR servers, each over a list of resources.

Oracle's follows its published documentation of Millennium R4. Epic's adds to each search the
warnings that its sandbox was recorded giving.
"""

import json

import ehr
import needs

ORACLE_PARAMETERS = {
    "Patient": ["identifier", "_count"],
    "Condition": ["patient"],
    "Observation": ["patient", "code", "category", "_count"],
    "Procedure": ["patient"],
    "MedicationRequest": ["patient", "_count"],
    "MedicationAdministration": ["patient"],
    "DocumentReference": ["patient", "_count"],
    "DiagnosticReport": ["patient", "_count"],
    "ServiceRequest": ["patient", "_count"],
}
LARGEST_PAGE, DEFAULT_PAGE = {"Observation": 200, "DiagnosticReport": 100}, 10
NOT_FOUND = {
    "resourceType": "OperationOutcome",
    "issue": [{"severity": "error", "code": "not-found"}],
}


def capability_statement(parameters):
    listed = [
        {
            "type": kind,
            "interaction": [{"code": "read"}, {"code": "search-type"}],
            "searchParam": [{"name": name} for name in names],
        }
        for kind, names in parameters.items()
    ]
    return {"resourceType": "CapabilityStatement", "rest": [{"mode": "server", "resource": listed}]}


def oracle(resources, is_strict=False):
    """Its documents do not say whether an unknown parameter is ignored, or refused (strict)."""

    def reply(request):
        kind, _, name = request.path.partition("/")
        if kind == "metadata":
            return capability_statement(ORACLE_PARAMETERS)
        if kind not in (*ORACLE_PARAMETERS, "Binary"):
            return 404, NOT_FOUND, {}
        known = {
            k: v
            for k, v in request.query.items()
            if k in (*ORACLE_PARAMETERS.get(kind, ()), "_end")
        }
        is_unspecific = not name and not known.keys() & {"patient", "identifier"}
        if is_unspecific or (is_strict and known != request.query):
            return 400
        request.query = known
        served = [
            without_what_oracle_lacks(each) for each in resources if each["resourceType"] == kind
        ]
        return ehr.searching(served, page_size(request))(request)

    return reply


def without_what_oracle_lacks(resource):
    lacking = {"ServiceRequest": ("identifier",), "Procedure": ("category", "bodySite")}
    return {k: v for k, v in resource.items() if k not in lacking.get(resource["resourceType"], ())}


def epic(resources, recordings=("056", "042")):
    """By default, with the warnings that were recorded for procedures and laboratory results."""
    warnings = {}
    for number in recordings:
        (path,) = needs.data("fhir/epic-sandbox").glob(f"{number}_*")
        entries = json.loads(path.read_bytes())["entry"]
        outcomes = [e for e in entries if e["resource"]["resourceType"] == "OperationOutcome"]
        warnings[path.name.split("_")[1]] = outcomes

    def reply(request):
        kind, _, name = request.path.partition("/")
        if kind in ("MedicationStatement", "metadata"):
            return 404, b"<html>Not found</html>", {}
        if name:
            return ehr.searching(resources)(request)
        is_unspecific = kind == "Observation" and not request.query.keys() & {"code", "category"}
        if is_unspecific or not request.query.keys() & {"patient", "identifier"}:
            return 400
        page = ehr.searching(resources, page_size(request))(request)
        return page | {"total": len(page["entry"]), "entry": page["entry"] + warnings.get(kind, [])}

    return reply


def page_size(request):
    asked = int(request.query.get("_count", [DEFAULT_PAGE])[0])
    return min(asked, LARGEST_PAGE.get(request.path, 100))
