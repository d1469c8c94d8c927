"""Wraps every command, so that its files are private and a database error is explained."""

import os
from typing import Any

from typer.core import TyperGroup

from models.errors import HyoidError
from node.base.private_files import UMASK
from node.cli.options import OPENED


class GuardedGroup(TyperGroup):
    """The top-level command group."""

    def invoke(self, ctx: Any) -> Any:
        before, token = os.umask(UMASK), OPENED.set(None)
        try:
            return super().invoke(ctx)
        except Exception as error:
            if explanation := _explanation_of(error):
                raise explanation from error
            raise
        finally:
            os.umask(before)
            OPENED.reset(token)


def _explanation_of(error: Exception) -> HyoidError | None:
    """Recognises an error by its package's name, so that no unused package is imported."""
    match type(error).__module__.partition(".")[0]:
        case "sqlalchemy" | "sqlite3" | "psycopg":
            from node.storage.database.failures import explained

            return explained(error)
        case "safetensors":  # it wraps the errors of a disk in its own
            return HyoidError(f"A model's file cannot be read or written: {error}")
    if isinstance(error, TypeError | ValueError | ArithmeticError | LookupError | AttributeError):
        return _damage()  # a damaged value is read without complaint, and fails where it is used
    return None


def _damage() -> HyoidError | None:
    from node.storage.database.failures import DamagedDatabaseError, damaged

    if (store := OPENED.get()) is None:
        return None
    try:
        with store.database.explaining():
            found = store.database.damage()
    except DamagedDatabaseError as error:
        return error
    return damaged(store.database.name, found) if found else None
