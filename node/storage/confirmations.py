"""Values that a person confirmed in the console. They are the patient's, and outlive the study."""

from collections.abc import Mapping

from pydantic import TypeAdapter
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from handlers.clinical.chart import Chart
from handlers.clinical.confirmed import Confirmation, with_confirmed
from handlers.clinical.known_facts import Slot
from node.storage.database.schema import StoredConfirmation
from node.storage.keys import SiteKey
from node.storage.store import Store

_AS_JSON = TypeAdapter(Confirmation)


def applied_to(chart: Chart, store: Store) -> Chart:
    """The chart with what has been confirmed for its patient."""
    if not chart.patient_key:
        return chart
    with store.database.reading() as session:
        return with_confirmed(chart, [each for each, _ in of_patient(session, store.key, chart)])


def of_patient(session: Session, key: SiteKey, chart: Chart) -> list[tuple[Confirmation, str]]:
    """Each confirmation, and the user who made it."""
    return [(_decrypted(key, row), row.user) for row in _rows(session, key, chart)]


def replace(
    session: Session,
    key: SiteKey,
    chart: Chart,
    study_uid: str,
    user: str,
    decided: Mapping[Slot, Confirmation | None],
) -> None:
    """Replaces the patient's confirmation in each of these slots. None only deletes it."""
    for row in _rows(session, key, chart):
        if _decrypted(key, row).slot in decided:
            session.delete(row)
    digest = _digest(key, chart)
    for each in filter(None, decided.values()):
        encrypted = key.encrypt(_AS_JSON.dump_json(each), context_of(digest))
        session.add(
            StoredConfirmation(
                patient_digest=digest, study_uid=study_uid, user=user, sealed_value=encrypted
            )
        )


def drop(session: Session, study_uid: str) -> None:
    """Deletes the confirmations that were made on this study's page."""
    session.execute(delete(StoredConfirmation).filter_by(study_uid=study_uid))


def context_of(patient_digest: str) -> str:
    return f"a confirmed value of {patient_digest}"


def _rows(session: Session, key: SiteKey, chart: Chart) -> list[StoredConfirmation]:
    own = select(StoredConfirmation).filter_by(patient_digest=_digest(key, chart))
    return list(session.scalars(own.order_by(StoredConfirmation.id)))


def _digest(key: SiteKey, chart: Chart) -> str:
    return key.digest(chart.patient_key.encode(), "confirmed")


def _decrypted(key: SiteKey, row: StoredConfirmation) -> Confirmation:
    return _AS_JSON.validate_json(key.decrypt(row.sealed_value, context_of(row.patient_digest)))
