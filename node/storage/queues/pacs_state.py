"""What each PACS has been seen to do, and which PACS is paused because it has just timed out."""

from sqlalchemy import update
from sqlalchemy.orm import Session

from node.storage import clock
from node.storage.database.schema import PacsState
from node.storage.store import Store


def known(store: Store, address: str) -> PacsState:
    """What is known about the PACS. A new one has answered nothing and is not paused."""
    with store.database.reading() as session:
        return session.get(PacsState, address) or _new(address)


def note_answer(store: Store, address: str, keeps_what_it_sends: bool = False) -> None:
    """Records that the PACS answers queries and, if so, that it lists the studies it sent."""
    so_far = known(store, address)
    if so_far.answers and so_far.keeps_what_it_sends >= keeps_what_it_sends:
        return
    with store.database.writing() as session:
        row = _row(session, address)
        row.answers, row.keeps_what_it_sends = True, row.keeps_what_it_sends or keeps_what_it_sends


def pause(store: Store, address: str, seconds: float) -> None:
    with store.database.writing() as session:
        _row(session, address).ask_again_at = clock.now(session) + seconds


def take_turn(store: Store, address: str, seconds: float) -> bool:
    """True for the first caller after a pause, who may then try the PACS alone for `seconds`."""
    with store.database.writing() as session:
        row, now = _row(session, address), clock.now(session)
        if row.ask_again_at > now:
            return False
        row.ask_again_at = now + seconds
        return True


def resume(store: Store, address: str) -> None:
    if known(store, address).ask_again_at:
        with store.database.writing() as session:
            _row(session, address).ask_again_at = 0


def resume_all(session: Session) -> None:
    session.execute(update(PacsState).values(ask_again_at=0))


def _row(session: Session, address: str) -> PacsState:
    return session.get(PacsState, address) or session.merge(_new(address))


def _new(address: str) -> PacsState:
    return PacsState(address=address, answers=False, ask_again_at=0, keeps_what_it_sends=False)
