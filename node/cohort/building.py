"""Builds a cohort one patient at a time, and lists the patients of a cohort that is built."""

import csv
import sys
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from handlers.contract.finding import counted
from models.errors import HyoidError, listed
from models.locator.locator import Locator
from node.base.progress import progress
from node.base.spreadsheets import inert
from node.cohort.enrolling import BuildContext, Fetching, enrol
from node.cohort.folder import Folder
from node.cohort.outcomes import (
    BuildStoppedError,
    EnrolmentOutcome,
    Exclusion,
    UnsettledError,
    flow_table,
)
from node.cohort.pacs import CohortPacs, chosen_pacs, retrieving
from node.cohort.patient_search import USE_A_LIST, PatientCandidate, identity_of
from node.cohort.request import CohortRequest, PatientSelection, fhir_of
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.delivery.pacs_queries import peer_for
from node.fhir.client import FhirServer
from node.fhir.source import OutageError, UnavailableError
from node.registry.installed import Registry
from node.storage import audit
from node.storage.store import Store

MOST_FAILURES_IN_A_ROW = 5
DRY_RUN = "would be fetched; their images may leave out more"


@dataclass(frozen=True)
class BuildOptions:
    """How a build uses the servers. All but `pacs` may be changed when a build is resumed."""

    pacs: str | None
    retrieve: str | None
    move_to: tuple[str, int]
    studies_a_minute: int
    requests_a_second: int
    skip_unreadable: bool


class RateLimit:
    """Each call waits, so that at most `most` calls return within any `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self._seconds = seconds
        self._began: deque[float] = deque(maxlen=most)

    def __call__(self) -> None:
        if len(self._began) == self._began.maxlen:
            time.sleep(max(self._began[0] + self._seconds - time.monotonic(), 0))
        self._began.append(time.monotonic())


def build_cohort(
    config: Config, store: Store, request: CohortRequest, options: BuildOptions, out: Path | None
) -> str:
    """Builds or resumes the cohort in `out`, and returns its flow table. None is a dry run."""
    fhir, destination = fhir_of(config), chosen_pacs(config, options.pacs, options.retrieve)
    rules = request.rules(fhir, destination.name, store.key)
    terms, rate = rules.terms, options.requests_a_second
    folder = Folder.resumed(out, store.key, terms) if out else None
    if folder and folder.is_finished:
        return flow_table(terms, folder.outcomes(), "in the cohort, which was built before")

    with ExitStack() as stack:
        fetching = None
        if out:
            move_to = options.move_to if options.retrieve == "move" else None
            retrieve = stack.enter_context(retrieving(config, destination, move_to))
            registry = Registry(store)
            locator = Locator.load(registry.bundle(registry.models()[0]))
            fetching = Fetching(retrieve, locator, RateLimit(options.studies_a_minute, 60))
        server = stack.enter_context(closing(FhirServer(fhir, RateLimit(rate, 1))))
        details = {"by": audit.account(), "folder": str(out.resolve()) if out else None}
        audit.record_alone(store, "cohort begun", **details, **terms.model_dump(mode="json"))
        if not (candidates := request.selection.candidates(server, fhir)):
            raise HyoidError(
                "The search found no patients. If your EHR has its own diagnosis codes, map them "
                f"in [[fhir.codes]] or give --search. Or: {USE_A_LIST}"
            )
        if out:
            folder = folder or Folder.create(out, store.key, terms)
            stack.enter_context(folder.locked())
        pacs = CohortPacs(destination.name, peer_for(config, destination), RateLimit(rate, 1))
        context = BuildContext(store, rules, fhir, server, pacs, fetching)
        try:
            outcomes = _enrol_all(context, candidates, folder, options.skip_unreadable)
        except (BuildStoppedError, KeyboardInterrupt) as error:
            resume = "\nThe work so far is saved: repeat the command to go on." if folder else ""
            raise HyoidError(f"{str(error) or 'Interrupted.'}{resume}") from None
        if folder is None:
            return flow_table(terms, outcomes, DRY_RUN)
        folder.finish()
        members = sum(bool(each.member) for each in outcomes.values())
        audit.record_alone(store, "cohort built", **details, patients=members)
        return flow_table(terms, outcomes)


def _enrol_all(
    context: BuildContext, candidates: Sequence[PatientCandidate], folder: Folder | None, skip: bool
) -> dict[str, EnrolmentOutcome]:
    """Saves each outcome at once, so a build can resume. `skip` leaves out unreadable patients."""
    outcomes = folder.outcomes() if folder else {}
    members = {each.member.pseudonym for each in outcomes.values() if each.member}
    named = {each.name(context.store.key): each for each in candidates}
    waiting = [name for name in named if name not in outcomes]
    failures, in_a_row = Counter[str](), 0
    with progress("Patients", len(named), may_resume=True) as advance:
        for done, name in enumerate(waiting, len(named) - len(waiting)):
            advance(done)
            try:
                outcome, images = enrol(context, named[name], members)
            except UnsettledError as error:
                if folder and not skip:
                    failures[str(error)] += 1
                    if (in_a_row := in_a_row + 1) == MOST_FAILURES_IN_A_ROW:
                        break
                    continue
                outcome, images = EnrolmentOutcome(step=Exclusion.UNREADABLE, reason=str(error)), []
            if folder:
                folder.add(name, outcome, images)
            outcomes[name] = outcome
            if outcome.member:
                members.add(outcome.member.pseudonym)
                in_a_row = 0
        else:
            advance(len(named))
    if failures:
        causes = [f"{counted(count, 'patient')}: {cause}" for cause, count in failures.items()]
        raise BuildStoppedError(
            f"Some patients could not be read:{listed(causes)}\n"
            "Fix the cause. If it affects only these patients, you can give --skip-unreadable."
        )
    return outcomes


def print_patients(
    folder: Folder, selection: PatientSelection, config: Config, store: Store, rate: int
) -> None:
    """Prints each patient's real ID and outcome as CSV.

    A cohort holds no real ID, so the patients are found again and matched by their keyed hashes.
    """
    fhir, terms, digests = fhir_of(config), folder.terms, selection.digests(store.key)
    option_then = next((name for name in digests if getattr(terms, name)), None)
    if option_then != next((name for name in digests if digests[name]), None):
        needed = f"the --{option_then} that it was built with" if option_then else "no other option"
        raise HyoidError(f"A cohort holds no IDs, so its patients are found again: give {needed}.")
    where = str(folder.path.resolve())
    audit.record_alone(store, "cohort patients named", by=audit.account(), folder=where)
    rows, number = [], 0
    with closing(FhirServer(fhir, RateLimit(rate, 1))) as server:
        named = {each.name(store.key): each for each in selection.candidates(server, fhir)}
        for name, outcome in folder.outcomes().items():
            patient_id = _id_of(named[name], server, fhir) if name in named else "(no longer found)"
            if outcome.member:
                number += 1
                rows.append((patient_id, str(number), outcome.member.label, ""))
            else:
                rows.append((patient_id, "", "", outcome.reason))
    rows.sort(key=lambda cells: (cells[3], cells[0]))
    header = ("patient_id", "row", "label", "left_out_because")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([header, *(map(inert, row) for row in rows)])


def _id_of(candidate: PatientCandidate, server: FhirServer, fhir: FhirSection) -> str:
    try:
        identity = identity_of(candidate, server, fhir)
    except OutageError as error:
        raise HyoidError(f"The FHIR server cannot be reached: {error}.") from None
    except UnavailableError:
        identity = None
    return identity.patient_id if identity else candidate.text
