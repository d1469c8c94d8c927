"""Synthetic clinical records for phantoms."""

import base64
from datetime import datetime, timedelta

import numpy as np

from node.demo.phantom import Lesion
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


def clinic_note(lesion: Lesion, seed: int) -> str:
    first = FIRST_SYMPTOM[lesion.t_category]
    symptoms = np.random.default_rng(seed).choice(SYMPTOMS[first : first + 4], 3, replace=False)
    return " ".join([*symptoms, f"Biopsy shows carcinoma, c{lesion.t_category}N0."])


def fhir_resources(lesion: Lesion, seed: int) -> list[Json]:
    last_week = (datetime.now().astimezone() - timedelta(7)).isoformat(timespec="seconds")
    subject = {"reference": "Patient/phantom"}
    note = base64.b64encode(clinic_note(lesion, seed).encode()).decode()
    return [
        {
            "resourceType": "Patient",
            "id": "phantom",
            "identifier": [{"system": IDENTIFIER_SYSTEM, "value": PATIENT_ID}],
            "birthDate": BIRTH_DATE,
            "gender": "male",
        },
        {
            "resourceType": "Condition",
            "id": "cancer",
            "subject": subject,
            "code": _concept("http://hl7.org/fhir/sid/icd-10", "C10.9"),
            "recordedDate": last_week,
        },
        {
            "resourceType": "Observation",
            "id": "t-category",
            "status": "final",
            "subject": subject,
            "focus": [{"reference": "Condition/cancer"}],
            "code": _concept(SNOMED, "399504009"),
            "method": _concept(SNOMED, "897275008"),
            "valueCodeableConcept": _concept("http://cancerstaging.org", f"c{lesion.t_category}"),
            "issued": last_week,
        },
        {
            "resourceType": "DocumentReference",
            "id": "clinic-note",
            "status": "current",
            "subject": subject,
            "date": last_week,
            "content": [{"attachment": {"contentType": "text/plain", "data": note}}],
        },
    ]


def _concept(system: str, code: str) -> Json:
    return {"coding": [{"system": system, "code": code}]}
