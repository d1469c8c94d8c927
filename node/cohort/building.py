"""Goes through the patients one by one, and keeps what is settled so that it can resume."""

import csv
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from handlers.contract.finding import counted
from handlers.questions.catalogue import TASKS
from models.errors import HyoidError
from models.locator.locator import Locator
from node.base.progress import progress
from node.base.spreadsheets import inert
from node.cohort.eligibility import Rules
from node.cohort.enrolling import Enrolment, Fetching, Hospital
from node.cohort.folder import Folder
from node.cohort.outcomes import (
    EnrolmentOutcome,
    EnrolmentStep,
    LeftOutError,
    UnsettledError,
    flow_table,
)
from node.cohort.pacs import CohortPacs, chosen_pacs, retrieving
from node.cohort.patient_search import USE_A_LIST, Lead, identity_of
from node.cohort.request import Request, Whom, fhir_of
from node.cohort.table import listed
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.delivery.pacs_queries import peer_for
from node.dicom.peer import SendError, TransferError
from node.fhir.client import FhirServer
from node.fhir.source import FhirSource, OutageError, Remembering, UnavailableError
from node.registry.installed import Registry
from node.storage import audit
from node.storage.store import Store

MOST_FAILURES_IN_A_ROW = 5


class StoppedError(HyoidError):
    """Nobody was left out for it."""


def settle_all(
    hospital: Hospital,
    rules: Rules,
    source: FhirSource,
    leads: Sequence[Lead],
    folder: Folder | None,
    skip_unreadable: bool,
) -> list[EnrolmentOutcome]:
    """With no `folder`, nothing is kept."""
    outcomes = folder.outcomes() if folder else {}
    members = {each.member.pseudonym for each in outcomes.values() if each.member}
    named = {lead.name(hospital.store.key): lead for lead in leads}
    waiting = {name: lead for name, lead in named.items() if name not in outcomes}
    failures, in_a_row = Counter[str](), 0
    with progress("Patients", len(named), may_resume=True) as advance:
        for done, (name, lead) in enumerate(waiting.items(), len(named) - len(waiting)):
            advance(done)
            try:
                outcome, images = _settled(hospital, rules, source, lead, members)
            except UnsettledError as failure:
                if folder and not skip_unreadable:
                    failures[str(failure)] += 1
                    if (in_a_row := in_a_row + 1) == MOST_FAILURES_IN_A_ROW:
                        break
                    continue
                outcome, images = (
                    EnrolmentOutcome(step=EnrolmentStep.UNREADABLE, reason=str(failure)),
                    [],
                )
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
        raise StoppedError(
            f"Some patients could not be read:{listed(causes)}\n"
            "Mend the cause or, if it is theirs alone, leave them out with --skip-unreadable."
        )
    return list(outcomes.values())


def _settled(
    hospital: Hospital, rules: Rules, source: FhirSource, lead: Lead, members: set[str]
) -> tuple[EnrolmentOutcome, list[bytes]]:
    try:
        enrolled = Enrolment(hospital, rules, Remembering(source), lead).settle(members)
    except LeftOutError as reason:
        return EnrolmentOutcome(step=reason.step, reason=str(reason)), []
    except OutageError as error:
        raise StoppedError(f"The FHIR server is out of reach: {error}.") from None
    except UnavailableError as error:
        raise UnsettledError(f"the record could not be read ({error})") from None
    except TransferError as error:
        raise UnsettledError(f"the archive did not send the study ({error})") from None
    except SendError as error:
        raise StoppedError(f"The archive {hospital.archive.name} failed: {error}.") from None
    return EnrolmentOutcome(member=enrolled.member), enrolled.images


DRY_RUN = "would be fetched; their images may leave out more"


@dataclass(frozen=True)
class Manner:
    """How a build goes about it. Any of this may change when it resumes, but for the archive."""

    archive: str | None
    retrieve: str | None
    move_to: tuple[str, int]
    studies_a_minute: int
    requests_a_second: int
    skip_unreadable: bool


def build(config: Config, store: Store, request: Request, manner: Manner, out: Path | None) -> str:
    """Gives the flow table. With no `out`, it is a dry run."""
    fhir, destination = fhir_of(config), chosen_pacs(config, manner.archive, manner.retrieve)
    rules = request.rules(fhir, destination.name, store.key)
    terms = rules.terms
    folder = Folder.resumed(out, store.key, terms) if out else None
    if folder and folder.is_finished:
        return flow_table(
            terms, folder.outcomes().values(), "in the cohort, which was built before"
        )

    with ExitStack() as stack:
        fetching = None
        if out:
            move_to = manner.move_to if manner.retrieve == "move" else None
            retrieve = stack.enter_context(retrieving(config, destination, move_to))
            registry = Registry(store)
            locator = Locator.load(registry.bundle(registry.models()[0]))
            fetching = Fetching(retrieve, locator, Pace(manner.studies_a_minute, 60))
        server = stack.enter_context(closing(FhirServer(fhir, Pace(manner.requests_a_second, 1))))
        told = {"by": audit.account(), "folder": str(out.resolve()) if out else None}
        audit.record_alone(store, "cohort begun", **told, **terms.model_dump(mode="json"))
        if not (leads := request.whom.leads(server, fhir, request.task)):
            raise HyoidError(
                "The search found nobody. If your diagnoses have codes of their own, map them in "
                f"[[fhir.codes]] or give --search. Or: {USE_A_LIST}"
            )
        if out:
            folder = folder or Folder.create(out, store.key, terms)
            stack.enter_context(folder.alone())
        pace = Pace(manner.requests_a_second, 1)
        archive = CohortPacs(destination.name, peer_for(config, destination), pace)
        hospital = Hospital(store, fhir, archive, fetching)
        try:
            outcomes = settle_all(hospital, rules, server, leads, folder, manner.skip_unreadable)
        except (StoppedError, KeyboardInterrupt) as error:
            resume = "\nWhat is done is kept: repeat the command to go on." * bool(folder)
            raise HyoidError(f"{str(error) or 'Interrupted.'}{resume}") from None
        if folder is None:
            return flow_table(terms, outcomes, DRY_RUN)
        folder.finish()
        members = sum(bool(each.member) for each in outcomes)
        audit.record_alone(store, "cohort built", **told, patients=members)
        return flow_table(terms, outcomes)


class Pace:
    """Called before each use, it lets no more than `most` begin within any `seconds`."""

    def __init__(self, most: int, seconds: float) -> None:
        self._most, self._seconds = most, seconds
        self._began: deque[float] = deque(maxlen=most)

    def __call__(self) -> None:
        if len(self._began) == self._most:
            time.sleep(max(self._began[0] + self._seconds - time.monotonic(), 0))
        self._began.append(time.monotonic())


HEADER = ("patient_id", "row", "label", "left_out_because")
GONE = "(no longer found)"


def write_patients(
    folder: Folder, whom: Whom, fhir: FhirSection, store: Store, pace: Pace, out: TextIO
) -> None:
    terms, digests = folder.terms, whom.digests(store.key)
    deciding = next((name for name in digests if getattr(terms, name)), None)
    if deciding != next((name for name in digests if digests[name]), None):
        needed = f"the --{deciding} that it was built with" if deciding else "no other option"
        raise HyoidError(f"A cohort holds no IDs, so its patients are found again: give {needed}.")
    audit.record_alone(
        store, "cohort patients named", by=audit.account(), folder=str(folder.path.resolve())
    )
    rows, row = [], 0
    with closing(FhirServer(fhir, pace)) as server:
        leads = {each.name(store.key): each for each in whom.leads(server, fhir, TASKS[terms.task])}
        for name, outcome in folder.outcomes().items():
            patient_id = _id_of(leads[name], server, fhir) if name in leads else GONE
            if outcome.member:
                row += 1
                rows.append((patient_id, str(row), outcome.member.label, ""))
            else:
                rows.append((patient_id, "", "", outcome.reason))
    rows.sort(key=lambda cells: (cells[3], cells[0]))
    csv.writer(out, lineterminator="\n").writerows([HEADER, *(map(inert, e) for e in rows)])


def _id_of(lead: Lead, server: FhirServer, fhir: FhirSection) -> str:
    try:
        identity = identity_of(lead, server, fhir)
    except OutageError as error:
        raise HyoidError(f"The FHIR server is out of reach: {error}.") from None
    except UnavailableError:
        identity = None
    return identity.patient_id if identity else lead.text
