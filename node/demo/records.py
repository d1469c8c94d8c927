"""Synthetic FHIR charts for the phantoms."""

import base64
from datetime import datetime, timedelta

import numpy as np

from node.demo.scanner import BIRTH_DATE, PATIENT_ID
from node.fhir.resources import SNOMED
from node.fhir.source import Json

IDENTIFIER_SYSTEM = "urn:hyoid:demo"
ICD_10_SYSTEM = "http://hl7.org/fhir/sid/icd-10"

# Neighbouring categories share symptoms, so the notes help and do not give the answer away.
SYMPTOMS = (
    *("Found by chance at a dental visit.", "Mild throat irritation.", "Sore throat for weeks."),
    *("Feels a lump on swallowing.", "Pain spreading to the ear.", "Trouble swallowing solids."),
    *("Muffled voice.", "Has lost weight."),
)
FIRST_SYMPTOM = {"T1": 0, "T2": 2, "T3": 4}
ICD_10 = {
    **dict.fromkeys(FIRST_SYMPTOM, "C10.9"),
    **dict.fromkeys(("no invasion", "invasion"), "C32.0"),
    **dict.fromkeys(("resectable upfront", "borderline"), "C06.0"),
}


PATHOLOGY_REPORT = """SURGICAL PATHOLOGY CANCER CASE SUMMARY
Procedure: Transoral resection of the tonsil, with neck dissection
Tumor Site: Oropharynx, palatine tonsil
Tumor Laterality: Left
Tumor Size: 2.8 cm
Histologic Type: Squamous cell carcinoma
Lymphovascular Invasion: Not identified
Perineural Invasion: Present
Margin Status: All margins negative for invasive tumor
Number of Lymph Nodes with Tumor: 2
Number of Lymph Nodes Examined: 31
Extranodal Extension: Not identified
p16 by immunohistochemistry: Positive
Pathologic Stage Classification (pTNM, AJCC 8th Edition)
pT Category: pT2
pN Category: pN1
"""


def clinic_note(t_category: str, seed: int) -> str:
    first = FIRST_SYMPTOM[t_category]
    symptoms = np.random.default_rng(seed).choice(SYMPTOMS[first : first + 4], 3, replace=False)
    return " ".join([*symptoms, f"Biopsy shows carcinoma, c{t_category}N0."])


def fhir_resources(label: str, seed: int, patient_id: str = PATIENT_ID) -> list[Json]:
    """A Patient. A cancer's label adds a Condition, and a T category adds a stage and a note."""
    last_week = _days_ago(7)
    subject = {"reference": f"Patient/{patient_id}"}
    resources: list[Json] = [
        {
            "resourceType": "Patient",
            "id": patient_id,
            "identifier": [{"system": IDENTIFIER_SYSTEM, "value": patient_id}],
            "birthDate": BIRTH_DATE,
            "gender": "male",
        }
    ]
    if label in ICD_10:
        resources.append(
            {
                "resourceType": "Condition",
                "id": f"cancer-{patient_id}",
                "subject": subject,
                "code": _concept(ICD_10_SYSTEM, ICD_10[label]),
                "recordedDate": last_week,
            }
        )
    if label in FIRST_SYMPTOM:
        resources += [
            {
                "resourceType": "Observation",
                "id": f"t-{patient_id}",
                "status": "final",
                "subject": subject,
                "focus": [{"reference": f"Condition/cancer-{patient_id}"}],
                "code": _concept(SNOMED, "399504009"),
                "method": _concept(SNOMED, "897275008"),
                "valueCodeableConcept": _concept("http://cancerstaging.org", f"c{label}"),
                "issued": last_week,
            },
            {
                "resourceType": "DocumentReference",
                "id": f"note-{patient_id}",
                "status": "current",
                "subject": subject,
                "date": last_week,
                "content": [{"attachment": _attachment(clinic_note(label, seed))}],
            },
        ]
    return resources


def follow_up_resources(patient_id: str, accession: str) -> list[Json]:
    """A treated patient's chart, whose pathology is only in the text of a report."""
    done = {"resourceType": "Procedure", "status": "completed"}
    entries: dict[str, Json] = {
        "cancer": {
            "resourceType": "Condition",
            "code": _concept(ICD_10_SYSTEM, "C09.9"),
            "recordedDate": _days_ago(450),
        },
        "surgery": done
        | {"code": {"text": "Partial pharyngectomy"}, "performedDateTime": _days_ago(430)},
        "radiotherapy": done
        | {"code": {"text": "Radiotherapy to the neck"}, "performedDateTime": _days_ago(385)},
        "pathology": {
            "resourceType": "DiagnosticReport",
            "status": "final",
            "code": {"text": "Surgical pathology"},
            "effectiveDateTime": _days_ago(430),
            "issued": _days_ago(424),
            "presentedForm": [_attachment(PATHOLOGY_REPORT)],
        },
        "order": {
            "resourceType": "ServiceRequest",
            "status": "active",
            "intent": "order",
            "identifier": [{"value": accession}],
            "reasonCode": [_concept(ICD_10_SYSTEM, "Z08")],
            "authoredOn": _days_ago(7),
        },
    }
    subject = {"reference": f"Patient/{patient_id}"}
    filed = (e | {"id": f"{name}-{patient_id}", "subject": subject} for name, e in entries.items())
    return [*fhir_resources("", 0, patient_id), *filed]


def _days_ago(days: int) -> str:
    return (datetime.now().astimezone() - timedelta(days)).isoformat(timespec="seconds")


def _attachment(text: str) -> Json:
    return {"contentType": "text/plain", "data": base64.b64encode(text.encode()).decode()}


def _concept(system: str, code: str) -> Json:
    return {"coding": [{"system": system, "code": code}]}
