"""hyoid forget, reassess, retry and withdraw"""

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_node, when_it_is_done

if TYPE_CHECKING:
    from node.delivery.withdrawal import Withdrawn


def forget(
    study_uid: Annotated[str, typer.Argument(help="As `hyoid status` shows it.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Delete the node's copy of a study, so that it can be sent afresh."""
    from node.storage import study_commands
    from node.storage.database.failures import NoRoomError, explaining

    store = open_node(config)[1]
    try:
        with explaining():
            study_commands.forget(store, study_uid)
    except NoRoomError:
        study_commands.make_room_to_forget(store, study_uid)
        store.database.close()
        try:
            with explaining():
                study_commands.forget(open_node(config)[1], study_uid)
        except NoRoomError as error:
            raise NoRoomError(
                "The study's images are deleted, but the disk is still too full to record that. "
                "Make more room, and run this command again."
            ) from error
    print("Forgotten. Send the study again; its results will replace any that were delivered.")


def reassess(
    study_uids: Annotated[
        list[str], typer.Argument(metavar="STUDY_UID...", help="As `hyoid status` shows them.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Assess studies again with today's chart, however old they are. Only a change is sent."""
    from node.storage import study_commands

    store = open_node(config)[1]
    study_commands.reassess(store, study_uids)
    print(f"Queued. {when_it_is_done(store)}")


def retry(
    study_uids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY_UID]...", help="Default: failed studies and waiting deliveries."
        ),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Analyse studies again, and try waiting deliveries now. A held study needs its UID."""
    from handlers.contract.finding import counted
    from node.storage import study_commands

    store = open_node(config, must_exist=True)[1]
    retried = study_commands.retry(store, study_uids or ())
    if not retried.studies and not retried.result_sets:
        print("Nothing has failed, and nothing waits to be sent. For a held study, give its UID.")
        return
    studies = f"{retried.studies} {'study' if retried.studies == 1 else 'studies'}"
    sets = counted(retried.result_sets, "result set")
    print(f"Queued {studies} for analysis and {sets} for sending. {when_it_is_done(store)}")


def withdraw(
    study_uids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY_UID]...", help="As `hyoid status` shows them."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Retire this model, and withdraw all that used it."),
    ] = None,
    survival: Annotated[
        bool, typer.Option("--survival", help="Only the studies' survival reports.")
    ] = False,
    reason: Annotated[str, typer.Option(help="For the audit log.")] = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and change nothing.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Withdraw results from every destination, and list the UIDs to delete there."""
    if bool(study_uids) == bool(model) or (model and survival):
        raise HyoidError("Give either study UIDs, with --survival if you wish, or --model VERSION.")
    from node.delivery import withdrawal

    settings, store = open_node(config, must_exist=True)
    lapsed = withdrawal.approvals_resting_on(store, model) if model else []
    if model:
        listed = withdrawal.of_model(store, model, reason, dry_run)
    else:
        listed = withdrawal.of_studies(store, study_uids or (), survival, reason, dry_run)
    if as_json:
        answer = {"withdrawn": list(map(asdict, listed)), "dry_run": dry_run}
        print(
            json.dumps(answer | {"approvals_lapsed": [each.version for each in lapsed]}, indent=2)
        )
        return
    _print_uids(listed, dry_run)
    for each in lapsed:
        print(
            f"{each.name} {each.version} was approved with that locator. It "
            f"{'would be' if dry_run else 'is now'} a shadow model, until you approve it again."
        )
    if dry_run:
        if not listed:
            print("No PACS has such results.")
        print("This was a dry run: nothing was changed.")
        return
    if not listed:
        print("No such results had been sent to a PACS. Any that were waiting are cancelled.")
        return
    print(f"Delete these in each PACS. The notices are queued. {when_it_is_done(store)}")
    for name in {each.destination for each in listed} - {d.name for d in settings.destinations}:
        print(f"{name} is no longer in the settings, so its notices wait until it is back.")


def _print_uids(listed: "list[Withdrawn]", is_dry: bool) -> None:
    for each in listed:
        state = "still in force" if is_dry else "withdrawn now"
        if each.was_withdrawn:
            state = "withdrawn earlier"
        if each.is_misfiled:
            state = f"MISFILED, {state}"
        print(
            f"At {each.destination}, study {each.study_uid}, results of {each.made_at} ({state}):"
        )
        for series_uid, instance_uids in each.series.items():
            print(f"  series {series_uid}", *instance_uids, sep="\n    instance ")
