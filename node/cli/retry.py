"""hyoid retry"""

from typing import Annotated

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node, when_it_is_done


def retry(
    study_uids: Annotated[
        list[str] | None,
        typer.Argument(metavar="[STUDY_UID]...", help="With none: all that failed or wait."),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Analyse failed or held studies again, and try waiting deliveries now."""
    from handlers.contract.finding import counted
    from node.storage import orders

    store = open_node(config, must_exist=True)[1]
    retried = orders.retry(store, study_uids or ())
    if not retried.studies and not retried.result_sets:
        print("Nothing has failed, and nothing waits to be sent.")
        return
    studies = f"{retried.studies} {'study' if retried.studies == 1 else 'studies'}"
    sets = counted(retried.result_sets, "result set")
    print(f"Queued {studies} for analysis and {sets} for sending. {when_it_is_done(store)}")
