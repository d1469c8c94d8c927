"""Writes results to a FHIR server, and marks those that are replaced or withdrawn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version

from pydicom import Dataset

from node.config.destinations import Destination
from node.config.fhir import FhirSection, Login
from node.config.settings import Config
from node.dicom.peer import RefusedError, SendError, TimedOutError, UnreachableError
from node.fhir.client import FhirServer, WriteRefusedError
from node.fhir.matching import match
from node.fhir.own_results import RESULTS
from node.fhir.source import Json, OutageError, UnavailableError, objects
from node.imaging.identity import Identity
from node.report.fhir_resources import IN_ERROR, creations, device_creation, retraction
from node.report.message import ResultMessage

RETRACTED = ("DiagnosticReport", "Observation")
WRITTEN = (*RETRACTED, "Device", "Provenance")
REPLACED = "REPLACED: Hyoid has written a newer result for this study. Do not use this one."


class FhirPeer:
    """A FHIR server that gets results. Each message is one transaction, so none arrives in part."""

    def __init__(self, config: Config, destination: Destination) -> None:
        self._settings = settings_for(config, destination)

    def check(self) -> str:
        with self._server() as server:
            server.search("Patient", {"identifier": f"{RESULTS}|check"})
            server.search("DiagnosticReport", {"identifier": f"{RESULTS}|check"})
        return "answers searches; only `hyoid check --send-test` shows that it takes writes"

    def send_test(self) -> str:
        """An EHR has no test patient, so only the Device is written."""
        with self._server() as server:
            server.transact([device_creation(version("hyoid"))])
        return "stored the Device that stands for Hyoid; nothing was written to a chart"

    @contextmanager
    def sending(self, file: Dataset, earlier: Sequence[Dataset]) -> Iterator[Callable[[], None]]:
        """Raises NoMatchError unless the server has exactly one patient who fits the images."""
        message, retracted = ResultMessage.in_file(file), [e.SOPInstanceUID for e in earlier]
        why = message.paragraph if message.withdraws else REPLACED
        with self._server() as server:
            entries = []
            if not message.withdraws:
                patient = match(server, Identity.of(file), self._settings)
                entries += creations(file, patient.ids[-1])
            for uid in dict.fromkeys(filter(None, [*retracted, message.withdraws])):
                entries += (retraction(each, why) for each in _in_force(server, uid))
            yield partial(server.transact, entries)

    @contextmanager
    def _server(self) -> Iterator[FhirServer]:
        try:
            with closing(FhirServer(self._settings, written_kinds=WRITTEN)) as server:
                try:
                    yield server
                except OutageError as error:
                    failure = TimedOutError if server.timed_out_at > 0 else UnreachableError
                    raise failure(str(error)) from None
        except WriteRefusedError as error:
            raise RefusedError(str(error)) from None
        except UnavailableError as error:
            raise SendError(str(error)) from None


def settings_for(config: Config, destination: Destination) -> FhirSection:
    """A destination at the address of [fhir] shares its login, unless it has one of its own."""
    assert destination.url
    ehr, own = config.fhir, dict[str, object](base_url=destination.url)
    if ehr is None or str(ehr.base_url).rstrip("/") != str(destination.url).rstrip("/"):
        # The patients' IDs are the hospital's, on any of its servers. The login is not.
        system, issuers = (ehr.identifier_system, ehr.issuers) if ehr else ("", {})
        ehr = FhirSection.model_construct(
            base_url=destination.url, identifier_system=system, issuers=issuers
        )
    if destination.token_file:
        own["login"] = Login(method="bearer", token_file=destination.token_file)
    elif destination.user:
        pair = {"user": destination.user, "password_file": destination.password_file}
        own["login"] = Login.model_validate({"method": "basic", **pair})
    own |= {k: v for k in ("ca_file", "identifier_system") if (v := getattr(destination, k))}
    return ehr.model_copy(update=own)


def _in_force(server: FhirServer, uid: str) -> Iterator[Json]:
    """Each match is checked, as a server may ignore the search and list other people's results."""
    for kind in RETRACTED:
        for found in server.search(kind, {"identifier": f"{RESULTS}|{uid}"}).found:
            identifiers = objects(found.resource.get("identifier"))
            is_ours = any((e.get("system"), e.get("value")) == (RESULTS, uid) for e in identifiers)
            if is_ours and found.resource.get("status") != IN_ERROR:
                yield found.resource
