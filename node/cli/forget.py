"""hyoid forget"""

from typing import Annotated

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node


def forget(
    study_uid: Annotated[str, typer.Argument(help="As `hyoid status` shows it.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Delete the node's copy of a study, so that it can be sent afresh."""
    from node.storage import orders

    orders.forget(open_node(config)[1], study_uid)
    print("Forgotten. Send the study again; its results will replace any that were delivered.")
