"""Finds the one patient in the record whose images these are."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from handlers.contract.record import RecordStatus
from node.dicom.identity import Identity
from node.fhir.resources import target
from node.fhir.settings import FhirSection
from node.fhir.source import Found, Json, NotAuthorisedError, Source, escaped, objects

MOST_MERGES = 5
UNKNOWN_ISSUER = "the issuer of the images' patient ID is not one in [fhir.issuers]"


class NoMatchError(Exception):
    def __init__(self, status: RecordStatus, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass(frozen=True)
class Patient:
    entries: tuple[Found, ...]
    """The one in use comes last, after any that were merged into it."""

    @property
    def ids(self) -> list[str]:
        return [str(each.resource.get("id")) for each in self.entries]

    @property
    def references(self) -> frozenset[str]:
        return frozenset().union(*(each.references for each in self.entries))

    @property
    def sex(self) -> str | None:
        return _sex(self.entries[-1].resource)

    @property
    def birth_date(self) -> date | None:
        with suppress(ValueError):
            return date.fromisoformat(str(self.entries[-1].resource.get("birthDate")))
        return None

    @property
    def has_died(self) -> bool:
        resource = self.entries[-1].resource
        return resource.get("deceasedBoolean") in (True, "true") or bool(
            resource.get("deceasedDateTime")
        )


def match(source: Source, identity: Identity, settings: FhirSection | None) -> Patient:
    """With no `settings`, which only a saved Bundle allows, any identifier system matches."""
    issuers = {k.casefold(): v for k, v in settings.issuers.items()} if settings else {}
    system = issuers.get(identity.issuer.casefold())
    is_foreign = bool(identity.issuer) and system is None
    if is_foreign and issuers:
        raise NoMatchError(RecordStatus.NONE, UNKNOWN_ISSUER)
    system = system or (settings.identifier_system if settings else None)
    found = matching_patients(source, identity.patient_id, system)
    merged = [_with_survivor(source, each) for each in found]
    if not merged:
        raise NoMatchError(RecordStatus.NONE, "no matching patient in the record")
    if len(merged) > 1 and not frozenset.intersection(*(e.entries[-1].references for e in merged)):
        raise NoMatchError(RecordStatus.AMBIGUOUS, "several patients in the record have this ID")
    patient = max(merged, key=lambda each: len(each.entries))
    for entry in patient.entries:
        if differing := _contradiction(entry.resource, identity):
            detail = f"the {differing} in the record contradicts the images"
            raise NoMatchError(RecordStatus.MISMATCH, detail)
    if is_foreign and not _is_corroborated(patient, identity):
        raise NoMatchError(RecordStatus.NONE, f"{UNKNOWN_ISSUER}, and no birth date confirms it")
    return patient


def matching_patients(source: Source, patient_id: str, system: str | None) -> list[Found]:
    """Checked here again: some servers ignore the filter, or letter case."""
    token = f"{escaped(system or '')}|{escaped(patient_id)}"
    searchset = source.search("Patient", {"identifier": token})
    matches = {
        found.references or place: found
        for place, found in enumerate(searchset.found)
        for identifier in objects(found.resource.get("identifier"))
        if identifier.get("value") == patient_id and system in (None, identifier.get("system"))
    }
    if searchset.is_suppressed and not matches:
        raise NotAuthorisedError("not authorised to see the patient")
    return list(matches.values())


def _with_survivor(source: Source, found: Found) -> Patient:
    entries = [found]
    for _ in range(MOST_MERGES):
        links = objects(entries[-1].resource.get("link"))
        others = objects([link.get("other") for link in links if link.get("type") == "replaced-by"])
        if not others:
            return Patient(tuple(entries))
        reference = target(others[0].get("reference"))
        entries.append(source.read("Patient", reference))
        if len(others) > 1 or reference not in entries[-1].references:
            break
    raise NoMatchError(
        RecordStatus.AMBIGUOUS, "the patient's record was merged, unclear into which"
    )


def _is_corroborated(patient: Patient, identity: Identity) -> bool:
    """Another hospital's patient may have the same number."""
    if identity.birth_date and identity.birth_date == patient.birth_date:
        return True
    for identifier in objects(patient.entries[0].resource.get("identifier")):
        assigners = [each.get("display") for each in objects([identifier.get("assigner")])]
        names = (*assigners, str(identifier.get("system")).removeprefix("urn:oid:"))
        if identifier.get("value") == identity.patient_id and identity.issuer in names:
            return True
    return False


def _contradiction(patient: Json, identity: Identity) -> str | None:
    born = str(patient.get("birthDate") or "")
    if identity.birth_date and not identity.birth_date.isoformat().startswith(born[:10]):
        return "birth date"
    if identity.sex and _sex(patient) not in (None, identity.sex):
        return "sex"
    return None


def _sex(patient: Json) -> str | None:
    return patient["gender"] if patient.get("gender") in ("male", "female") else None
