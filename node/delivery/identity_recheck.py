"""Rechecks whose a delivered study is, because a PACS may move it and not send it again."""

import logging
from collections.abc import Sequence

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.base.logs import without_message
from node.config.destinations import Destination
from node.config.settings import Config
from node.delivery.pacs_queries import PacsQueries, RecheckError, senders_of
from node.delivery.withdrawal import withdraw_unasked
from node.dicom import queries
from node.imaging.reading import text
from node.storage import clock, lifecycle
from node.storage.database.schema import ResultSet, Study
from node.storage.queues import deliveries, outbox
from node.storage.queues.deliveries import FIRST_RECHECK_SECONDS
from node.storage.queues.waiting import DAY_SECONDS
from node.storage.reasons import Code, Reason
from node.storage.store import Store

log = logging.getLogger(__name__)

PAUSE_SECONDS = 1
"""The pause between two studies, to spare the PACS."""


class Rechecker:
    """Asks the PACS about delivered studies, and withdraws results that are now misfiled."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store, self._queries = config, store, PacsQueries(config, store)

    def take_step(self) -> bool:
        """Rechecks one study. Always returns False, so that a pause follows."""
        self.recheck_once()
        return False

    def recheck_once(self) -> bool:
        """Rechecks the next study. Returns False if none is due."""
        with self._store.database.reading() as session:
            due = select(Study).where(Study.recheck_at <= clock.now(session))
            if (study := session.scalar(due.order_by(Study.recheck_at).limit(1))) is None:
                return False
        is_answered = False
        try:
            is_answered = not study.needs_work and self._recheck(study)
        except SQLAlchemyError:
            raise
        except Exception as error:  # noqa: BLE001 - one study must not stop the checks of the others
            cause = error if isinstance(error, HyoidError) else without_message(error)
            log.error("study %s could not be rechecked: %s", study.uid, cause)
        self._plan_the_next(study.uid, is_answered)
        return True

    def _recheck(self, study: Study) -> bool:
        """Returns False if a PACS could not answer. A study that is not listed proves nothing."""
        with self._store.database.reading() as session:
            if not (sets := _watched_sets(session, study)):
                return True
            filing = outbox.report_of(session, self._store.key, sets[-1])
            senders = senders_of(session, sets[-1])
        is_answered = True
        for pacs in self._queries.of_senders(senders) or self._clinical_holders(sets):
            try:
                found = self._queries.recheck(pacs, study.uid, filing)
            except RecheckError as error:
                log.warning("study %s: %s", study.uid, error)
                is_answered = False
                continue
            if found.difference:
                owner = found.listed[0] if _is_another_patient(filing, found.listed) else None
                reason = Reason(Code.PATIENT_DIFFERS, pacs=pacs.name, field=found.difference)
                self._hold(study, reason, owner)
                if owner is not None:
                    break
        return is_answered

    def _clinical_holders(self, sets: Sequence[ResultSet]) -> list[Destination]:
        """For a study that came straight from a scanner. A research PACS may hold pseudonyms."""
        names = {each.destination for each in sets}
        return [d for d in self._config.pacs_destinations if d.name in names and not d.research]

    def _hold(self, as_asked: Study, reason: Reason, new_owner: Dataset | None) -> None:
        store = self._store
        with store.database.writing() as session:
            study = session.get_one(Study, as_asked.uid)
            if study.arrivals != as_asked.arrivals:  # the new images may be the correction
                return
            if new_owner is not None:
                ids = [each.id for each in outbox.standing_sets(session, study.uid)]
                lifecycle.assign_patient(study, store.patient_digest(text(new_owner, "PatientID")))
                withdraw_unasked(session, store, ids, Code.WITHDRAWN_MISFILED)
            if new_owner is not None or deliveries.is_being_reported(study):
                deliveries.hold(session, store, study, reason)

    def _plan_the_next(self, study_uid: str, is_answered: bool) -> None:
        """The pause grows with the time since the study was settled, up to a day."""
        with self._store.database.writing() as session:
            study, now = session.get_one(Study, study_uid), clock.now(session)
            pause = min(now - study.settled_at, DAY_SECONDS) if is_answered else 0
            next_at = now + max(pause, FIRST_RECHECK_SECONDS)
            lifecycle.plan_recheck(study, next_at if _watched_sets(session, study) else None)


def _watched_sets(session: Session, study: Study) -> list[ResultSet]:
    standing = () if study.expired_at else outbox.standing_sets(session, study.uid)
    return [each for each in standing if each.patient_digest == study.patient_digest]


def _is_another_patient(filing: Dataset, listed: Sequence[Dataset]) -> bool:
    """Only another ID counts. A new birth date or sex may be just a corrected typing error."""
    by_id = Dataset()
    for keyword in ("PatientID", "IssuerOfPatientID"):
        if keyword in filing:
            by_id.add(filing[keyword])
    return queries.difference(by_id, listed) is not None
