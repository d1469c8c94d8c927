"""A result message as FHIR R4: a DiagnosticReport, its Observations, a Device and a Provenance."""

import base64
import uuid
from collections.abc import Iterable
from urllib.parse import urlencode

from pydicom import Dataset

from node.fhir.own_results import CODES, RESULTS
from node.fhir.source import Json
from node.imaging.identity import scanned_at
from node.imaging.reading import items, text
from node.report.fields import FieldGroup, ResultField
from node.report.header import printable
from node.report.message import ResultMessage

HL7 = "http://terminology.hl7.org/CodeSystem"
IN_ERROR = "entered-in-error"
RESULT_KEYS = (
    *("valueString", "valueQuantity", "component", "interpretation"),
    *("conclusion", "conclusionCode", "presentedForm", "note"),
)


def creations(file: Dataset, patient_id: str) -> list[Json]:
    """A transaction's entries. Each is a conditional create, so a repeat makes no second copy."""
    message, uid = ResultMessage.in_file(file), str(file.SOPInstanceUID)
    scanned, issued = scanned_at(file), message.made_at.isoformat(timespec="seconds")
    device = device_creation(message.software)
    shared: Json = {
        "meta": {"tag": [{"system": RESULTS, "code": uid}]},
        "status": "preliminary",
        "subject": {"reference": f"Patient/{patient_id}"},
        "issued": issued,
        **({"effectiveDateTime": scanned.isoformat(timespec="seconds")} if scanned else {}),
    }
    if accession := printable(text(file, "AccessionNumber")).strip():
        kind = _concept(f"{HL7}/v2-0203", "ACSN", "Accession ID")
        order = {"type": "ServiceRequest", "identifier": {"type": kind, "value": accession}}
        shared["basedOn"] = [order]
    observations = [
        _creation(shared | _observation(group, message, device, uid), f"{uid}-{number}")
        for number, group in enumerate(message.groups, 1)
    ]
    report = _creation(shared | _report(file, message, observations), uid)
    provenance = {
        "resourceType": "Provenance",
        "meta": shared["meta"],
        "target": _references([report, *observations]),
        "recorded": issued,
        "agent": [{"who": _references([device])[0]}],
        "entity": [{"role": "source", "what": each} for each in (_study(file), *_models(file))],
    }
    # A Provenance has no identifier, so it is known by its tag.
    return [device, *observations, report, _entry(provenance, "_tag", uid)]


def device_creation(software: str) -> Json:
    device = {
        "resourceType": "Device",
        "manufacturer": "Hyoid",
        "deviceName": [{"name": "Hyoid", "type": "manufacturer-name"}],
        "version": [{"value": software}],
    }
    return _creation(device, f"hyoid-{software}")


def retraction(resource: Json, why: str) -> Json:
    """A transaction's entry. The values are removed, as some EHRs show a result of any status."""
    kept = {key: value for key, value in resource.items() if key not in RESULT_KEYS}
    is_report = resource["resourceType"] == "DiagnosticReport"
    told = {"conclusion": why} if is_report else {"note": [{"text": why}]}
    kept.pop("text", None)  # a narrative that the server made from the values
    url = f"{resource['resourceType']}/{resource['id']}"
    return {
        "resource": kept | told | {"status": IN_ERROR},
        "request": {"method": "PUT", "url": url},
    }


def _report(file: Dataset, message: ResultMessage, observations: list[Json]) -> Json:
    form = base64.b64encode(message.paragraph.encode()).decode()
    report: Json = {
        "resourceType": "DiagnosticReport",
        "category": [_concept(f"{HL7}/v2-0074", "RAD", "Radiology")],
        "code": _concept(CODES, message.code, message.title),
        "imagingStudy": [_study(file)],
        "conclusion": message.paragraph,
        "presentedForm": [{"contentType": "text/plain; charset=utf-8", "data": form}],
    }
    if message.disagreement:
        flag = _concept(CODES, "DISAGREEMENT", "Disagreement with the documented stage")
        report["conclusionCode"] = [flag]
    return report | ({"result": _references(observations)} if observations else {})


def _observation(group: FieldGroup, message: ResultMessage, device: Json, uid: str) -> Json:
    answer, *others = group.fields
    observation = {
        "resourceType": "Observation",
        "identifier": [{"system": RESULTS, "value": uid}],  # shared with its report
        "category": [_concept(f"{HL7}/observation-category", "imaging", "Imaging")],
        "device": _references([device])[0],
        "note": [{"text": message.status}],
        **_coded_value(answer),
    }
    return observation | ({"component": list(map(_coded_value, others))} if others else {})


def _coded_value(each: ResultField) -> Json:
    told: Json = {"code": _concept(CODES, each.code, each.name)}
    if isinstance(each.value, str):
        told["valueString"] = printable(each.value)
    else:
        unit = {"unit": each.unit, "system": "http://unitsofmeasure.org", "code": each.unit}
        told["valueQuantity"] = {"value": each.value, **unit}
    if each.is_flagged:
        told["interpretation"] = [_concept(f"{HL7}/v3-ObservationInterpretation", "A", "Abnormal")]
    return told


def _study(file: Dataset) -> Json:
    uid = {"system": "urn:dicom:uid", "value": f"urn:oid:{text(file, 'StudyInstanceUID')}"}
    return {"type": "ImagingStudy", "identifier": uid}


def _models(file: Dataset) -> Iterable[Json]:
    for each in items(file, "ContributingEquipmentSequence"):
        name = " ".join(text(each, key) for key in ("ManufacturerModelName", "SoftwareVersions"))
        yield {"display": f"{name} ({text(each, 'ContributionDescription')})"}


def _concept(system: str, code: str, display: str) -> Json:
    display = printable(display)
    return {"coding": [{"system": system, "code": code, "display": display}], "text": display}


def _creation(resource: Json, identifier: str) -> Json:
    identifiers = [{"system": RESULTS, "value": identifier}, *resource.get("identifier", ())]
    return _entry(resource | {"identifier": identifiers}, "identifier", identifier)


def _entry(resource: Json, parameter: str, value: str) -> Json:
    kind = resource["resourceType"]
    condition = urlencode({parameter: f"{RESULTS}|{value}"}, safe=":|")
    return {
        "fullUrl": uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}?{condition}").urn,
        "resource": resource,
        "request": {"method": "POST", "url": kind, "ifNoneExist": condition},
    }


def _references(entries: Iterable[Json]) -> list[Json]:
    return [{"reference": each["fullUrl"]} for each in entries]
