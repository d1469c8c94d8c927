"""Surgery, radiotherapy and chemotherapy for the head-and-neck cancer.

Each procedure and medication ends as a treatment, as irrelevant, or as a doubt. It is irrelevant
only for a reason: what it was, where it was, what it was for, or that it was long before.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from fhir.resources.R4B.codeableconcept import CodeableConcept

from handlers.clinical import terms
from handlers.clinical.chart import ChartSection, Fact, SectionReading, Therapy, Treatment
from handlers.clinical.sites import Site
from node.fhir.entries.cancers import (
    BEFORE_DIAGNOSIS,
    Diagnoses,
    Reason,
    names_a_cancer_of_the_neck,
)
from node.fhir.entries.chart_resources import AN_ENTRY_OF, NOT_UNDERSTOOD, ChartResources
from node.fhir.resources import (
    FhirEntry,
    began,
    earliest_moment,
    ended,
    profiles,
    roughly_by,
    target,
    validated,
    wording,
)
from node.fhir.source import named
from node.fhir.terminology.drugs import Drug, class_of
from node.fhir.terminology.procedures import ProcedureKind, kind_of
from node.fhir.terminology.tumour_sites import body_site
from node.fhir.terminology.vocabulary import Vocabulary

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
"""An order that has been active for longer may be being given."""

MAY_BE_ANOTHERS = "may have been for another cancer"
MAY_BE_OURS = "may have been for this cancer"
MAY_HAVE_BEGUN = "is on order, and may have been given"

Verdict = Therapy | str | None
"""A treatment; or why the entry leaves doubt; or None, for one that is irrelevant."""


@dataclass(frozen=True)
class _Circumstances:
    reason: Reason
    latest: datetime | None
    """By when it was over, or was last heard of."""
    is_in_the_neck: bool = False
    is_elsewhere: bool = False


class Treatments:
    def __init__(self, chart: ChartResources, diagnoses: Diagnoses, vocabulary: Vocabulary) -> None:
        self._chart, self._diagnoses, self._vocabulary = chart, diagnoses, vocabulary

    def __iter__(self) -> Iterator[Treatment]:
        chart, drugs = self._chart, Drugs(self._chart)
        for entry in chart.available(ChartSection.PROCEDURES, "Procedure", PROCEDURE_FIELDS):
            if entry.resource.status not in NOT_BEGUN:
                start = began(entry.resource, "performed")
                verdict = self._of_procedure(entry.resource)
                yield from self._settled(entry, ChartSection.PROCEDURES, verdict, start)
        for kind in DRUG_KINDS:
            for entry in chart.available(ChartSection.MEDICATIONS, kind, DRUG_FIELDS):
                given = entry.resource
                if given.status not in NOT_BEGUN and not _is_only_planned(given):
                    ordered = earliest_moment(getattr(given, "authoredOn", None))
                    start = began(given, "effective") or ordered
                    verdict = self._of_drug(given, drugs.given_in(entry), start)
                    yield from self._settled(entry, ChartSection.MEDICATIONS, verdict, start)

    def _settled(
        self, entry: FhirEntry, section: ChartSection, verdict: Verdict, start: datetime | None
    ) -> Iterator[Treatment]:
        resource = entry.resource
        told_by, concept = AN_ENTRY_OF[section], getattr(resource, "code", None)
        self._chart.reasons += ((told_by, entry, each, start) for each in resource.reasonCode or [])
        if isinstance(verdict, Therapy):
            yield Treatment(
                therapy=verdict, available_at=start, happened_at=start, source=entry.name
            )
        elif verdict:
            concept = concept or getattr(resource, "medicationCodeableConcept", None)
            self._chart.doubt(section, entry.name, verdict, Fact.TREATMENT, start, start, concept)

    def _of_procedure(self, procedure: Any) -> Verdict:
        diagnoses, parts = self._diagnoses, procedure.bodySite or []
        reason, described = diagnoses.reason_for(procedure), wording(procedure.code, *parts)
        if local := self._vocabulary.local_meaning(procedure.code):
            is_ours = local in tuple(Therapy) and reason != Reason.ANOTHER_CANCER
            return Therapy(local) if is_ours else None
        if (kind := kind_of(procedure)) == ProcedureKind.NO_TREATMENT:
            return None
        if kind == ProcedureKind.CANCER_SURGERY:
            return Therapy.SURGERY
        rough = roughly_by(procedure, "performed", self._chart.patient.birth_date, None)
        is_in_the_neck = any(map(body_site, parts)) or bool(
            Site.named_in(described) or terms.HEAD_AND_NECK.search(described)
        )
        known = _Circumstances(
            Reason.OURS if names_a_cancer_of_the_neck(described) else reason,
            ended(procedure, "performed") or rough,
            is_in_the_neck,
            bool(terms.ELSEWHERE.search(described) or terms.OTHER_PRIMARY.search(described)),
        )
        if kind == ProcedureKind.RADIOTHERAPY:  # whatever it was for, radiation changes the neck
            return (
                Therapy.RADIOTHERAPY if is_in_the_neck else self._whose(Therapy.RADIOTHERAPY, known)
            )
        if kind == ProcedureKind.CHEMOTHERAPY:
            return self._whose(Therapy.CHEMOTHERAPY, known)
        if kind in (ProcedureKind.REMOVAL, ProcedureKind.OPERATION):
            return self._of_operation(known, described)
        is_for_another = known.is_elsewhere or reason != Reason.NOT_STATED
        if re.search(r"(?i)free (?:\w+ )?flap", described):  # its name is of the donor site
            is_for_another = False
        is_irrelevant = is_for_another or diagnoses.is_before(known.latest)
        return None if is_irrelevant and known.reason != Reason.OURS else NOT_UNDERSTOOD

    def _of_operation(self, known: _Circumstances, described: str) -> Verdict:
        diagnoses, sites = self._diagnoses, Site.named_in(described)
        if known.reason == Reason.OURS:
            return Therapy.SURGERY
        is_for_another = known.reason != Reason.NOT_STATED
        if (
            is_for_another
            or (known.is_elsewhere and not sites)
            or diagnoses.is_before(known.latest)
        ):
            return None
        is_dated = known.latest and diagnoses.diagnosed_at
        is_timely = is_dated and not diagnoses.is_before(known.latest, BEFORE_DIAGNOSIS)
        if is_timely:
            return Therapy.SURGERY if known.is_in_the_neck else MAY_BE_OURS
        if is_dated and not known.is_in_the_neck:
            return None
        ours = {each.site for each in diagnoses.cancers}
        is_routine = "tonsillectom" in described.lower() and Site.OROPHARYNX not in ours
        return None if is_routine else MAY_BE_OURS

    def _whose(self, therapy: Therapy, known: _Circumstances) -> Verdict:
        """For radiotherapy or chemotherapy, which are given for hardly anything but a cancer."""
        diagnoses = self._diagnoses
        if known.reason in (Reason.OURS, Reason.ANOTHER_CANCER):
            return therapy if known.reason == Reason.OURS else None
        is_elsewhere = known.is_elsewhere or known.reason == Reason.ANOTHER_ORGAN
        if (is_elsewhere or diagnoses.has_another_cancer) and diagnoses.is_before(known.latest):
            return None
        if is_elsewhere:  # which is where a metastasis would be treated
            return MAY_BE_OURS
        return therapy if diagnoses.is_the_only_cancer_at(known.latest) else MAY_BE_ANOTHERS

    def _of_drug(self, given: Any, drug: Any, start: datetime | None) -> Verdict:
        is_active = given.status in ("active", "in-progress")
        latest = ended(given, "effective") or start
        known = _Circumstances(self._diagnoses.reason_for(given), latest)
        kind = class_of(drug, self._vocabulary)
        if "cancerrelated" in profiles(given).lower().replace("-", "") and kind != Drug.SUPPORTIVE:
            kind = Drug.FOR_THIS_CANCER
        if kind == Drug.ANTICANCER and known.reason == Reason.OURS:
            kind = Drug.FOR_THIS_CANCER
        if kind == Drug.FOR_THIS_CANCER:
            verdict = self._whose(Therapy.CHEMOTHERAPY, known)
            return verdict and self._if_given(given, start, verdict)
        if kind == Drug.SUPPORTIVE or known.reason in (Reason.ANOTHER_CANCER, Reason.ANOTHER_ORGAN):
            return None
        if known.reason == Reason.OURS:
            return self._if_given(given, start, NOT_UNDERSTOOD)
        if kind == Drug.OTHER or (self._diagnoses.is_before(latest) and not is_active):
            return None
        if kind == Drug.ANTICANCER:
            is_anothers = self._diagnoses.has_another_cancer or self._diagnoses.is_before(start)
            return None if is_anothers else self._if_given(given, start, MAY_BE_OURS)
        return None if self._diagnoses.is_before(start) else NOT_UNDERSTOOD

    def _if_given(self, given: Any, ordered: datetime | None, verdict: Therapy | str) -> Verdict:
        """A new order is not yet a treatment, where the EHR would show a dose that was given."""
        is_an_order = given.get_resource_type() == "MedicationRequest" and not given.reportedBoolean
        if not is_an_order or given.status in ("stopped", "completed"):
            return verdict
        is_new = ordered and datetime.now().astimezone() - ordered <= AWAITING_FIRST_DOSE
        shows_doses = "MedicationAdministration" not in self._chart.withheld
        return None if given.status == "active" and is_new and shows_doses else MAY_HAVE_BEGUN


def _is_only_planned(given: Any) -> bool:
    """Oracle files a drug that the patient reports taking as a plan."""
    if given.get_resource_type() != "MedicationRequest":
        return False
    return bool(given.doNotPerform) or (given.intent in ONLY_PLANNED and not given.reportedBoolean)


class Drugs:
    def __init__(self, chart: ChartResources) -> None:
        self._chart = chart
        self._fetched: dict[str, FhirEntry | None] = {}

    def given_in(self, entry: FhirEntry) -> Any:
        """Its concept: in the entry, in the name on its link, or where that link leads."""
        link = entry.resource.medicationReference
        if link is None:
            return entry.resource.medicationCodeableConcept
        if link.display:
            return CodeableConcept(text=link.display)
        medication = self._medication(entry, target(link.reference))
        if medication is None or medication.resource.code is None:
            self._chart.note(ChartSection.MEDICATIONS, SectionReading.FAILED)
        return medication and medication.resource.code

    def _medication(self, entry: FhirEntry, reference: str) -> FhirEntry | None:
        if reference.startswith("#"):
            inside = (e for e in entry.contained if e.get("resourceType") == "Medication")
            chosen = next((each for each in inside if each.get("id") == reference[1:]), None)
            return validated(named(chosen, ""), {"code"}) if chosen else None
        if reference not in self._fetched and not self._chart.is_in_outage:
            self._fetched[reference] = None
            with self._chart.tolerating(ChartSection.MEDICATIONS):
                found = self._chart.source.read("Medication", reference)
                self._fetched[reference] = validated(found, {"code"})
        return self._fetched.get(reference)
