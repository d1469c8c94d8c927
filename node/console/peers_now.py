"""How each connection stands now, judged by the node's real work and not by a test."""

from collections.abc import Iterator
from dataclasses import dataclass

from sqlalchemy import func, select

from handlers.contract.finding import counted
from node.config.settings import Config
from node.console.health import free_bytes, reserve_bytes
from node.console.templating import moment, sentence
from node.storage import contacts
from node.storage.contacts import Peering
from node.storage.database.schema import Contact, ResultSet, SetState
from node.storage.reasons import sentences
from node.storage.store import Store

DISK_FULL = "The disk is full, so every image is refused. Make room, and send the images again."


@dataclass(frozen=True)
class PeerLine:
    """One kind of work with one peer."""

    subject: str
    badge: str
    kind: str
    """The badge's CSS class."""
    detail: str


def is_disk_full(config: Config, store: Store) -> bool:
    return free_bytes(store) <= reserve_bytes(config)


def peer_lines(config: Config, store: Store) -> Iterator[PeerLine]:
    known = contacts.latest(store)
    if is_disk_full(config, store):
        yield PeerLine("Disk", "Full", "bad", DISK_FULL)
    for sender in dict.fromkeys(each.ae_title for each in config.sources):
        yield _line(f"Images from {sender}", known.get((Peering.RECEIVING, sender)))
    for name in (each.name for each in config.destinations):
        yield _sending(store, name, known.get((Peering.SENDING, name)))
        if asked := known.get((Peering.QUERYING, name)):
            yield _line(f"Queries to {name}", asked)
    if config.fhir is None:
        yield PeerLine("Charts from the EHR", "Not set up", "", "No chart or pathology is read.")
        return
    yield _line("Charts from the EHR", known.get((Peering.READING_CHARTS, "")))
    if looked := known.get((Peering.READING_PATHOLOGY, "")):
        yield _line("Pathology from the EHR", looked)


def _sending(store: Store, name: str, contact: Contact | None) -> PeerLine:
    """One study's results may be refused for days while all the others are stored."""
    pending = select(ResultSet).filter_by(destination=name, state=SetState.PENDING)
    with store.database.reading() as session:
        waiting = session.scalar(pending.with_only_columns(func.count(ResultSet.id))) or 0
        stuck = session.scalar(
            pending.where(ResultSet.attempts > 0).order_by(ResultSet.id).limit(1)
        )
    line = _line(f"Results to {name}", contact)
    queue = f" Waiting: {counted(waiting, 'result set')}." if waiting else ""
    if stuck and line.kind != "bad":
        why = f"One has waited since {moment(stuck.created_at)}. {sentences(stuck.last_error)}"
        return PeerLine(line.subject, "Failing", "bad", f"{why}{queue}")
    return PeerLine(line.subject, line.badge, line.kind, line.detail + queue)


def _line(subject: str, contact: Contact | None) -> PeerLine:
    if contact is None:
        return PeerLine(subject, "Not used yet", "", "")
    worked = f"It last worked at {moment(contact.worked_at)}." if contact.worked_at else ""
    if not contact.cause:
        return PeerLine(subject, "Worked", "good", worked)
    failed = f"At {moment(contact.failed_at or 0)}: {sentence(contact.cause).rstrip('.')}."
    return PeerLine(subject, "Failing", "bad", f"{failed} {worked}".strip())
