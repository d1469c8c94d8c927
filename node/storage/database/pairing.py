"""Checks that a data folder is used only with its own database.

With an empty database in its place, results would be sent twice. With a folder that is not the
shared one, images would be acknowledged where no other machine can read them.
"""

import uuid
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy.orm import Session

from models.errors import HyoidError
from node.config.servers import needing_the_extra
from node.config.settings import NodeSection
from node.storage.database.schema import Setting
from node.storage.durable import written_whole

if TYPE_CHECKING:
    from node.storage.database.postgresql import PostgresDatabase

DATABASE_FILE = "ledger.sqlite"
MARK_FILE = "ledger.postgresql"
MARK = "data_folder"
"""The setting that holds the same random text as MARK_FILE."""


def shared_database(node: NodeSection, may_begin: bool) -> "PostgresDatabase | None":
    """Opens the node's database in PostgreSQL. None if the node uses SQLite."""
    folder, mark = node.data_dir, _mark_in(node.data_dir)
    if node.database is None:
        if mark is not None:
            raise HyoidError(f"The database of {folder} is in PostgreSQL. Set node.ledger_url.")
        return None
    if (folder / DATABASE_FILE).exists():
        raise HyoidError(
            f"{folder} has its database in SQLite. To move it to PostgreSQL, run `hyoid backup` "
            "without node.ledger_url, move that folder away, and run `hyoid restore` with it. "
            "For a node that has never been used, delete the folder and run `hyoid init` again."
        )
    with needing_the_extra("ledger"):
        from node.storage.database.postgresql import PostgresDatabase, no_database_in

    database = PostgresDatabase(node.database, may_begin)
    with database.reading() as session:
        paired = session.get(Setting, MARK)
    if paired is None and not may_begin:
        raise no_database_in(database.name)
    if paired and paired.value != mark:
        raise HyoidError(
            f"{folder} is not the data folder of the database {database.name}. Mount the shared "
            "folder there, or correct node.data_dir. `hyoid restore` needs a new, empty database."
        )
    return database


def pair(session: Session, folder: Path) -> None:
    """Writes the same random mark to the data folder and the database."""
    if (mark := _mark_in(folder)) is None:
        with written_whole(folder / MARK_FILE) as file:
            file.write((mark := uuid.uuid4().hex).encode())
    session.merge(Setting(name=MARK, value=mark))


def _mark_in(folder: Path) -> str | None:
    try:
        return (folder / MARK_FILE).read_text("ascii", "replace").strip()
    except (FileNotFoundError, NotADirectoryError):
        return None
