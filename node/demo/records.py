"""Synthetic FHIR charts for the phantoms."""

import base64
from datetime import datetime, timedelta

import numpy as np

from node.demo.scanner import BIRTH_DATE, PATIENT_ID
from node.fhir.resources import SNOMED
from node.fhir.source import Json

IDENTIFIER_SYSTEM = "urn:hyoid:demo"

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


def clinic_note(t_category: str, seed: int) -> str:
    first = FIRST_SYMPTOM[t_category]
    symptoms = np.random.default_rng(seed).choice(SYMPTOMS[first : first + 4], 3, replace=False)
    return " ".join([*symptoms, f"Biopsy shows carcinoma, c{t_category}N0."])


def fhir_resources(label: str, seed: int, patient_id: str = PATIENT_ID) -> list[Json]:
    """A Patient. A cancer's label adds a Condition, and a T category adds a stage and a note."""
    last_week = (datetime.now().astimezone() - timedelta(7)).isoformat(timespec="seconds")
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
                "code": _concept("http://hl7.org/fhir/sid/icd-10", ICD_10[label]),
                "recordedDate": last_week,
            }
        )
    if label in FIRST_SYMPTOM:
        note = base64.b64encode(clinic_note(label, seed).encode()).decode()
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
                "content": [{"attachment": {"contentType": "text/plain", "data": note}}],
            },
        ]
    return resources


def _concept(system: str, code: str) -> Json:
    return {"coding": [{"system": system, "code": code}]}
