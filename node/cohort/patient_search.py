"""Finds a cohort's candidates in the EHR, and the IDs that the PACS may have for each."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from handlers.clinical.sites import Site
from models.errors import HyoidError
from node.cohort.outcomes import Exclusion, LeftOutError
from node.config.fhir import FhirSection
from node.fhir.bulk_export import export
from node.fhir.client import PAGE_SIZE, FhirServer
from node.fhir.entries import cancers
from node.fhir.matching import MatchedPatient, NoMatchError, find
from node.fhir.resources import target, validated
from node.fhir.source import (
    FhirSource,
    Found,
    Json,
    OutageError,
    UnavailableError,
    escaped,
    objects,
)
from node.fhir.terminology.tumour_sites import codes_of
from node.fhir.terminology.vocabulary import Vocabulary
from node.imaging.identity import Identity
from node.storage.keys import SiteKey

log = logging.getLogger(__name__)

CODES_A_SEARCH = 60
"""More would make a URL too long for some servers."""
CODES_REMEMBERED = 2**16
USE_A_LIST = "List the patients' IDs in a file, and give --patients FILE."

Search = tuple[str, list[tuple[str, str]]]


@dataclass(frozen=True, order=True)
class PatientCandidate:
    """A patient to consider. `text` is an ID from a list, or a FHIR reference."""

    text: str
    is_reference: bool = False

    def name(self, key: SiteKey) -> str:
        """The keyed hash under which the cohort stores this patient's outcome."""
        return key.digest(f"{self.is_reference}/{self.text}".encode(), "cohort lead")[:32]


@dataclass(frozen=True)
class Person:
    """A candidate who was matched in the EHR. The current ID is the first of `identities`."""

    patient: MatchedPatient
    found_as: Identity
    identities: list[Identity]


def parse_search(written: str) -> Search:
    if not (parts := re.fullmatch(r"/?([A-Z][A-Za-z]+)\?(.+=.*)", written.strip())):
        raise HyoidError("Write --search as a FHIR query, such as 'Condition?code=C32.0'.")
    pairs = (each.partition("=") for each in parts[2].split("&") if each)
    return parts[1], [(unquote(name), unquote(value)) for name, _, value in pairs]


def by_search(server: FhirServer, search: Search) -> list[PatientCandidate]:
    return _candidates(_results(server, search))


def by_cancer(
    server: FhirServer, settings: FhirSection, sites: Collection[Site]
) -> list[PatientCandidate]:
    """Finds patients by diagnosis, and checks each, as a server may ignore the codes."""
    own = (each for each in settings.codes if each.means in sites)
    codes = [*codes_of(sites), *(f"{escaped(each.system)}|{escaped(each.code)}" for each in own)]
    is_wanted, found = _DiagnosisCheck(settings, sites), list[Found]()
    for start in range(0, len(codes), CODES_A_SEARCH):
        sought = ",".join(codes[start : start + CODES_A_SEARCH])
        results = _results(server, ("Condition", [("code", sought), *PAGE_SIZE.items()]))
        found += (each for each in results if is_wanted(each.resource))
    return _candidates(found)


def by_export(settings: FhirSection, path: str, sites: Collection[Site]) -> list[PatientCandidate]:
    """Finds patients by diagnosis in a Bulk Data export, and keeps nothing else from it."""
    is_wanted, found = _DiagnosisCheck(settings, sites), set[PatientCandidate]()

    def take(resource: Json) -> None:
        if resource.get("resourceType") == "Condition" and is_wanted(resource):
            found.update(_candidates([Found(resource, frozenset())]))

    try:
        export(settings, path, "Condition", take)
    except OutageError as error:
        raise HyoidError(f"The Bulk Data export failed: {error}. Try again.") from None
    except UnavailableError as error:
        raise HyoidError(f"The Bulk Data export failed: {error}. Or: {USE_A_LIST}") from None
    return sorted(found)


class _DiagnosisCheck:
    """Whether a Condition names a cancer of these sites. An export repeats each code many times."""

    def __init__(self, settings: FhirSection, sites: Collection[Site]) -> None:
        self._vocabulary, self._sites = Vocabulary(settings.codes), sites
        self._names_a_cancer = lru_cache(CODES_REMEMBERED)(
            lambda e: bool(self._site(json.loads(e)))
        )

    def __call__(self, condition: Json) -> bool:
        coded = {name: condition[name] for name in ("code", "bodySite") if name in condition}
        # Which site a code means can depend on the year, so a cancer is read again with its dates.
        return self._names_a_cancer(json.dumps(coded)) and self._site(condition) in self._sites

    def _site(self, condition: Json) -> Site | None:
        found = Found({"subject": {}, **condition, "resourceType": "Condition"}, frozenset())
        entry = validated(found, cancers.FIELDS - {"clinicalStatus", "verificationStatus"})
        stated = cancers.Diagnoses([entry], self._vocabulary).cancers if entry else ()
        return stated[0].site if stated else None


def _results(server: FhirServer, search: Search) -> list[Found]:
    try:
        searchset = server.search_everyone(*search)
    except OutageError as error:
        raise HyoidError(f"The EHR cannot be searched now: {error}. Try again.") from None
    except UnavailableError as error:
        raise HyoidError(
            f"The search for patients failed: {error}. Many FHIR servers search only one "
            f"patient's chart. If yours offers Bulk Data, give --bulk Group/ID. Or: {USE_A_LIST}"
        ) from None
    if searchset.is_suppressed:
        if not searchset.found:
            raise HyoidError(f"The FHIR server withholds the results. {USE_A_LIST}")
        log.warning("the FHIR server withheld some of the search results")
    return searchset.found


def _candidates(found: list[Found]) -> list[PatientCandidate]:
    references = set()
    for resource in (each.resource for each in found):
        subjects = objects([resource.get("subject"), resource.get("patient")])
        if resource["resourceType"] == "Patient":
            subjects = [{"reference": f"Patient/{resource.get('id')}"}]
        references |= {target(each.get("reference")) for each in subjects}
    return sorted(PatientCandidate(r, True) for r in references if re.search(r"(^|/)Patient/.", r))


def identity_of(
    candidate: PatientCandidate, source: FhirSource, settings: FhirSection
) -> Identity | None:
    if not candidate.is_reference:
        return Identity(candidate.text, "", "", None, None)
    return next(_identities(source.read("Patient", candidate.text).resource, settings), None)


def person_of(candidate: PatientCandidate, source: FhirSource, settings: FhirSection) -> Person:
    """Matches the candidate in the EHR. Raises LeftOutError if there is not exactly one match."""
    if (identity := identity_of(candidate, source, settings)) is None:
        raise LeftOutError(Exclusion.IDENTITY, "the patient has no ID in fhir.identifier_system")
    try:
        patient = find(source, identity, settings)
    except NoMatchError as outcome:
        is_a_number = candidate.text.isdigit() and outcome.status == "none"
        hint = " (has a spreadsheet dropped the ID's leading zeros?)" if is_a_number else ""
        raise LeftOutError(Exclusion.IDENTITY, outcome.detail + hint) from None
    known = identities_of(patient, settings)
    return Person(patient, identity, list(dict.fromkeys((*known, identity))))


def identities_of(patient: MatchedPatient, settings: FhirSection) -> list[Identity]:
    """The ID in use comes first."""
    return [i for each in reversed(patient.entries) for i in _identities(each.resource, settings)]


def qualified(identity: Identity) -> str:
    """The ID from which a pseudonym is made."""
    return f"{identity.issuer}/{identity.patient_id}" if identity.issuer else identity.patient_id


def _identities(patient: Json, settings: FhirSection) -> Iterator[Identity]:
    issuers = {system: name for name, system in settings.issuers.items()}
    issuers[settings.identifier_system] = ""
    known = (
        (each.get("use") == "old", issuers[each["system"]], each["value"])
        for each in objects(patient.get("identifier"))
        if str(each.get("system")) in issuers and isinstance(each.get("value"), str)
    )
    for _, issuer, value in sorted(known):
        if value.strip():
            yield Identity(value, issuer, "", None, None)
