"""The `hyoid` command. Commands import what is slow to load only when they run."""

import errno
import gc
import logging
import os
import resource
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from models.errors import HyoidError
from node.base.private_files import UMASK
from node.cli import (
    analyze,
    audit,
    bench,
    cohort,
    data,
    demo,
    fetch,
    models,
    serve,
    setup,
    status,
    studies,
    train,
    users,
)
from node.cli.options import OPENED

NEXT_STEPS = {
    errno.ENOSPC: "Make room on that disk, and run this command again.",
    errno.EDQUOT: "Make room on that disk, and run this command again.",
    errno.EROFS: "Choose a disk that can be written to, or mount this one for writing.",
    errno.EIO: "The disk may be failing: see the system's log.",
}


class _GuardedGroup(TyperGroup):
    """Wraps every command, so that its files are private and a database error is explained."""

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


app = typer.Typer(
    cls=_GuardedGroup,
    help="A DICOM node for head-and-neck cancer. Not a cleared medical device.",
    no_args_is_help=True,
    context_settings={"max_content_width": 120, "terminal_width": 100},
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    setup.init,
    setup.check,
    serve.serve,
    serve.worker,
    status.status,
    status.health,
    studies.retry,
    studies.reassess,
    studies.withdraw,
    studies.forget,
    fetch.fetch,
    data.backup,
    data.restore,
    data.verify,
    data.rotate_key,
    analyze.analyze,
    train.evaluate,
    bench.bench,
):
    app.command()(command)
app.add_typer(cohort.app, name="cohort")
app.add_typer(train.app, name="train")
app.add_typer(models.app, name="models")
app.add_typer(users.app, name="users")
app.add_typer(audit.app, name="audit")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("hyoid"))
        raise typer.Exit


@app.callback()
def _start(
    _: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    from node.base.logs import configure_logging

    configure_logging(logging.WARNING)


def run() -> None:
    """The entry point. It prints an expected error as one message, with no traceback."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold unencrypted images
    try:
        try:
            app()
        finally:
            gc.freeze()  # or Python would search all that was loaded for garbage as it exits
            _flush_output()
    except HyoidError as error:
        sys.exit(f"hyoid: {error}")
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        advice = f". {NEXT_STEPS[error.errno]}" if error.errno in NEXT_STEPS else ""
        sys.exit(f"hyoid: {where}{error.strerror or error}{advice}")


def _flush_output() -> None:
    """Output may go to a full disk, which Python would notice only while it exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise
