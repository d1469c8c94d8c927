"""`hyoid audit`: exports and verifies the audit log."""

import json
import sys
from datetime import datetime
from typing import Annotated

import typer

from models.errors import HyoidError
from node.base.private_files import protect_standard_output
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node

app = typer.Typer(help="Export and verify the audit log.", no_args_is_help=True)


def _moment(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise typer.BadParameter("write it as 2026-03-01, or 2026-03-01T14:30") from None


@app.command()
def export(
    study: Annotated[
        str | None, typer.Option(metavar="UID", help="Only this study, by UID or accession number.")
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(parser=_moment, metavar="YYYY-MM-DD", help="Only from this date on."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Print the entries, one JSON object a line. Exits with 1 if the log was tampered with."""
    from node.storage import audit, study_commands
    from node.storage.database.failures import CannotWriteError

    store = open_node(config, must_exist=True)[1]
    if study:
        (study,) = study_commands.uids_named(store, [study])
    try:
        with store.database.explaining():
            audit.record_alone(store, "audit log exported", by=audit.account(), of=study or "all")
    except CannotWriteError:
        print("The database cannot be written to, so this export is not logged.", file=sys.stderr)
    protect_standard_output()
    for entry in audit.entries(store):
        is_recent = since is None or datetime.fromisoformat(entry["time"]) >= since.astimezone()
        if is_recent and study in (None, entry.get("study")):
            print(json.dumps(entry))


@app.command()
def verify(
    includes: Annotated[
        str | None,
        typer.Option(metavar="SIGNATURE", help="Require this signature from an earlier run."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Check that no entry was changed, added or removed."""
    from node.storage import audit

    last, has_it = None, includes is None
    for last in audit.entries(open_node(config, only_to_read=True)[1]):
        has_it |= last["signature"] == str(includes).strip().lower()
    if not has_it:
        raise HyoidError("No entry has that signature: the log was replaced or rolled back.")
    if last is None:
        print("The audit log is empty.")
    else:
        print(f"All {last['number']} entries are intact. The last signature: {last['signature']}")
