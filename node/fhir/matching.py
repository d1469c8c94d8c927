"""Finds the one patient in the EHR to whom a study's images belong."""

import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from handlers.clinical.chart import ChartStatus
from node.config.fhir import FhirSection
from node.fhir.resources import name_of, target
from node.fhir.source import (
    FhirSource,
    Found,
    Json,
    NotAuthorisedError,
    escaped,
    objects,
    suppress_unless_outage,
)
from node.imaging.identity import Identity

MOST_MERGES, MOST_CHARTS = 5, 10
UNCONFIRMED = "the patient ID is in the EHR, but no birth date or name confirms the match"
UNKNOWN_ISSUER = "the issuer of the images' patient ID is not one in [fhir.issuers]"
# Letters that have no accent to strip, and the ways in which a PACS spells them.
_PLAIN = str.maketrans({"ø": "o", "æ": "ae", "œ": "oe", "ß": "ss", "ł": "l", "đ": "d"})


class NoMatchError(Exception):
    """No single patient matches. `detail` says why, without identifying anyone."""

    def __init__(self, status: ChartStatus, detail: str) -> None:
        self.status, self.detail = status, detail


@dataclass(frozen=True)
class MatchedPatient:
    """A patient's Patient resources. The current one is last, after any merged into it."""

    entries: tuple[Found, ...]
    unread: tuple[str, ...] = ()
    """Linked charts that could not be read, or that seem to be another person's."""

    def has_identifier(self, identifier: object) -> bool:
        return any(
            (own.get("system"), own.get("value")) == (given.get("system"), given.get("value"))
            for given in objects([identifier])
            for entry in self.entries
            for own in objects(entry.resource.get("identifier"))
        )

    @property
    def ids(self) -> list[str]:
        return [str(each.resource.get("id")) for each in self.entries]

    @property
    def references(self) -> frozenset[str]:
        return frozenset().union(*(each.references for each in self.entries))

    def identifiers(self, systems: Collection[str]) -> list[str]:
        """The patient's IDs in these systems. Those of the current chart come first."""
        own = (e for entry in self.entries[::-1] for e in objects(entry.resource.get("identifier")))
        listed = (each for each in own if str(each.get("system")) in systems and each.get("value"))
        return list(dict.fromkeys(str(each["value"]) for each in listed))

    @property
    def name(self) -> str:
        """The official name, else one in use, as "Family, Given". Empty if the EHR gives none."""
        names = objects(self.entries[-1].resource.get("name"))
        names.sort(key=lambda e: (e.get("use") != "official", e.get("use") in ("old", "maiden")))
        return next(filter(None, map(_written, names)), "")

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
        is_flagged = resource.get("deceasedBoolean") in (True, "true")
        return is_flagged or bool(resource.get("deceasedDateTime"))


def match(source: FhirSource, identity: Identity, settings: FhirSection | None) -> MatchedPatient:
    """Finds the patient by ID, and requires that the birth date or the name confirms the match."""
    patient = find(source, identity, settings)
    if identity.birth_date and identity.birth_date == patient.birth_date:
        return patient
    names = [name for each in patient.entries for name in objects(each.resource.get("name"))]
    is_same = _same_name(identity.name, names)
    if is_same is False:
        raise NoMatchError(ChartStatus.MISMATCH, "the name in the EHR contradicts the images")
    if is_same is None:
        raise NoMatchError(ChartStatus.NONE, UNCONFIRMED)
    return patient


def find(source: FhirSource, identity: Identity, settings: FhirSection | None) -> MatchedPatient:
    """Finds the patient by ID. Without `settings` (a saved Bundle), any ID system matches."""
    issuers = {k.casefold(): v for k, v in settings.issuers.items()} if settings else {}
    system = issuers.get(identity.issuer.casefold())
    is_foreign = bool(identity.issuer) and system is None
    if is_foreign and issuers:
        raise NoMatchError(ChartStatus.NONE, UNKNOWN_ISSUER)
    system = system or (settings and settings.identifier_system) or None
    found = matching_patients(source, identity.patient_id, system)
    merged = [_follow_merges(source, each) for each in found]
    if not merged:
        raise NoMatchError(ChartStatus.NONE, "no matching patient in the EHR")
    if len(merged) > 1 and not frozenset.intersection(*(e.entries[-1].references for e in merged)):
        raise NoMatchError(ChartStatus.AMBIGUOUS, "several patients in the EHR have this ID")
    patient = max(merged, key=lambda each: len(each.entries))
    for entry in patient.entries:
        if differing := _contradiction(entry.resource, identity):
            detail = f"the {differing} in the EHR contradicts the images"
            raise NoMatchError(ChartStatus.MISMATCH, detail)
    if is_foreign and not _is_corroborated(patient, identity):
        raise NoMatchError(ChartStatus.NONE, f"{UNKNOWN_ISSUER}, and no birth date confirms it")
    return patient


def matching_patients(source: FhirSource, patient_id: str, system: str | None) -> list[Found]:
    """Searches by ID and checks each result: some servers ignore the filter or letter case."""
    token = f"{escaped(system)}|{escaped(patient_id)}" if system else escaped(patient_id)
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


def _follow_merges(source: FhirSource, found: Found) -> MatchedPatient:
    entries = [found]
    for _ in range(MOST_MERGES):
        links = objects(entries[-1].resource.get("link"))
        others = objects([link.get("other") for link in links if link.get("type") == "replaced-by"])
        if not others:
            return MatchedPatient(tuple(entries))
        reference = target(others[0].get("reference"))
        entries.append(source.read("Patient", reference))
        if len(others) > 1 or reference not in entries[-1].references:
            break
    raise NoMatchError(ChartStatus.AMBIGUOUS, "the chart was merged into an unknown chart")


def with_linked_charts(source: FhirSource, patient: MatchedPatient) -> MatchedPatient:
    """Adds the charts that were merged into the patient's, or are linked as the same person's."""
    entries, unread = list(patient.entries), []
    own = Identity("", "", "", patient.birth_date, patient.sex)
    for entry in entries:  # the list grows as linked charts are found
        for reference, found in _linked_to(source, entry):
            if any(reference in each.references for each in entries) or reference in unread:
                continue
            if found and not _contradiction(found.resource, own) and len(entries) < MOST_CHARTS:
                entries.append(found)
            else:
                unread.append(reference)
    return MatchedPatient((*entries[len(patient.entries) :], *patient.entries), tuple(unread))


def _linked_to(source: FhirSource, entry: Found) -> Iterator[tuple[str, Found | None]]:
    """A merge may be recorded on either chart, or on both."""
    for reference in _links(entry, ("replaces", "seealso", "refer")):
        found = None
        with suppress_unless_outage():
            found = source.read("Patient", reference)
        # Asked for a merged chart, some servers answer with the one that replaced it.
        if not (found and found.references & entry.references):
            yield reference, found
    with suppress_unless_outage():
        for other in source.search("Patient", {"link": escaped(name_of(entry))}).found:
            if entry.references.intersection(_links(other, ("replaced-by",))):
                yield name_of(other), other


def _links(entry: Found, kinds: tuple[str, ...]) -> list[str]:
    links = (each for each in objects(entry.resource.get("link")) if each.get("type") in kinds)
    references = (target(e.get("reference")) for e in objects([e.get("other") for e in links]))
    return [each for each in references if "RelatedPerson/" not in each]


def _is_corroborated(patient: MatchedPatient, identity: Identity) -> bool:
    """Checks an ID from an unknown issuer: another hospital's patient may have the same ID."""
    for identifier in objects(patient.entries[0].resource.get("identifier")):
        assigners = [each.get("display") for each in objects([identifier.get("assigner")])]
        names = (*assigners, str(identifier.get("system")).removeprefix("urn:oid:"))
        if identifier.get("value") == identity.patient_id and identity.issuer in names:
            return True
    return identity.birth_date is not None and identity.birth_date == patient.birth_date


def _contradiction(patient: Json, identity: Identity) -> str | None:
    born = str(patient.get("birthDate") or "")
    if identity.birth_date and not identity.birth_date.isoformat().startswith(born[:10]):
        return "birth date"
    if identity.sex and _sex(patient) not in (None, identity.sex):
        return "sex"
    return None


def _sex(patient: Json) -> str | None:
    return patient["gender"] if patient.get("gender") in ("male", "female") else None


def _same_name(dicom_name: str, names: list[Json]) -> bool | None:
    """True if a family name and a given name both agree. False if no word agrees.

    None if either side has no name, if the scripts differ, or if only part of the name agrees,
    as with a nickname, a married name or a relative.
    """
    written = [name_words(group) for group in dicom_name.split("=")]
    charted = [name_words(_written(name)) for name in names]
    pairs = [
        (ours, theirs)
        for ours in written
        for theirs in charted
        if ours and theirs and ours[0].isascii() == theirs[0].isascii()
    ]
    if any(_agree(ours, theirs) for ours, theirs in pairs):
        return True
    return False if pairs and not any(set(ours) & set(theirs) for ours, theirs in pairs) else None


def _agree(ours: list[str], theirs: list[str]) -> bool:
    """Two words, or a word and an initial, are shared, and the other words do not conflict."""
    shared = set(ours) & set(theirs)
    left, right = set(ours) - shared, set(theirs) - shared
    is_initial = any(min(len(a), len(b)) == 1 and a[0] == b[0] for a in left for b in right)
    is_explained = is_initial or not (left and right)
    return is_explained and sum(len(word) > 1 for word in shared) + is_initial >= 2


def _written(name: Json) -> str:
    given = name.get("given") if isinstance(name.get("given"), list) else []
    parts = (name.get("family"), " ".join(str(each) for each in given or [] if each))
    return ", ".join(str(each) for each in parts if each) or str(name.get("text") or "")


def name_words(name: str) -> list[str]:
    """Splits a name into normalised words, so that Müller, Mueller and MULLER are equal."""
    parts = " ".join(name.split("^")[:3])  # without a title or a suffix
    decomposed = unicodedata.normalize("NFKD", parts.casefold().translate(_PLAIN))
    plain = "".join(each for each in decomposed if not unicodedata.combining(each))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[aou])e|['\u2019]", "", plain))
