"""Delivers the sets of HL7 and FHIR destinations, and their withdrawals.

A PACS keeps every set that it is sent. These systems keep one result for an order, which the next
message replaces. So a message says what it corrects, and a withdrawal is not sent if it would wipe
out a later result.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Protocol

from pydicom import Dataset
from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from handlers.clinical.chart import ChartStatus
from node.config.destinations import Destination, DestinationProtocol
from node.config.settings import Config
from node.delivery.fhir import FhirPeer
from node.delivery.hl7 import DuplicateError, Hl7Peer
from node.delivery.pacs_queries import PacsQueries
from node.delivery.withdrawal import withdraw_unasked
from node.dicom.peer import RefusedError
from node.fhir.matching import NoMatchError
from node.imaging.reading import text
from node.storage.database.schema import ResultSet, SetState, Study
from node.storage.keys import DecryptionError
from node.storage.queues import deliveries, outbox
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)


class MessagePeer(Protocol):
    """A destination that gets results as text. It raises the errors of a DICOM `Peer`."""

    def check(self) -> str:
        """Tests the connection without storing anything."""

    def send_test(self) -> str:
        """Stores something that is not a result."""

    def sending(
        self, file: Dataset, earlier: Sequence[Dataset]
    ) -> AbstractContextManager[Callable[[], None]]:
        """Gets ready to send a message that replaces `earlier`. Only the function stores it."""


def peer_for(config: Config, destination: Destination) -> MessagePeer:
    is_hl7 = destination.protocol == DestinationProtocol.HL7
    return (Hl7Peer if is_hl7 else FhirPeer)(config, destination)


def send(config: Config, store: Store, destination: Destination, due: ResultSet) -> None:
    with store.database.reading() as session:
        file = outbox.report_of(session, store.key, due)
        was_offered = bool(outbox.headers_of(session, store.key, due))
        about = session.get_one(ResultSet, due.withdraws or due.id)
        others = _offered_for_the_order(session, store, about)
    earlier = [their_file for each, their_file in others if each.id < about.id]
    offer = None
    try:
        with peer_for(config, destination).sending(file, earlier) as transmit:
            for uid, _, offered_at in deliveries.offered_files(store, due.id):
                offer = uid, offered_at
                with suppress(*([DuplicateError] if was_offered else [])):
                    transmit()
                deliveries.mark_stored(store, uid)
    except RefusedError:
        if offer:
            deliveries.mark_refused(store, *offer)
        raise
    except NoMatchError as error:
        _stop_for_the_patient(store, destination, due, error)


def deliver_withdrawal(
    config: Config, store: Store, destination: Destination, due: ResultSet
) -> None:
    with store.database.reading() as session:
        withdrawn = session.get_one(ResultSet, due.withdraws)
        was_sent = bool(outbox.headers_of(session, store.key, withdrawn))
        others = (each for each, _ in _offered_for_the_order(session, store, withdrawn))
        later = [each for each in others if each.id > withdrawn.id]
    if not was_sent:
        deliveries.withhold(store, due, Code.NOTHING_TO_WITHDRAW)
    elif any(_has_the_last_word(store, each) for each in later):
        deliveries.withhold(store, due, Code.ALREADY_REPLACED)
    elif any(each.state == SetState.PENDING for each in later):
        # It may have arrived. Its repeat would then be ignored, and this would have the last word.
        with store.database.writing() as session:
            deliveries.postpone(session, due.id, Reason(Code.SENDING, destination=destination.name))
    else:
        with PacsQueries(config, store).sending_to(destination):
            send(config, store, destination, due)
        if deliveries.is_all_stored(store, due.id):
            log.info("study %s: withdrawal sent to %s", due.study_uid, destination.name)
            deliveries.mark_delivered(store, due.id)


def settle_earlier_ones(store: Store, stored: ResultSet) -> None:
    """Deals with the results that were sent before this one, which has now been stored."""
    with store.database.writing() as session:
        replaced = [each for each, _ in _offered_for_the_order(session, store, stored)]
        for each in (each for each in replaced if each.id < stored.id):
            each.left_out = ()
            if each.study_uid != stored.study_uid and each.state == SetState.DELIVERED:
                each.left_out = (
                    Reason(Code.REPLACED_BY_ANOTHER_STUDY, destination=each.destination),
                )
                each.is_outdated = True
                each.content_digest = ""  # so that a reassessment sends it again
        # After the accession number was corrected, the earlier order still has the earlier result.
        own = _offered_alike(session, stored, ResultSet.study_uid == stored.study_uid)
        left = {each.id for each in own if each.id < stored.id} - {each.id for each in replaced}
        withdraw_unasked(session, store, left, Code.WITHDRAWN_REFILED)


def _has_the_last_word(store: Store, later: ResultSet) -> bool:
    """The withdrawal of a later result also withdraws all that it replaced."""
    return later.state == SetState.WITHDRAWN or deliveries.is_all_stored(store, later.id)


def _offered_alike(
    session: Session, one: ResultSet, which: ColumnElement[bool]
) -> Sequence[ResultSet]:
    """The other sets of the same kind that the destination has, or may have, oldest first."""
    sets = select(ResultSet).where(which, outbox.IS_RESULT, outbox.IN_PACS, ResultSet.id != one.id)
    sets = sets.where(outbox.IS_ESTIMATE if one.cancer_digest else ~outbox.IS_ESTIMATE)
    sets = sets.filter_by(destination=one.destination, protocol=one.protocol)
    return session.scalars(sets.order_by(ResultSet.id)).all()


def _offered_for_the_order(
    session: Session, store: Store, one: ResultSet
) -> list[tuple[ResultSet, Dataset]]:
    """Two studies may share an order. In HL7 they share its result too, and in FHIR they do not."""
    which = ResultSet.study_uid == one.study_uid
    if one.protocol == DestinationProtocol.HL7:
        which |= ResultSet.patient_digest == one.patient_digest
    order, found = _order_of(outbox.report_of(session, store.key, one)), []
    for each in _offered_alike(session, one, which):
        with suppress(DecryptionError):  # a damaged copy must not stop its successor
            if _order_of(file := outbox.report_of(session, store.key, each)) == order:
                found.append((each, file))
    return found


def _order_of(file: Dataset) -> list[str]:
    return [text(file, each) for each in ("PatientID", "IssuerOfPatientID", "AccessionNumber")]


def _stop_for_the_patient(
    store: Store, destination: Destination, due: ResultSet, error: NoMatchError
) -> None:
    """A contradiction holds the study, unless the server is for research and may use pseudonyms."""
    if error.status != ChartStatus.MISMATCH or destination.research:
        deliveries.withhold(store, due, Code.NOT_IN_THE_EHR, detail=error.detail)
        return
    with store.database.writing() as session:
        if deliveries.is_being_reported(study := session.get_one(Study, due.study_uid)):
            reason = Reason(Code.CHART_CONTRADICTS, detail=error.detail)
            deliveries.hold(session, store, study, reason)
