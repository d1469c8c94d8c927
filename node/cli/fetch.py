"""hyoid fetch"""

import json
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.base.printable import printable
from node.base.private_files import protect_standard_output, write_file
from node.cli.cohort import (
    MOVE_AE_TITLE,
    MOVE_PORT,
    REQUESTS_A_SECOND,
    STUDIES_A_MINUTE,
    ArchiveName,
    MoveAeTitle,
    MovePort,
    RetrieveBy,
    StudyRate,
)
from node.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    day_option,
    open_node,
    print_table,
)


def fetch(
    first_day: Annotated[date | None, day_option("--from", "The first day of the studies.")] = None,
    last_day: Annotated[date | None, day_option("--to", "The last day. Default: today.")] = None,
    accession: Annotated[
        list[str] | None, typer.Option(metavar="NUMBER", help="Only this study. Can be repeated.")
    ] = None,
    description: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT", help="Only if the description has this. Can be repeated."),
    ] = None,
    site: Annotated[
        str | None, typer.Option(help="State that every patient has a known cancer of this site.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and fetch nothing.")] = False,
    rate: StudyRate = STUDIES_A_MINUTE,
    archive: ArchiveName = None,
    retrieve: RetrieveBy = None,
    move_ae_title: MoveAeTitle = MOVE_AE_TITLE,
    move_port: MovePort = MOVE_PORT,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the table as CSV.")
    ] = None,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Assess past CT studies from the PACS. No result goes to a clinical destination."""
    from handlers.clinical.sites import Site
    from node.base.progress import say
    from node.base.rate_limit import RateLimit
    from node.cohort.pacs import chosen_pacs, paced_pacs, retrieving
    from node.dicom.peer import SendError
    from node.fetching import table
    from node.fetching.lookback import Lookback
    from node.fetching.selection import StudySelection
    from node.storage import audit

    accessions = [each.strip() for each in accession or ()]
    selection = StudySelection(first_day, last_day, accessions, description or ())
    stated = Site.parse(site) if site else None
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise HyoidError(f"--out {out} cannot be written. Give a file in a folder that exists.")
    settings, store = open_node(config, must_exist=True)
    source = chosen_pacs(settings, archive, retrieve, prefers_clinical=True)
    pacs = paced_pacs(settings, source, REQUESTS_A_SECOND)
    lookback = Lookback(settings, store, source, pacs, RateLimit(rate, 60), stated)
    try:
        studies = selection.studies_in(pacs)
        asked = {"archive": source.name, "studies": len(studies), "dry_run": dry_run}
        audit.record_alone(store, "fetch asked", **asked, by=audit.account())
        missing = selection.not_found_among(studies)
        for each in missing:
            say(f"{source.name} has no CT study with the accession number {each} that fits.")
        if studies and not dry_run:
            move_to = (move_ae_title, move_port) if retrieve == "move" else None
            with retrieving(settings, source, move_to) as way:
                lookback.run(studies, way)
    except SendError as error:
        raise HyoidError(
            f"{source.name} failed: {error}. Run this command again to go on from there."
        ) from error
    if dry_run:
        rows = table.planned_rows(store, studies)
    else:
        rows = table.result_rows(store, studies, lookback.left_out | lookback.failed)
    _show(rows, out, as_json, dry_run)
    if lookback.failed:
        say(f"{len(lookback.failed)} could not be fetched. Run this again to try only those.")
    raise typer.Exit(1 if lookback.failed or missing else 0)


def _show(rows: list[dict[str, str]], out: Path | None, as_json: bool, is_dry: bool) -> None:
    from collections import Counter

    from node.base.spreadsheets import as_csv

    protect_standard_output()
    if out:
        header = list(rows[0]) if rows else ["study_uid"]
        write_file(out, as_csv(header, (list(each.values()) for each in rows)))
    if as_json:
        print(json.dumps({"studies": rows, "dry_run": is_dry}, indent=2))
        return
    if not rows:
        print("No CT study fits. Check the days, the description and the accession numbers.")
        return
    shown = [name for name in rows[0] if name != "study_uid" and any(e[name] for e in rows)]
    shown += [] if all(each["accession"] for each in rows) else ["study_uid"]
    cells = [[printable(row[name]) for name in shown] for row in rows]
    print_table([name.replace("_", " ") for name in shown], cells)
    counts = Counter(each["plan" if is_dry else "state"] for each in rows)
    print(f"\n{', '.join(f'{count} {name}' for name, count in counts.items())}.", end=" ")
    print("This was a dry run." if is_dry else "The console has each study's pictures.")
