"""Empties the outbox for one destination."""

import logging

from models.errors import HyoidError
from node.assessment import ModelState
from node.dicom import sender
from node.dicom.settings import Destination
from node.registry import Registry
from node.storage import outbox
from node.storage.store import Store

log = logging.getLogger(__name__)


def deliver_once(store: Store, own_ae_title: str, destination: Destination) -> bool:
    """False when nothing is due."""
    due = outbox.next_due(store, destination.name)
    if due is None:
        return False
    try:
        if not destination.research and not _is_still_approved(store, due.approved_models):
            outbox.withhold(store, due.id, "its results are not from a model that is approved now")
            return True
        if due.cancer_digest and not destination.prognosis:
            outbox.withhold(store, due.id, "it no longer takes survival estimates")
            return True
        with sender.storing(own_ae_title, destination) as send:
            for sop_instance_uid, dicom_file in outbox.unsent_files(store, due.id):
                send(dicom_file)
                outbox.mark_stored(store, sop_instance_uid)
    except HyoidError as error:
        log.warning("study %s waits for %s: %s", due.study_uid, destination.name, error)
        outbox.postpone(store, due.id, str(error))
    else:
        log.info("study %s: results sent to %s", due.study_uid, destination.name)
    return True


def _is_still_approved(store: Store, approved_models: str | None) -> bool:
    """While a set waited, its model may have been retired, or its destination made clinical."""
    approved = {m.sha256 for m in Registry(store).models() if m.state == ModelState.APPROVED}
    return approved_models is not None and set(approved_models.split()) <= approved
