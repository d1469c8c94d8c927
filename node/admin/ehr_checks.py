"""The checks of `hyoid check` for the EHR: whether it answers, and what one chart supports."""

import uuid
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice

from handlers.clinical.chart import (
    OF_TREATMENTS,
    SECTIONS_THAT_TELL,
    Chart,
    ChartSection,
    ChartStatus,
    Fact,
    SectionReading,
)
from models.errors import HyoidError
from node.analysis.chart_reader import audited, in_time
from node.config.fhir import FhirSection
from node.fhir.chart import read_chart
from node.fhir.client import FhirServer
from node.fhir.login import KINDS_SEARCHED
from node.fhir.matching import MatchedPatient, NoMatchError, find, matching_patients
from node.fhir.source import NotAuthorisedError, NotOfferedError, UnavailableError
from node.imaging.identity import Identity
from node.storage import audit
from node.storage.store import Store

ENTRIES_NAMED = 20
LABELS = "labels for cohorts and monitoring"
KINDS_OF = {
    ChartSection.CONDITIONS: ("Condition",),
    ChartSection.ORDER: ("ServiceRequest",),
    ChartSection.OBSERVATIONS: ("Observation",),
    ChartSection.LABORATORY: ("Observation",),
    ChartSection.PROCEDURES: ("Procedure",),
    ChartSection.MEDICATIONS: (
        "MedicationAdministration",
        "MedicationRequest",
        "MedicationStatement",
    ),
    ChartSection.NOTES: ("DocumentReference", "DiagnosticReport", "Binary"),
}
NEEDS = {
    "indication": (ChartSection.CONDITIONS,),
    "stage and pathology": (ChartSection.OBSERVATIONS, ChartSection.LABORATORY),
    "notes": (ChartSection.NOTES,),
    "treatment timing": SECTIONS_THAT_TELL[Fact.TREATMENT],
    "distant spread": SECTIONS_THAT_TELL[Fact.SPREAD],
    "survival": SECTIONS_THAT_TELL[Fact.TREATMENT],
    LABELS: (*OF_TREATMENTS, ChartSection.OBSERVATIONS),
}
"""The sections of a chart that each feature must be able to read completely."""

Line = tuple[str, bool, str]
"""A feature, whether the EHR can support it, and what was found."""


def check_server(settings: FhirSection | None) -> str:
    """Logs in, and searches each kind of resource for a patient who does not exist."""
    if settings is None:
        return "not set up: results use only the images"
    try:
        with closing(FhirServer(settings)) as server:
            nobody = f"hyoid-check-{uuid.uuid4().hex}"
            matching_patients(server, nobody, settings.identifier_system)
            faults = {kind: _fault_in(server, kind, nobody) for kind in KINDS_SEARCHED}
    except NotAuthorisedError as error:
        raise HyoidError(f"{error}; check [fhir.login], and what the EHR has registered") from error
    except UnavailableError as error:
        raise HyoidError(f"{error}; check the addresses and files under [fhir]") from error
    refused = [kind for kind, fault in faults.items() if isinstance(fault, NotAuthorisedError)]
    lacking = [kind for kind, fault in faults.items() if isinstance(fault, NotOfferedError)]
    if "Condition" in refused:
        raise HyoidError(f"not authorised to search {', '.join(refused)}; ask the EHR to allow it")
    found = f"accepts the {settings.login.method} login, and " if settings.login else ""
    found += "answers a patient search"
    if refused:
        found += f"; not authorised for {', '.join(refused)}"
    if lacking:
        found += f"; does not offer {', '.join(lacking)}"
    return f"{found}; `hyoid check --patient ID` shows which features it can support"


def check_chart(settings: FhirSection | None, store: Store, patient_id: str) -> Iterator[Line]:
    """Reads one patient's chart, and records that in the audit log. Shows only IDs and codes."""
    if settings is None:
        yield "chart", False, "no EHR is set up; add [fhir] to the settings"
        return
    identity = Identity(patient_id, "", "", None, None, accession=f"hyoid-check-{uuid.uuid4().hex}")
    with closing(FhirServer(settings)) as server:
        try:
            patient = find(server, identity, settings)
        except NoMatchError as outcome:
            yield "chart", False, f"{outcome.detail}; check the ID and fhir.identifier_system"
            return
        except UnavailableError as error:
            yield "chart", False, f"{error}; check the settings under [fhir]"
            return
        whole = partial(read_chart, server, settings=settings, patient=patient)
        read = in_time(whole, server, settings)
        chart = audited(read, store, None, by=audit.account(), purpose="check")(identity)
        if chart.status != ChartStatus.MATCHED:
            yield "chart", False, chart.detail
            return
        yield "chart", True, _overview(chart, patient)
        for feature, sections in NEEDS.items():
            faults = list(filter(None, (_fault_of_the_ehr(chart, each) for each in sections)))
            yield feature, not faults, "; ".join(faults) or _found(chart, feature)
        yield "this patient's doubts", True, _doubts(chart)
        yield "orders", True, _orders(server, chart, patient)
        yield "finding a cohort", True, _cohort_search(server)


def _fault_in(server: FhirServer, kind: str, patient_id: str) -> UnavailableError | None:
    try:
        server.search(kind, {"patient": patient_id})
    except UnavailableError as error:  # a server may well object to a patient who does not exist
        return error
    return None


def _overview(chart: Chart, patient: MatchedPatient) -> str:
    found = ["read" if patient.birth_date else "read, but it has no birth date to confirm a match"]
    if chart.withheld:
        found.append(f"the EHR does not give Hyoid {', '.join(chart.withheld)}")
    return "; ".join(found)


def _fault_of_the_ehr(chart: Chart, section: ChartSection) -> str:
    """Why the EHR does not give this section. A single bad entry is listed as a doubt instead."""
    kinds, reading = KINDS_OF[section], chart.gaps.get(section)
    if reading == SectionReading.NOT_OFFERED:
        return f"the EHR does not offer {' or '.join(kinds)}"
    if reading == SectionReading.NOT_AUTHORISED:
        parts = [each for each in chart.withheld if each.partition(" - ")[0] in kinds]
        return f"the EHR withholds {section}: ask it to allow {', '.join(parts or kinds)}"
    if section in chart.faults:
        return f"the {section} could not be read: {chart.faults[section]}"
    return ""


def _found(chart: Chart, feature: str) -> str:
    """Says when the chart has no example of the feature, since it then proves nothing."""
    coded = [each for each in chart.stages if not each.from_note]
    shown_by = {
        "indication": (chart.cancers, "coded head-and-neck cancer"),
        "stage and pathology": (coded, "coded stage"),
        "notes": (chart.notes, "note that could be read"),
        "treatment timing": (chart.treatments, "coded treatment"),
        "survival": (coded, "coded stage"),
        LABELS: ([each for each in coded if each.pathologic], "coded pathologic stage"),
    }
    entries, what = shown_by.get(feature, ([chart], ""))
    return "supported" if entries else f"can be read, but this chart has no {what}; try another ID"


def _doubts(chart: Chart) -> str:
    if not chart.doubts:
        return "none"
    named = (" ".join((f"{each.source}:", each.wording, *each.codes)) for each in chart.doubts)
    return (
        f"{len(chart.doubts)}, which can stop a survival estimate "
        f"({'; '.join(islice(named, ENTRIES_NAMED))}); map a local code under [[fhir.codes]]"
    )


def _orders(server: FhirServer, chart: Chart, patient: MatchedPatient) -> str:
    is_offered = chart.sections.get(ChartSection.ORDER) != SectionReading.NOT_OFFERED
    if ChartSection.ORDER in chart.gaps or not is_offered:
        return "not supported: ServiceRequest cannot be read, so an order's reason is not used"
    try:
        found = server.search("ServiceRequest", {"patient": patient.ids[-1]}).found
    except UnavailableError as error:
        return f"not supported: {error}"
    if not found:
        return "can be read, but this chart has none"
    if any(each.resource.get("identifier") for each in found):
        return "supported, where an order has the accession number as an identifier"
    return "orders have no identifier, so one is used only if it is the only recent neck CT order"


def _cohort_search(server: FhirServer) -> str:
    """Searches for a code that no patient has, so that no other chart is read."""
    known = server.capabilities()
    try:
        if known and not known.offers("Condition", "code"):
            raise NotOfferedError("a search of Condition by code")
        server.search_everyone("Condition", [("code", f"hyoid-check-{uuid.uuid4().hex}")], pages=1)
    except UnavailableError as error:
        return f"needs --bulk or --patients: there is no search across patients ({error})"
    return "supported"
