"""The `hyoid` command. Commands import what is slow to load only when they run."""

import logging
import sys
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli import (
    analyze,
    audit,
    bench,
    check,
    cohort,
    data,
    demo,
    evaluate,
    forget,
    init,
    models,
    reassess,
    retry,
    serve,
    status,
    train,
    users,
    withdraw,
    worker,
)

app = typer.Typer(
    help="A DICOM node for head-and-neck cancer. Not a cleared medical device.",
    no_args_is_help=True,
    context_settings={"max_content_width": 120, "terminal_width": 100},
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    init.init,
    check.check,
    serve.serve,
    worker.worker,
    status.status,
    status.health,
    retry.retry,
    reassess.reassess,
    withdraw.withdraw,
    forget.forget,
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
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print it.")
    ] = False,
) -> None:
    from node.logs import configure_logging

    configure_logging(logging.WARNING)


def run() -> None:
    try:
        app()
    except HyoidError as error:
        sys.exit(f"hyoid: {error}")
    except OSError as error:
        if error.strerror is None:
            raise
        sys.exit(": ".join(map(str, filter(None, ("hyoid", error.filename, error.strerror)))))
