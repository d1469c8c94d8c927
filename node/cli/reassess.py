"""hyoid reassess"""

from typing import Annotated

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node, when_it_is_done


def reassess(
    study_uids: Annotated[
        list[str], typer.Argument(metavar="STUDY_UID...", help="As `hyoid status` shows them.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Assess studies again with today's record, however old they are. Only a change is sent."""
    from node.storage import orders

    store = open_node(config)[1]
    orders.reassess(store, study_uids)
    print(f"Queued. {when_it_is_done(store)}")
