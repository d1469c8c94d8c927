"""The `hyoid` command. Commands import what is slow to load only when they run."""

import errno
import logging
import os
import resource
import sys
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli import (
    analyze,
    audit,
    bench,
    cohort,
    data,
    demo,
    evaluate,
    models,
    serve,
    setup,
    status,
    studies,
    train,
    users,
)
from node.cli.guard import GuardedGroup

NEXT_STEPS = {
    errno.ENOSPC: "Make room on that disk, and run this command again.",
    errno.EDQUOT: "Make room on that disk, and run this command again.",
    errno.EROFS: "Choose a disk that can be written to, or mount this one for writing.",
    errno.EIO: "The disk may be failing: see the system's log.",
}

app = typer.Typer(
    cls=GuardedGroup,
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
    data.backup,
    data.restore,
    data.verify,
    data.rotate_key,
    analyze.analyze,
    evaluate.evaluate,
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
