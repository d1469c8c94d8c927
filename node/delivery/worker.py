"""Sends the outbox's result sets to a destination."""

import logging
import time
from contextlib import suppress
from functools import partial

from pydicom import Dataset
from sqlalchemy.exc import OperationalError

from models.errors import HyoidError
from node.base.logs import without_message
from node.config.dicom import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import PacsQueries, Recheck, RecheckError, peer_for, senders_of
from node.delivery.withdrawal import deliver_notice, withdraw_overruled
from node.dicom import commitment, queries
from node.dicom.peer import ClassRefusedError, RefusedError, Send, TimedOutError, UnreachableError
from node.dicom.sender import DimsePeer
from node.dicom.sr_classes import SR_CLASSES, as_class
from node.imaging.parsing import encode, parse
from node.registry.installed import Registry
from node.registry.model_info import ModelState
from node.report.header import new_uid
from node.report.sample_results import PATIENT_ID, sample_results
from node.storage import audit
from node.storage.database.schema import ResultSet, Study
from node.storage.keys import DecryptionError
from node.storage.queues import commitments, deliveries
from node.storage.queues.outbox import headers_of, report_of
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

LINGER_SECONDS = 2
"""How long the association stays open, for a PACS that reports its commitment on it."""


class DeliveryWorker:
    """Sends one destination's pending sets, after checking that each may still be sent."""

    def __init__(self, config: Config, store: Store, destination: Destination) -> None:
        self._config, self._store, self._destination = config, store, destination
        self._queries = PacsQueries(config, store)

    def deliver_once(self) -> bool:
        """Tries to send the next set. Returns False if none is due."""
        name = self._destination.name
        if (due := deliveries.next_due(self._store, name)) is None:
            return False
        try:
            if due.withdraws:
                deliver_notice(self._config, self._store, self._destination, due)
            else:
                self._deliver(due)
        except DecryptionError as error:
            deliveries.withhold(self._store, due, Code.RESULTS_DAMAGED, detail=error)
        except HyoidError as error:
            reason, cause = Reason(Code.SEND_FAILED, destination=name, detail=error), error
            if isinstance(error, RecheckError):
                reason = error.reason
                cause = error.cause if error.pacs == self._destination else error
            log.warning("study %s waits for %s: %s", due.study_uid, name, error)
            # One study may be the cause of a timeout, so the other sets keep their own turns.
            is_down = isinstance(cause, UnreachableError) and not isinstance(cause, TimedOutError)
            self._postpone(due, reason, with_the_others=is_down)
        except OperationalError:
            raise
        except Exception as error:  # noqa: BLE001 - one set must not stop all the others
            log.error("study %s: %s", due.study_uid, without_message(error))
            self._postpone(due, Reason(Code.UNEXPECTED_ERROR, error=type(error).__name__))
        return True

    def _deliver(self, due: ResultSet) -> None:
        store, destination = self._store, self._destination
        if code := self._why_no_longer_allowed(due):
            deliveries.withhold(store, due, code)
            return
        if not deliveries.is_all_stored(store, due.id):
            if not self._is_filed_rightly(due):
                return
            with self._queries.sending_to(destination):
                self._send(due)
            if not deliveries.is_all_stored(store, due.id):
                return
            log.info("study %s: results sent to %s", due.study_uid, destination.name)
        withdraw_overruled(store, due)
        if destination.commitment:
            with self._queries.sending_to(destination):
                self._ask_to_commit(due)
        else:
            deliveries.mark_delivered(store, due.id)

    def _why_no_longer_allowed(self, due: ResultSet) -> Code | None:
        """While a set waited, its model may have been retired, or its destination changed."""
        if not self._destination.research:
            models = Registry(self._store).models()
            approved = {each.sha256 for each in models if each.state == ModelState.APPROVED}
            if due.approved_models is None or set(due.model_hashes) - approved:
                return Code.APPROVAL_ENDED
        if due.cancer_digest and not self._destination.prognosis:
            return Code.PROGNOSIS_TURNED_OFF
        return None

    def _is_filed_rightly(self, due: ResultSet) -> bool:
        """Asks the sender's PACS and the destination whether the study is still this patient's.

        Raises RecheckError if either of them usually answers queries, but does not now.
        """
        store, destination = self._store, self._destination
        with store.database.reading() as session:
            filing = report_of(session, store.key, due)
            senders = senders_of(session, due)
        sources, unchecked, is_confirmed = self._queries.of_senders(senders), [], False
        for pacs in sources if destination in sources else [*sources, destination]:
            found, is_source = self._queries.recheck(pacs, due.study_uid, filing), pacs in sources
            if found.difference and pacs.research and not is_source:  # it may hold pseudonyms
                deliveries.withhold(
                    store, due, Code.RESEARCH_PATIENT_DIFFERS, field=found.difference
                )
                return False
            if reason := self._objection(pacs, found, is_source):
                with store.database.writing() as session:
                    if deliveries.is_being_reported(study := session.get_one(Study, due.study_uid)):
                        deliveries.hold(session, store, study, reason)
                return False
            is_confirmed |= bool(found.listed)
            if found.skipped or (is_source and not found.listed):
                unchecked.append(found.skipped or Reason(Code.RECHECK_NOT_LISTED, pacs=pacs.name))
        if not is_confirmed:
            without_pacs = (each for each in senders if not self._config.pacs_of(each))
            unchecked += (Reason(Code.RECHECK_NO_PACS, sender=each) for each in without_pacs)
        deliveries.note_unchecked(store, due, tuple(unchecked))
        return True

    def _objection(self, pacs: Destination, found: Recheck, is_source: bool) -> Reason | None:
        if found.difference:
            return Reason(Code.PATIENT_DIFFERS, pacs=pacs.name, field=found.difference)
        if found.skipped or not is_source:
            return None
        if any("CT" in queries.modalities(each) for each in found.listed):
            self._queries.note_that_it_keeps_studies(pacs)
        if not found.listed and self._queries.keeps_studies(pacs):
            return Reason(Code.STUDY_MOVED, pacs=pacs.name)
        return None

    def _send(self, due: ResultSet) -> None:
        with peer_for(self._config, self._destination).storing() as send:
            for uid, content, offered_at in deliveries.offered_files(self._store, due.id):
                result = parse(content)
                if result.Modality == "SEG" and not self._destination.segmentation:
                    deliveries.leave_out(self._store, uid)
                    continue
                try:
                    stored = _send_with_fallback(send, result)
                except RefusedError:
                    deliveries.mark_refused(self._store, uid, offered_at)
                    raise
                deliveries.mark_stored(
                    self._store, uid, None if stored is result else encode(stored)
                )

    def _ask_to_commit(self, due: ResultSet) -> None:
        store, transaction_uid = self._store, new_uid()
        with store.database.reading() as session:
            request = commitment.request_for(transaction_uid, headers_of(session, store.key, due))
        commitments.expect(store, due.id, transaction_uid)
        settle = partial(commitments.settle, store, [due.destination])
        take = partial(commitment.take_report, settle=settle)
        with DimsePeer(self._config, self._destination).asking_to_commit(request, take):
            deadline = time.monotonic() + LINGER_SECONDS
            while commitments.is_open(store, transaction_uid) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _postpone(self, due: ResultSet, reason: Reason, with_the_others: bool = False) -> None:
        with self._store.database.writing() as session:
            deliveries.postpone(session, due.id, reason, with_the_others)


def send_samples(config: Config, store: Store, destination: Destination) -> str:
    """Proves that a destination stores each kind of result, by sending those of a test patient."""
    results = sample_results(destination.segmentation)
    study_uid = results[0].StudyInstanceUID
    where = {"study": study_uid, "destination": destination.name}
    audit.record_alone(store, "test sent", **where, by=audit.account())
    with peer_for(config, destination).storing() as send:
        stored = [_send_with_fallback(send, each) for each in results]
    kinds = " and ".join(each.SOPClassUID.name.removesuffix(" Storage") for each in stored)
    return f"stored {kinds} for patient {PATIENT_ID}; view study {study_uid}, and then delete it"


def _send_with_fallback(send: Send, result: Dataset) -> Dataset:
    """Tries ever simpler SR classes while the PACS refuses them, and returns what was stored."""
    if result.SOPClassUID in SR_CLASSES:
        for simpler in SR_CLASSES[SR_CLASSES.index(result.SOPClassUID) + 1 :]:
            with suppress(ClassRefusedError):
                send(result)
                return result
            result = as_class(result, simpler)
    send(result)
    return result
