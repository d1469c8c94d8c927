"""Sends the outbox's result sets to a destination."""

import logging
import time
from contextlib import suppress
from functools import partial

from pydicom import Dataset
from sqlalchemy.exc import OperationalError

from models.errors import HyoidError
from node.base.logs import without_message
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery import messages
from node.delivery.pacs_queries import PacsQueries, Recheck, RecheckError, peer_for, senders_of
from node.delivery.withdrawal import deliver_notice, withdraw_overruled
from node.dicom import commitment, queries
from node.dicom.peer import ClassRefusedError, RefusedError, Send, TimedOutError, UnreachableError
from node.dicom.sender import NO_SEGMENTATION, DimsePeer
from node.dicom.sr_classes import SR_CLASSES, as_class, simpler_classes
from node.imaging.parsing import encode, parse
from node.registry.installed import Registry
from node.registry.model_info import ModelState
from node.report.header import new_uid
from node.report.measurement_report import with_segments_only_in
from node.report.sample_results import PATIENT_ID, sample_results
from node.report.segmentation import SEGMENTATION_SERIES_NUMBER
from node.storage import audit, contacts
from node.storage.contacts import Peering
from node.storage.database.schema import ResultSet, Study
from node.storage.keys import DecryptionError
from node.storage.queues import commitments, deliveries
from node.storage.queues.outbox import headers_of, report_of, results_in
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

KINDS = {"SEG": "Segmentation", "RTSTRUCT": "RT Structure Set", "SR": "an SR with coordinates"}
"""By modality, the kinds of object that a finding may add to the report and the pictures."""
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
            if due.protocol != self._destination.protocol:
                deliveries.withhold(self._store, due, Code.PROTOCOL_CHANGED)
            elif due.withdraws and due.is_message:
                messages.deliver_withdrawal(self._config, self._store, self._destination, due)
            elif due.withdraws:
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
            if not isinstance(error, RecheckError) or error.pacs == self._destination:
                contacts.note_alone(self._store, Peering.SENDING, name, str(cause))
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
                if due.is_message:
                    messages.send(self._config, store, destination, due)
                else:
                    self._send(due)
            if not deliveries.is_all_stored(store, due.id):
                return
            log.info("study %s: results sent to %s", due.study_uid, destination.name)
        withdraw_overruled(store, due)
        if due.is_message:
            messages.settle_earlier_ones(store, due)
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
            holders = {each.destination for each in session.scalars(results_in(due.study_uid))}
        sources, unchecked, is_confirmed = self._queries.of_senders(senders), [], False
        others = [destination] if destination.is_pacs and destination not in sources else []
        if not (destination.is_pacs or sources):  # a message cannot be checked where it is sent
            clinical = (each for each in self._config.pacs_destinations if not each.research)
            others = [each for each in clinical if each.name in holders]
        for pacs in [*sources, *others]:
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
        """An optional object that is refused does not hold up those that follow it."""
        store, destination, refusals = self._store, self._destination, []
        with peer_for(self._config, destination).storing() as send:
            for uid, content, offered_at in deliveries.offered_files(store, due.id):
                if _is_turned_off(result := parse(content), destination):
                    deliveries.leave_out(store, uid)
                    continue
                is_optional = uid != due.report_instance_uid and _is_optional(result)
                try:
                    stored = _send_with_fallback(send, self._as_it_now_stands(result, due))
                except RefusedError as error:
                    deliveries.mark_refused(store, uid, offered_at)
                    if not is_optional:
                        raise
                    if isinstance(error, ClassRefusedError):
                        where = {"destination": destination.name, "kind": KINDS[result.Modality]}
                        deliveries.leave_out(store, uid, Reason(Code.CLASS_LEFT_OUT, **where))
                    else:
                        refusals.append(error)
                else:
                    deliveries.mark_stored(store, uid, None if stored is result else encode(stored))
        if refusals:
            raise refusals[0]

    def _as_it_now_stands(self, result: Dataset, due: ResultSet) -> Dataset:
        """Measurements must not refer to a segmentation that has been left out."""
        if result.Modality != "SR" or result.SOPInstanceUID == due.report_instance_uid:
            return result
        return with_segments_only_in(result, deliveries.uids_in(self._store, due.id))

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
    if not destination.is_pacs:
        audit.record_alone(store, "test sent", destination=destination.name, by=audit.account())
        return messages.peer_for(config, destination).send_test()
    results = sample_results(destination.gets_segmentations, destination.rtstruct)
    study_uid = results[0].StudyInstanceUID
    where = {"study": study_uid, "destination": destination.name}
    audit.record_alone(store, "test sent", **where, by=audit.account())
    stored, remark = [], ""
    with peer_for(config, destination).storing() as send:
        for each in results:
            try:
                stored.append(_send_with_fallback(send, each))
            except ClassRefusedError:
                if each.Modality != "SEG" or destination.segmentation:
                    raise
                remark = f"; {NO_SEGMENTATION}"
    kinds = " and ".join(each.SOPClassUID.name.removesuffix(" Storage") for each in stored)
    next_step = f"view study {study_uid}, and then delete it"
    return f"stored {kinds} for patient {PATIENT_ID}; {next_step}{remark}"


def _is_optional(result: Dataset) -> bool:
    """Whether its set is complete without it. The rough anatomy is sent only on request."""
    return result.Modality in KINDS and result.SeriesNumber != SEGMENTATION_SERIES_NUMBER


def _is_turned_off(result: Dataset, destination: Destination) -> bool:
    """The destination's settings may have changed while the set waited."""
    if result.Modality == "SEG":
        is_rough = result.SeriesNumber == SEGMENTATION_SERIES_NUMBER
        return not (destination.segmentation if is_rough else destination.gets_segmentations)
    return result.Modality == "RTSTRUCT" and not destination.rtstruct


def _send_with_fallback(send: Send, result: Dataset) -> Dataset:
    """Tries ever simpler SR classes while the PACS refuses them, and returns what was stored."""
    if result.SOPClassUID in SR_CLASSES:
        for simpler in simpler_classes(result):
            with suppress(ClassRefusedError):
                send(result)
                return result
            result = as_class(result, simpler)
    send(result)
    return result
