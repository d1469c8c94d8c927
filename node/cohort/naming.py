"""Tells an administrator who is in a cohort and who was left out.

A cohort holds no real ID, so the patients are found again and known by their keyed hashes.
"""

import csv
from contextlib import closing
from typing import TextIO

from handlers.questions.catalogue import TASKS
from models.errors import HyoidError
from node.base.spreadsheets import inert
from node.cohort.folder import Folder
from node.cohort.pace import Pace
from node.cohort.patient_search import Lead, identity_of
from node.cohort.request import Whom
from node.config.fhir import FhirSection
from node.fhir.client import FhirServer
from node.fhir.source import OutageError, UnavailableError
from node.storage import audit
from node.storage.store import Store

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
