"""An Orthanc and a FHIR server that hold the same phantom patients, with oropharyngeal cancer."""

import io
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta

import ehr
import numpy as np
from ct_forms import multi_frame
from orthanc import orthanc
from samples import changed

from models.grid import AIR_HU
from node.demo.peers import free_port
from node.demo.phantom import Neck
from node.demo.records import IDENTIFIER_SYSTEM, SYMPTOMS
from node.demo.scanner import scan
from node.imaging.parsing import encode

CLASSES = ("T1", "T4")
DAYS_TO_SURGERY = 14
PIXEL_MM, SLICE_MM = 3.0, 5.0
"""About the coarsest in which the shipped locator finds the anatomy, and that staging takes."""
FIELD_MM = ((-75, -81, -50), (75, 60, 135))
"""The locator's time goes by the volume that is scanned."""


def at(day, hour):
    return datetime.combine(day, time(hour)).astimezone()


def neck_ct(
    seed, label, patient_id, moment, kernel="STANDARD", kvp=120, thickness_mm=SLICE_MM, slices=False
):
    """One multi-frame file, which is far quicker to store and fetch; or a file for each slice."""
    side = ("left", "right")[seed // 2 % 2]
    ct = Neck(seed, PIXEL_MM, thickness_mm).with_lesion(label, side).ct
    low, high = (np.rint(ct.index(np.array(corner))).astype(int) for corner in FIELD_MM)
    images = changed(
        scan(ct.window(low, high - low, AIR_HU), patient_id=patient_id),
        StudyDate=f"{moment:%Y%m%d}",
        StudyTime=f"{moment:%H%M%S}",
        Manufacturer="Phantom",
        ManufacturerModelName="One",
        ConvolutionKernel=kernel,
        KVP=kvp,
    )
    if slices:
        return images
    whole = [multi_frame(images, legacy=True)]
    return changed(whole, ConvolutionKernel=kernel, SliceThickness=thickness_mm)


@dataclass
class Patient:
    id: str
    label: str
    seed: int
    kind: str = "plain"
    studies: list = field(default_factory=list)
    """The images of each, in the order in which they were added."""

    @property
    def study_uid(self):
        return self.studies[-1][0].StudyInstanceUID


class Hospital:
    def __init__(self, pacs, dicom_port, fhir_url, resources, replies, requests):
        """`replies` overrides the FHIR server's, by path; `requests` are those that it has had."""
        self.pacs, self.dicom_port, self.fhir_url = pacs, dicom_port, fhir_url
        self.resources, self.replies, self.requests = resources, replies, requests
        self.patients = []

    @property
    def fhir_section(self):
        return (
            f'\n[fhir]\nbase_url = "{self.fhir_url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"\n'
        )

    def fill(self, days, several=0, no_scan=0, post_operative=0):
        """An operated patient for each day, scanned on it, in alternate classes. The last of them
        have several scans (also one 20 days before, and one after surgery), or none, or only one
        after surgery. All but those last two kinds belong in a cohort."""
        odd = ["several"] * several + ["no scan"] * no_scan + ["post-operative"] * post_operative
        kinds = ["plain"] * (len(days) - len(odd)) + odd
        offsets = {"plain": [0], "several": [-20, 40, 0], "no scan": [], "post-operative": [40]}
        added = []
        for day, kind in zip(days, kinds, strict=True):
            patient = self.register(CLASSES[len(self.patients) % 2], at(day - timedelta(25), 9))
            patient.kind = kind
            for offset in offsets[kind]:
                self.add_scan(patient, at(day + timedelta(offset), 10))
            self.post_pathology(patient, operated_at=at(day + timedelta(DAYS_TO_SURGERY), 8))
            added.append(patient)
        return added

    def add_untreated(self, label, **protocol):
        """Scanned a minute ago. `protocol` may have a `kernel`, `kvp`, `thickness_mm`, `slices`."""
        now = datetime.now().astimezone()
        patient = self.register(label, now - timedelta(7))
        self.add_scan(patient, now - timedelta(minutes=1), **protocol)
        return patient

    def register(self, label, diagnosed_at, patient_id=None, icd_10="C10.9", **demographics):
        seed = len(self.patients)
        patient = Patient(patient_id or f"MRN-{seed:05}", label, seed)
        self.patients.append(patient)
        self.resources.append(ehr.patient(patient.id, id=f"p{seed}", **demographics))
        symptoms = SYMPTOMS[:4] if label in ("T1", "T2") else SYMPTOMS[4:]
        note = f"{symptoms[seed // 2 % 4]} {symptoms[seed // 8 % 4]} "
        note += f"Biopsy shows carcinoma, c{label}N0."
        self.file(
            patient,
            ehr.condition(icd_10, recordedDate=diagnosed_at.isoformat()),
            ehr.document(note, date=diagnosed_at.isoformat()),
        )
        return patient

    def add_scan(self, patient, moment, **protocol):
        seed = patient.seed + 1000 * len(patient.studies)
        return self.upload(patient, neck_ct(seed, patient.label, patient.id, moment, **protocol))

    def upload(self, patient, images):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for number, image in enumerate(images):
                archive.writestr(f"{number}.dcm", encode(image))
        self.pacs.post("/instances", content=packed.getvalue()).raise_for_status()
        patient.studies.append(images)
        return images

    def route(self, patient):
        """Has Orthanc send their last study to the node."""
        (study,) = self.pacs.post("/tools/lookup", content=patient.study_uid).json()
        self.pacs.post("/modalities/hyoid/store", json=[study["ID"]]).raise_for_status()

    def post_pathology(self, patient, label=None, operated_at=None):
        """An operation, just now unless it is dated, and its pT."""
        now = datetime.now().astimezone()
        operated_at = operated_at or now
        issued = min(operated_at + timedelta(7), now).isoformat()
        (stage,) = ehr.staged(f"p{label or patient.label}", None, edition=8, pathologic=True)
        self.file(
            patient,
            ehr.procedure("Pharyngectomy", performedDateTime=operated_at.isoformat()),
            stage
            | {"issued": issued, "focus": [{"reference": f"Condition/cancer-{patient.seed}"}]},
        )

    def file(self, patient, *resources):
        subject = {"subject": {"reference": f"Patient/p{patient.seed}"}}
        self.resources += [e | subject | {"id": f"{e['id']}-{patient.seed}"} for e in resources]


def days_in(year, count):
    """Spread over it, clear of its ends by more than a patient's other scans are."""
    return [date(year, 2, 1) + timedelta(270 * k // count) for k in range(count)]


@contextmanager
def hospital(folder, node_port, dicom_port=None, **changes):
    """Its Orthanc is PACS, and routes only when it is told to. `changes` are to its settings."""
    resources, replies, dicom_port = [], {}, dicom_port or free_port()
    quick = {"LuaScripts": [], "SyncStorageArea": False}
    with (
        orthanc(folder, dicom_port, node_port, **quick | changes) as pacs,
        ehr.scripted(replies, otherwise=ehr.searching(resources)) as (url, requests),
    ):
        yield Hospital(pacs, dicom_port, url, resources, replies, requests)
