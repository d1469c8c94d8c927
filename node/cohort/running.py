"""`hyoid cohort build`: opens the servers and the folder, and sees the build through."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from models.errors import HyoidError
from models.locator.locator import Locator
from node.cohort.building import StoppedError, settle_all
from node.cohort.enrolling import Fetching, Hospital
from node.cohort.flow import flow_table
from node.cohort.folder import Folder
from node.cohort.pace import Pace
from node.cohort.pacs import CohortPacs, chosen_pacs, retrieving
from node.cohort.patient_search import USE_A_LIST
from node.cohort.request import Request, fhir_of
from node.config.settings import Config
from node.delivery.pacs_queries import peer_for
from node.fhir.client import FhirServer
from node.registry.installed import Registry
from node.storage import audit
from node.storage.store import Store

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
