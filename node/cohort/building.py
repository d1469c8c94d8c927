"""Builds a cohort one patient at a time, so that a build can be stopped and resumed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from handlers.contract.finding import counted
from models.errors import HyoidError, listed
from models.locator.locator import Locator
from node.base.progress import progress
from node.base.rate_limit import RateLimit
from node.cohort.enrolling import BuildContext, Fetching, enrol
from node.cohort.folder import Folder
from node.cohort.outcomes import (
    BuildStoppedError,
    Enrolled,
    EnrolmentOutcome,
    Exclusion,
    Terms,
    UnsettledError,
    flow_table,
)
from node.cohort.pacs import chosen_pacs, paced_pacs, retrieving
from node.cohort.patient_search import USE_A_LIST, PatientCandidate
from node.cohort.request import ChosenPatients, CohortRequest, fhir_of
from node.cohort.review import Review
from node.config.destinations import Destination
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.fhir.client import FhirServer
from node.registry.installed import Registry
from node.storage import audit
from node.storage.store import Store

MOST_FAILURES_IN_A_ROW = 5
DRY_RUN = "would be fetched; their images may leave out more"


@dataclass(frozen=True)
class BuildOptions:
    """How a build uses the servers. A resumed build must keep only `pacs` and `reviewed`."""

    pacs: str | None
    retrieve: str | None
    move_to: tuple[str, int]
    studies_a_minute: int
    requests_a_second: int
    skip_unreadable: bool
    reviewed: Path | None = None
    review_sheet: Path | None = None


Enrol = Callable[[PatientCandidate, Collection[str]], Enrolled]
"""Decides on one patient, given the pseudonyms that are already in the cohort."""


@contextmanager
def fetching_from(
    config: Config, store: Store, destination: Destination, options: BuildOptions
) -> Iterator[Fetching]:
    registry, move_to = Registry(store), options.move_to if options.retrieve == "move" else None
    with retrieving(config, destination, move_to) as retrieve:
        locator = Locator.load(registry.bundle(registry.locator()))
        yield Fetching(retrieve, locator, RateLimit(options.studies_a_minute, 60))


class CohortBuild:
    """What all builds share: the folder, resuming and the audit log."""

    def __init__(
        self,
        store: Store,
        terms: Terms,
        options: BuildOptions,
        out: Path | None,
        review: Review | None = None,
    ) -> None:
        """With no `out`, it is a dry run."""
        self._store, self._review = store, review
        self._terms, self._options, self._out = terms, options, out
        self._folder = Folder.resumed(out, store.key, terms) if out else None

    def finished_before(self) -> str | None:
        """The flow table, if there is nothing left to do."""
        if self._folder is None or not self._folder.is_finished:
            return None
        ending = "in the cohort, which was built before"
        return flow_table(self._terms, self._folder.outcomes(), ending)

    def run(self, find: Callable[[], Sequence[PatientCandidate]], enrol: Enrol) -> str:
        """Returns the flow table."""
        store, terms, out, folder = self._store, self._terms, self._out, self._folder
        details = {"by": audit.account(), "folder": str(out.resolve()) if out else None}
        # A pattern may be an ROI's exact name, and so hold whatever was typed into it.
        stated = terms.model_dump(mode="json") | {"roi": list(terms.roi)}
        audit.record_alone(store, "cohort begun", **details, **stated)
        named = {each.name(store.key): each for each in find()}
        if out:
            folder = folder or Folder.create(out, store.key, terms)
        with folder.locked() if folder else nullcontext():
            try:
                outcomes = _enrol_all(enrol, named, folder, self._options.skip_unreadable)
            except (BuildStoppedError, KeyboardInterrupt) as error:
                resume = "\nThe work so far is saved: repeat the command to go on." if out else ""
                raise HyoidError(f"{str(error) or 'Interrupted.'}{resume}") from None
            if folder is None:
                ending = DRY_RUN if terms.archive else "would be in the cohort"
                return self._with_review(flow_table(terms, outcomes, ending))
            folder.finish()
        members = sum(bool(each.member) for each in outcomes.values())
        audit.record_alone(store, "cohort built", **details, patients=members)
        return self._with_review(flow_table(terms, outcomes))

    def _with_review(self, flow: str) -> str:
        lines = list(self._review.finish(self._folder is not None)) if self._review else []
        return "\n".join([flow, "", *lines]) if lines else flow


def build_cohort(
    config: Config, store: Store, request: CohortRequest, options: BuildOptions, out: Path | None
) -> str:
    """Builds or resumes a classifier's cohort, and returns its flow table. None is a dry run."""
    fhir, destination = fhir_of(config), chosen_pacs(config, options.pacs, options.retrieve)
    rules = request.rules(fhir, destination.name, store.key)
    review = Review(store, options.reviewed, options.review_sheet)
    rules.terms.reviewed = review.digest
    build = CohortBuild(store, rules.terms, options, out, review)
    if told := build.finished_before():
        return told
    with (
        fetching_from(config, store, destination, options) if out else nullcontext() as fetching,
        closing(FhirServer(fhir, RateLimit(options.requests_a_second, 1))) as server,
    ):
        pacs = paced_pacs(config, destination, options.requests_a_second)
        context = BuildContext(store, rules, fhir, server, pacs, fetching, review)
        find = partial(found_in_the_ehr, request.selection, server, fhir)
        return build.run(find, partial(enrol, context))


def found_in_the_ehr(
    selection: ChosenPatients, server: FhirServer, fhir: FhirSection
) -> list[PatientCandidate]:
    if not (candidates := selection.candidates(server, fhir)):
        raise HyoidError(
            "The search found no patients. If your EHR has its own diagnosis codes, map them "
            f"in [[fhir.codes]] or give --search. Or: {USE_A_LIST}"
        )
    return candidates


def _enrol_all(
    enrol: Enrol, named: Mapping[str, PatientCandidate], folder: Folder | None, skip: bool
) -> dict[str, EnrolmentOutcome]:
    """Saves each outcome at once, so a build can resume. `skip` leaves out unreadable patients."""
    outcomes = folder.outcomes() if folder else {}
    members = {each.member.pseudonym for each in outcomes.values() if each.member}
    waiting = [name for name in named if name not in outcomes]
    failures, in_a_row = Counter[str](), 0
    with progress("Patients", len(named), may_resume=True) as advance:
        for done, name in enumerate(waiting, len(named) - len(waiting)):
            advance(done)
            try:
                enrolled = enrol(named[name], members)
            except UnsettledError as error:
                if folder and not skip:
                    failures[str(error)] += 1
                    if (in_a_row := in_a_row + 1) == MOST_FAILURES_IN_A_ROW:
                        break
                    continue
                enrolled = Enrolled(EnrolmentOutcome(step=Exclusion.UNREADABLE, reason=str(error)))
            if folder:
                folder.add(name, *enrolled)
            outcomes[name] = outcome = enrolled.outcome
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
