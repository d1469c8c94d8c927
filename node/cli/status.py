"""hyoid status and hyoid health"""

import json
from datetime import date, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import HyoidError
from node.admin.heartbeat import is_beating, is_beating_here
from node.cli.options import (
    DEFAULT_CONFIG,
    ConfigOption,
    JsonOption,
    day_option,
    open_node,
    print_table,
)

if TYPE_CHECKING:
    from node.storage.store import Store


NEWEST = 100
BATCH = 500


def status(
    named: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY]...", help="Only these, by UID or accession number."),
    ] = None,
    state: Annotated[
        list[str] | None, typer.Option(help="Only in this state, such as failed. Can be repeated.")
    ] = None,
    first_day: Annotated[
        date | None, day_option("--from", "Only if received since this day.")
    ] = None,
    last_day: Annotated[date | None, day_option("--to", "Only if received by this day.")] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=10**9,
            metavar="N",
            help=f"Only the newest. Default: {NEWEST}, or all in JSON.",
        ),
    ] = None,
    lists_all: Annotated[bool, typer.Option("--all", help="List every study that fits.")] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """List the studies received, newest first, with each one's state, reason and remedy."""
    from node.admin.cluster_checks import workers_notice
    from node.registry.installed import held_notice
    from node.storage.lifecycle import StudyState
    from node.storage.overview import minute, study_statuses
    from node.storage.study_list import StudyList

    states = [each.strip().lower() for text in state or () for each in text.split(",")]
    if unknown := [each for each in states if each not in list(StudyState)]:
        raise HyoidError(f"--state {unknown[0]} is not one of {', '.join(StudyState)}.")
    if first_day and last_day and first_day > last_day:
        raise HyoidError(f"--from {first_day} is after {last_day}. Give the earlier day first.")
    if limit and lists_all:
        raise HyoidError("Give either --limit or --all.")
    settings, store = open_node(config)
    chosen = StudyList(store, first_day, last_day, _uids(store, named) if named else None)
    counts = {name: n for name, n in chosen.counts().items() if name in states or not states}
    uids = chosen.uids(states, most=limit or (None if lists_all or as_json else NEWEST))
    batches = (uids[first : first + BATCH] for first in range(0, len(uids), BATCH))
    studies = [each for batch in batches for each in study_statuses(store, batch)]
    notice, running = held_notice(settings, store), is_beating(store.folder)
    is_analysing = bool(
        settings.node.broker and StudyList(store).uids([StudyState.ANALYSING], most=1)
    )
    if stalled := workers_notice(settings.node, store, is_analysing):
        notice = " ".join(filter(None, (stalled, notice)))
    if as_json:
        entries = [
            {
                "study_uid": s.study_uid,
                "state": s.state,
                "instances": s.instances,
                "received": datetime.fromtimestamp(s.last_arrival_at)
                .astimezone()
                .isoformat(timespec="seconds"),
                "reason": s.reason,
                "codes": list(dict.fromkeys(each.code.key for each in s.reasons)),
                "reasons": [each.as_json() for each in s.reasons],
                "remedy": s.remedy,
            }
            for s in studies
        ]
        told = {"studies": entries, "counts": counts, "running": running, "notice": notice}
        print(json.dumps(told, indent=2))
        return
    print("The node is running." if running else "The node is not running.")
    if notice:
        print(notice)
    if not studies:
        print(
            "No study fits." if states or first_day or last_day else "No study has been received."
        )
        return
    print()
    rows = []
    for each in studies:
        received = minute(each.last_arrival_at)
        reason = f"{each.reason} What to do: {each.remedy}" if each.remedy else each.reason
        rows.append([received, each.study_uid, each.state, str(each.instances), reason])
    print_table(["received", "study", "state", "instances", "reason"], rows)
    if (total := sum(counts.values())) > len(studies):
        by_state = ", ".join(f"{counts[each]:,} {each}" for each in StudyState if each in counts)
        print(f"\nThese are the newest {len(studies):,} of {total:,}: {by_state}.")
        print("To see others, use --state, --from, --to or --all.")


def _uids(store: "Store", named: list[str]) -> list[str]:
    from node.storage.study_commands import uids_named  # slow to load

    return uids_named(store, named, all_that_fit=True)


def health(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Exit with 0 if the node is running, and with 1 if not."""
    from node.config.settings import load_config

    if not is_beating_here(load_config(config).node):
        raise HyoidError("The node is not running.")
    print("The node is running.")
