"""Empties the outbox for one destination."""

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
from node.delivery.pacs_queries import (
    NO_PACS,
    PacsQueries,
    Recheck,
    RecheckError,
    contradiction,
    not_rechecked,
    peer_for,
    senders_of,
)
from node.delivery.withdrawal import deliver_notice, withdraw_overruled
from node.dicom import commitment, queries
from node.dicom.peer import ClassRefusedError, RefusedError, Send, TimedOutError, UnreachableError
from node.dicom.sender import DimsePeer
from node.dicom.sr_classes import SR_CLASSES, as_class
from node.imaging.parsing import encode, parse
from node.registry.installed import Registry
from node.registry.model_info import ModelState
from node.report.header import new_uid
from node.storage.database.schema import ResultSet
from node.storage.keys import DecryptionError
from node.storage.queues import commitments, deliveries
from node.storage.queues.outbox import headers_of, report_of
from node.storage.store import Store

log = logging.getLogger(__name__)

LINGER_SECONDS = 2
"""For an archive that reports its commitment on the association that asked."""
NOT_LISTED = "it does not list the study"
IF_MOVED = "send it again from there, or run `hyoid retry` on it"


class DeliveryWorker:
    def __init__(self, config: Config, store: Store, destination: Destination) -> None:
        self._config, self._store, self._destination = config, store, destination
        self._archives = PacsQueries(config, store)

    def deliver_once(self) -> bool:
        """False when nothing is due."""
        name = self._destination.name
        if (due := deliveries.next_due(self._store, name)) is None:
            return False
        try:
            if due.withdraws:
                deliver_notice(self._config, self._store, self._destination, due)
            else:
                self._deliver(due)
        except DecryptionError as error:
            log.error("study %s: %s", due.study_uid, error)
            deliveries.withhold(self._store, due.id, f"{error}; run `hyoid retry` on this study")
        except HyoidError as error:
            told, cause = str(error), error
            if isinstance(error, RecheckError) and error.archive == self._destination:
                told, cause = error.cause_first, error.cause
            log.warning("study %s waits for %s: %s", due.study_uid, name, told)
            # A timeout may be one study's alone, so it pauses the PACS and leaves the order open.
            is_down = isinstance(cause, UnreachableError) and not isinstance(cause, TimedOutError)
            self._postpone(due, told, with_the_others=is_down)
        except OperationalError:
            raise
        except Exception as error:  # noqa: BLE001 - one set must not stop all the others
            log.error("study %s: %s", due.study_uid, without_message(error))
            self._postpone(due, f"unexpected {type(error).__name__}; see the log")
        return True

    def _deliver(self, due: ResultSet) -> None:
        store, destination = self._store, self._destination
        if cause := self._why_no_longer_allowed(due):
            deliveries.withhold(store, due.id, cause)
            return
        if not deliveries.is_all_stored(store, due.id):
            if not self._is_filed_rightly(due):
                return
            with self._archives.sending_to(destination):
                self._send(due)
            if not deliveries.is_all_stored(store, due.id):
                return
            log.info("study %s: results sent to %s", due.study_uid, destination.name)
        withdraw_overruled(store, due)
        if destination.commitment:
            with self._archives.sending_to(destination):
                self._ask_to_commit(due)
        else:
            deliveries.mark_delivered(store, due.id)

    def _why_no_longer_allowed(self, due: ResultSet) -> str | None:
        """While a set waited, its model may have been retired, or its destination changed."""
        if not self._destination.research:
            models = Registry(self._store).models()
            approved = {each.sha256 for each in models if each.state == ModelState.APPROVED}
            if due.approved_models is None or set(due.approved_models.split()) - approved:
                return "its results are not from a model that is approved now"
        if due.cancer_digest and not self._destination.prognosis:
            return "it no longer takes survival estimates"
        return None

    def _is_filed_rightly(self, due: ResultSet) -> bool:
        """The study may have been moved to another patient since it was sent here.

        Raises RecheckError unless the sender's PACS and the destination each answer, or never do.
        """
        store, archives, destination = self._store, self._archives, self._destination
        with store.database.reading() as session:
            filing = report_of(session, store.key, due)
            senders = senders_of(session, due)
        own, gaps, is_confirmed = archives.of_senders(senders), [], False
        for archive in own if destination in own else [*own, destination]:
            found = archives.recheck(archive, due.study_uid, filing)
            if cause := self._objection(archive, found, archive in own):
                log.warning("study %s: %s", due.study_uid, cause)
                if archive.research and archive not in own:  # it may hold pseudonyms
                    deliveries.withhold(store, due.id, cause)
                else:
                    deliveries.hold_study(store, due.study_uid, f"{cause}; {IF_MOVED}")
                return False
            is_confirmed |= bool(found.listed)
            if found.skipped or (archive in own and not found.listed):
                gaps.append(not_rechecked(archive.name, found.skipped or NOT_LISTED))
        if not is_confirmed:
            strangers = (each for each in senders if not self._config.pacs_of(each))
            gaps += (not_rechecked(f"the sender {each}", NO_PACS) for each in strangers)
        deliveries.note_unchecked(store, due, "; ".join(gaps))
        return True

    def _objection(self, archive: Destination, found: Recheck, is_senders: bool) -> str | None:
        if found.difference:
            return contradiction(archive, found)
        if found.skipped or not is_senders:
            return None
        if any("CT" in queries.modalities(each) for each in found.listed):
            self._archives.note_that_it_keeps_studies(archive)
        if not found.listed and self._archives.keeps_studies(archive):
            return f"{archive.name} does not have this study's images: it may have been moved"
        return None

    def _send(self, due: ResultSet) -> None:
        with peer_for(self._config, self._destination).storing() as send:
            for uid, content, offered_at in deliveries.offered_files(self._store, due.id):
                result = parse(content)
                if result.Modality == "SEG" and not self._destination.segmentation:
                    deliveries.leave_out(self._store, uid)
                    continue
                try:
                    stored = send_in_a_class_it_takes(send, result)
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

    def _postpone(self, due: ResultSet, cause: str, with_the_others: bool = False) -> None:
        with self._store.database.writing() as session:
            deliveries.postpone(session, due.id, cause, with_the_others)


def send_in_a_class_it_takes(send: Send, result: Dataset) -> Dataset:
    """Gives what was stored."""
    is_report = result.SOPClassUID in SR_CLASSES
    for lesser in SR_CLASSES[SR_CLASSES.index(result.SOPClassUID) + 1 :] if is_report else ():
        with suppress(ClassRefusedError):
            send(result)
            return result
        result = as_class(result, lesser)
    send(result)
    return result
