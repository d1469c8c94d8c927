"""Lists the patients of a built cohort by their real IDs."""

import csv
import sys
from collections.abc import Collection, Mapping
from contextlib import closing

from models.errors import HyoidError
from node.base.rate_limit import RateLimit
from node.base.spreadsheets import inert
from node.cohort.contoured_building import patient_ids
from node.cohort.folder import Folder
from node.cohort.followed import FollowedMember
from node.cohort.outcomes import EnrolmentOutcome
from node.cohort.pacs import chosen_pacs, paced_pacs
from node.cohort.patient_search import PatientCandidate, identity_of
from node.cohort.request import ChosenPatients, PatientSelection, fhir_of
from node.config.fhir import FhirSection
from node.config.settings import Config
from node.fhir.client import FhirServer
from node.fhir.source import OutageError, UnavailableError
from node.registry.model_info import SURVIVAL
from node.storage import audit
from node.storage.keys import SiteKey
from node.storage.store import Store


def print_patients(
    folder: Folder, chosen: ChosenPatients, config: Config, store: Store, rate: int
) -> None:
    """Prints each patient's real ID and outcome as CSV.

    A cohort holds no real ID, so the patients are found again and matched by their keyed hashes.
    """
    terms, digests = folder.terms, chosen.digests(store.key)
    option_then = next((name for name in digests if getattr(terms, name)), None)
    if option_then != next((name for name in digests if digests[name]), None):
        needed = f"the --{option_then} that it was built with" if option_then else "no other option"
        raise HyoidError(f"A cohort holds no IDs, so its patients are found again: give {needed}.")
    where, outcomes = str(folder.path.resolve()), folder.outcomes()
    audit.record_alone(store, "cohort patients named", by=audit.account(), folder=where)
    if isinstance(chosen, PatientSelection) or terms.task == SURVIVAL:
        ids = _ids_in_the_ehr(chosen, outcomes, fhir_of(config), store.key, rate)
    else:
        pacs = paced_pacs(config, chosen_pacs(config, terms.archive, None), rate)
        found = patient_ids(chosen, config, pacs, rate)
        ids = {PatientCandidate(each).name(store.key): each for each in found}
    _print(outcomes, ids)


def _print(outcomes: Mapping[str, EnrolmentOutcome], ids: Mapping[str, str]) -> None:
    rows, number = [], 0
    for name, outcome in outcomes.items():
        patient_id = ids.get(name, "(no longer found)")
        if outcome.member:
            number += 1
            reasons = outcome.member.left_out if isinstance(outcome.member, FollowedMember) else {}
            why = ", ".join(f"{moment}: {reason}" for moment, reason in reasons.items())
            rows.append((patient_id, str(number), outcome.member.label, why))
        else:
            rows.append((patient_id, "", "", outcome.reason))
    rows.sort(key=lambda cells: (cells[3], cells[0]))
    header = ("patient_id", "row", "label", "left_out_because")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows([header, *(map(inert, row) for row in rows)])


def _ids_in_the_ehr(
    selection: ChosenPatients, names: Collection[str], fhir: FhirSection, key: SiteKey, rate: int
) -> dict[str, str]:
    with closing(FhirServer(fhir, RateLimit(rate, 1))) as server:
        named = {each.name(key): each for each in selection.candidates(server, fhir)}
        return {name: _id_of(named[name], server, fhir) for name in names if name in named}


def _id_of(candidate: PatientCandidate, server: FhirServer, fhir: FhirSection) -> str:
    try:
        identity = identity_of(candidate, server, fhir)
    except OutageError as error:
        raise HyoidError(f"The FHIR server cannot be reached: {error}.") from None
    except UnavailableError:
        identity = None
    return identity.patient_id if identity else candidate.text
