"""Finds the surgery, radiotherapy and chemotherapy given for the head-and-neck cancer.

Each procedure and medication becomes a treatment or a doubt, unless there is a reason to call it
irrelevant: what it was, where it was, what it was for, or that it was long before the diagnosis.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from handlers.clinical import terms
from handlers.clinical.chart import (
    ChartSection,
    Fact,
    SectionReading,
    Statement,
    Therapy,
    Treatment,
)
from handlers.clinical.sites import Site
from node.fhir.entries.cancers import (
    BEFORE_DIAGNOSIS,
    Diagnoses,
    Purpose,
    names_a_cancer_of_the_neck,
)
from node.fhir.entries.chart_resources import AN_ENTRY_OF, NOT_UNDERSTOOD, ChartResources
from node.fhir.resources import (
    FhirEntry,
    began,
    earliest_moment,
    ended,
    plain_concept,
    profiles,
    roughly_by,
    target,
    validated,
    wording,
)
from node.fhir.source import named
from node.fhir.terminology.drugs import DrugClass, class_of
from node.fhir.terminology.operations import is_aftercare, operations_in
from node.fhir.terminology.procedures import ProcedureKind, kind_of
from node.fhir.terminology.tumour_sites import body_site

_SHARED = {"meta", "status", "subject", "reasonCode", "reasonReference"}
PROCEDURE_FIELDS = {
    *(*_SHARED, "code", "category", "bodySite"),
    *("performedDateTime", "performedPeriod", "performedString", "performedAge"),
}
DRUG_FIELDS = {
    *(*_SHARED, "intent", "medicationCodeableConcept", "medicationReference", "doNotPerform"),
    *("effectiveDateTime", "effectivePeriod", "authoredOn", "reportedBoolean"),
}
DRUG_KINDS = ("MedicationAdministration", "MedicationStatement", "MedicationRequest")
NOT_BEGUN = (
    *("preparation", "not-done", "entered-in-error"),
    *("intended", "not-taken", "draft", "cancelled"),
)
ONLY_PLANNED = ("proposal", "plan", "option")
AWAITING_FIRST_DOSE = timedelta(30)
"""A prescription that has been active for longer than this may already have been given."""

MAY_BE_ANOTHERS = "may have been for another cancer"
MAY_BE_OURS = "may have been for this cancer"
MAY_HAVE_BEGUN = "was prescribed, and may have been given"

Verdict = Therapy | str | None
"""A therapy for a treatment, the wording of a doubt, or None for an irrelevant entry."""


@dataclass(frozen=True)
class _Circumstances:
    purpose: Purpose
    latest: datetime | None
    """When it ended, or was last recorded."""
    is_in_the_neck: bool = False
    is_elsewhere: bool = False


class Treatments:
    """Iterate over this to get the treatments. Unclear entries leave doubts in `resources`."""

    def __init__(self, resources: ChartResources, diagnoses: Diagnoses) -> None:
        self._resources, self._diagnoses = resources, diagnoses
        self._medications: dict[str, FhirEntry | None] = {}
        self.statements: list[Statement] = []

    def __iter__(self) -> Iterator[Treatment]:
        available = self._resources.available
        for entry in available(ChartSection.PROCEDURES, "Procedure", PROCEDURE_FIELDS):
            if entry.resource.status not in NOT_BEGUN:
                start = began(entry.resource, "performed")
                verdict = self._of_procedure(entry.resource)
                yield from self._settled(entry, ChartSection.PROCEDURES, verdict, start)
        for kind in DRUG_KINDS:
            for entry in available(ChartSection.MEDICATIONS, kind, DRUG_FIELDS):
                given = entry.resource
                if given.status not in NOT_BEGUN and not _is_only_planned(given):
                    prescribed = earliest_moment(getattr(given, "authoredOn", None))
                    start = began(given, "effective") or prescribed
                    verdict = self._of_drug(given, self._drug_in(entry), start)
                    yield from self._settled(entry, ChartSection.MEDICATIONS, verdict, start)

    def _settled(
        self, entry: FhirEntry, section: ChartSection, verdict: Verdict, start: datetime | None
    ) -> Iterator[Treatment]:
        resource, source = entry.resource, entry.name
        for reason in resource.reasonCode or []:
            self._resources.reasons.append((AN_ENTRY_OF[section], entry, reason, start))
        if verdict == Therapy.SURGERY and is_aftercare(resource):
            self.statements.append(
                Statement(
                    fact=Fact.TREATMENT,
                    value=Therapy.SURGERY,
                    told_by=AN_ENTRY_OF[section],
                    available_at=start,
                    source=source,
                )
            )
        elif isinstance(verdict, Therapy):
            yield Treatment(
                therapy=verdict,
                operations=operations_in(resource) if verdict == Therapy.SURGERY else (),
                available_at=start,
                happened_at=start,
                source=source,
            )
        elif verdict:
            is_drug = section == ChartSection.MEDICATIONS
            concept = resource.medicationCodeableConcept if is_drug else resource.code
            self._resources.doubt(section, source, verdict, Fact.TREATMENT, start, start, concept)

    def _of_procedure(self, procedure: Any) -> Verdict:
        diagnoses, parts = self._diagnoses, procedure.bodySite or []
        purpose, described = diagnoses.purpose_of(procedure), wording(procedure.code, *parts)
        if local := self._resources.vocabulary.local_meaning(procedure.code):
            is_ours = local in tuple(Therapy) and purpose != Purpose.ANOTHER_CANCER
            return Therapy(local) if is_ours else None
        if (kind := kind_of(procedure)) == ProcedureKind.NO_TREATMENT:
            return None
        if kind == ProcedureKind.CANCER_SURGERY:
            return Therapy.SURGERY
        rough = roughly_by(procedure, "performed", self._resources.patient.birth_date, None)
        names_the_neck = Site.named_in(described) or terms.HEAD_AND_NECK.search(described)
        is_in_the_neck = any(map(body_site, parts)) or bool(names_the_neck)
        known = _Circumstances(
            Purpose.OURS if names_a_cancer_of_the_neck(described) else purpose,
            ended(procedure, "performed") or rough,
            is_in_the_neck,
            bool(terms.ELSEWHERE.search(described) or terms.OTHER_PRIMARY.search(described)),
        )
        if kind == ProcedureKind.RADIOTHERAPY:  # whatever it was for, radiation changes the neck
            therapy = Therapy.RADIOTHERAPY
            return therapy if is_in_the_neck else self._attributed(therapy, known)
        if kind == ProcedureKind.CHEMOTHERAPY:
            return self._attributed(Therapy.CHEMOTHERAPY, known)
        if kind in (ProcedureKind.REMOVAL, ProcedureKind.OPERATION):
            return self._of_operation(known, described)
        is_for_another = known.is_elsewhere or purpose != Purpose.NOT_STATED
        if re.search(r"(?i)free (?:\w+ )?flap", described):  # a flap is named after its donor site
            is_for_another = False
        is_irrelevant = is_for_another or diagnoses.is_before(known.latest)
        return None if is_irrelevant and known.purpose != Purpose.OURS else NOT_UNDERSTOOD

    def _of_operation(self, known: _Circumstances, described: str) -> Verdict:
        diagnoses, sites = self._diagnoses, Site.named_in(described)
        if known.purpose == Purpose.OURS:
            return Therapy.SURGERY
        is_for_another = known.purpose != Purpose.NOT_STATED or (known.is_elsewhere and not sites)
        if is_for_another or diagnoses.is_before(known.latest):
            return None
        is_dated = known.latest and diagnoses.diagnosed_at
        if is_dated and not diagnoses.is_before(known.latest, BEFORE_DIAGNOSIS):
            return Therapy.SURGERY if known.is_in_the_neck else MAY_BE_OURS
        if is_dated and not known.is_in_the_neck:
            return None
        ours = {each.site for each in diagnoses.cancers}
        is_routine = "tonsillectom" in described.lower() and Site.OROPHARYNX not in ours
        return None if is_routine else MAY_BE_OURS

    def _attributed(self, therapy: Therapy, known: _Circumstances) -> Verdict:
        """Radiotherapy and chemotherapy are nearly always for a cancer. Decides if it was ours."""
        diagnoses = self._diagnoses
        if known.purpose in (Purpose.OURS, Purpose.ANOTHER_CANCER):
            return therapy if known.purpose == Purpose.OURS else None
        is_elsewhere = known.is_elsewhere or known.purpose == Purpose.ANOTHER_ORGAN
        if (is_elsewhere or diagnoses.has_another_cancer) and diagnoses.is_before(known.latest):
            return None
        if is_elsewhere:  # it may have been for a metastasis of our cancer
            return MAY_BE_OURS
        return therapy if diagnoses.is_the_only_cancer_at(known.latest) else MAY_BE_ANOTHERS

    def _of_drug(self, given: Any, drug: Any, start: datetime | None) -> Verdict:
        is_active = given.status in ("active", "in-progress")
        latest = ended(given, "effective") or start
        known = _Circumstances(self._diagnoses.purpose_of(given), latest)
        kind = class_of(drug, self._resources.vocabulary)
        has_mcode_profile = "cancerrelated" in profiles(given).lower().replace("-", "")
        if has_mcode_profile and kind != DrugClass.SUPPORTIVE:
            kind = DrugClass.FOR_THIS_CANCER
        if kind == DrugClass.ANTICANCER and known.purpose == Purpose.OURS:
            kind = DrugClass.FOR_THIS_CANCER
        if kind == DrugClass.FOR_THIS_CANCER:
            verdict = self._attributed(Therapy.CHEMOTHERAPY, known)
            return verdict and self._if_given(given, start, verdict)
        is_for_another = known.purpose in (Purpose.ANOTHER_CANCER, Purpose.ANOTHER_ORGAN)
        if kind == DrugClass.SUPPORTIVE or is_for_another:
            return None
        if known.purpose == Purpose.OURS:
            return self._if_given(given, start, NOT_UNDERSTOOD)
        if kind == DrugClass.OTHER or (self._diagnoses.is_before(latest) and not is_active):
            return None
        if kind == DrugClass.ANTICANCER:
            is_anothers = self._diagnoses.has_another_cancer or self._diagnoses.is_before(start)
            return None if is_anothers else self._if_given(given, start, MAY_BE_OURS)
        return None if self._diagnoses.is_before(start) else NOT_UNDERSTOOD

    def _if_given(self, given: Any, prescribed: datetime | None, verdict: Therapy | str) -> Verdict:
        """A new prescription is not yet a treatment, if the EHR would show a given dose."""
        is_request = given.get_resource_type() == "MedicationRequest" and not given.reportedBoolean
        if not is_request or given.status in ("stopped", "completed"):
            return verdict
        is_new = prescribed and datetime.now().astimezone() - prescribed <= AWAITING_FIRST_DOSE
        shows_doses = "MedicationAdministration" not in self._resources.withheld
        return None if given.status == "active" and is_new and shows_doses else MAY_HAVE_BEGUN

    def _drug_in(self, entry: FhirEntry) -> Any:
        """The drug's concept: from the entry, its link's display, or the linked Medication."""
        link = entry.resource.medicationReference
        if link is None:
            return entry.resource.medicationCodeableConcept
        if link.display:
            return plain_concept({"text": link.display})
        medication = self._medication(entry, target(link.reference))
        if medication is None or medication.resource.code is None:
            self._resources.note(ChartSection.MEDICATIONS, SectionReading.FAILED)
        return medication and medication.resource.code

    def _medication(self, entry: FhirEntry, reference: str) -> FhirEntry | None:
        if reference.startswith("#"):
            inside = (e for e in entry.contained if e.get("resourceType") == "Medication")
            chosen = next((each for each in inside if each.get("id") == reference[1:]), None)
            return validated(named(chosen, ""), {"code"}) if chosen else None
        if reference not in self._medications and not self._resources.is_in_outage:
            self._medications[reference] = None
            with self._resources.tolerating(ChartSection.MEDICATIONS):
                found = self._resources.source.read("Medication", reference)
                self._medications[reference] = validated(found, {"code"})
        return self._medications.get(reference)


def _is_only_planned(given: Any) -> bool:
    """Oracle gives the intent "plan" to a drug that the patient reports taking, so that counts."""
    if given.get_resource_type() != "MedicationRequest":
        return False
    return bool(given.doNotPerform) or (given.intent in ONLY_PLANNED and not given.reportedBoolean)
