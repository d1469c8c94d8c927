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
    study_uid: Annotated[str, typer.Argument(metavar="STUDY", help="Its UID or accession number.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Delete the node's copy of a study, so that it can be sent afresh."""
    from node.storage import study_commands
    from node.storage.database.failures import NoRoomError, explaining

    store = open_node(config)[1]
    (study_uid,) = study_commands.uids_named(store, [study_uid])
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
        list[str], typer.Argument(metavar="STUDY...", help="UIDs or accession numbers.")
    ],
    site: Annotated[
        str | None, typer.Option(help="State that the patient has a known cancer of this site.")
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Assess studies again with today's chart, however old they are. Only a change is sent."""
    from handlers.clinical.sites import Site
    from node.storage import study_commands

    store = open_node(config)[1]
    study_uids = study_commands.uids_named(store, study_uids)
    if site:
        study_commands.state_indication(store, study_uids, Site.parse(site))
    else:
        study_commands.reassess(store, study_uids)
    print(f"Queued. {when_it_is_done(store)}")


def retry(
    study_uids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[STUDY]...", help="Default: failed studies and waiting deliveries."
        ),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Analyse studies again, and try waiting deliveries now. A held study must be named."""
    from handlers.contract.finding import counted
    from node.storage import study_commands

    store = open_node(config, must_exist=True)[1]
    retried = study_commands.retry(store, study_commands.uids_named(store, study_uids or ()))
    if not retried.studies and not retried.result_sets:
        print("Nothing has failed, and nothing waits to be sent. Name a held study to retry it.")
        return
    studies = f"{retried.studies} {'study' if retried.studies == 1 else 'studies'}"
    sets = counted(retried.result_sets, "result set")
    print(f"Queued {studies} for analysis and {sets} for sending. {when_it_is_done(store)}")


def withdraw(
    study_uids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY]...", help="UIDs or accession numbers."),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="VERSION", help="Retire this model, and withdraw all that used it."),
    ] = None,
    survival: Annotated[
        bool, typer.Option("--survival", help="Only the studies' survival reports.")
    ] = False,
    reason: Annotated[str, typer.Option(help="For the audit log.")] = "",
    deleted: Annotated[
        bool, typer.Option("--deleted", help="Record that the withdrawn series have been deleted.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List, and change nothing.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Withdraw results from every destination, and list the UIDs to delete there."""
    if bool(study_uids) == bool(model) or (model and (survival or deleted)):
        raise HyoidError("Give either studies, with --survival if you wish, or --model VERSION.")
    from node.delivery import withdrawal
    from node.storage import study_commands

    settings, store = open_node(config, must_exist=True)
    study_uids = study_commands.uids_named(store, study_uids or ())
    if deleted and not dry_run:
        count = sum(withdrawal.note_deletion(settings, store, each) for each in study_uids)
        print("Recorded." if count else "No withdrawn series was waiting to be deleted.")
        return
    lapsed = withdrawal.approvals_resting_on(store, model) if model else []
    if model:
        listed = withdrawal.of_model(store, model, reason, dry_run)
    else:
        listed = withdrawal.of_studies(store, study_uids, survival, reason, dry_run)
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
    if study_uids and not survival:
        print("Each study is now withdrawn, and is not assessed until you run `hyoid reassess`.")
    if not listed:
        print("No such results had been sent to a PACS. Any that were waiting are cancelled.")
        return
    if any(each.series and not each.is_deleted for each in listed):
        print("Delete these in each PACS.")
    if all(each.was_withdrawn for each in listed):
        print("These results were withdrawn earlier, so no new notice is needed.")
    else:
        print(f"The notices are queued. {when_it_is_done(store)}")
    for name in {each.destination for each in listed} - {d.name for d in settings.destinations}:
        print(f"{name} is no longer in the settings, so its notices wait until it is back.")


def _print_uids(listed: "list[Withdrawn]", is_dry: bool) -> None:
    for each in listed:
        state = "still in force" if is_dry else "withdrawn now"
        if each.was_withdrawn:
            state = "withdrawn and deleted" if each.is_deleted else "withdrawn earlier"
        if each.is_misfiled:
            state = f"MISFILED, {state}"
        made = f"{each.what} of {each.made_at}"
        print(f"At {each.destination}, study {each.study_uid}, {made} ({state}):")
        if not each.series:
            print("  a message, which a correction withdraws: there is nothing to delete")
        for series_uid, instance_uids in each.series.items():
            print(
                f"  series {series_uid} ({each.titles[series_uid]})",
                *instance_uids,
                sep="\n    instance ",
            )
