"""hyoid backup, restore, verify and rotate-key"""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Copy the node's data, still encrypted, and verify the copy. The node may be running."""
    from node.admin.backup import back_up
    from node.config.settings import load_config

    node = load_config(config).node
    made = back_up(node, folder)
    if made.faults:
        print(*made.faults, sep="\n", flush=True)
        raise HyoidError(
            f"The stored data are damaged, so {folder} was not made. Keep your earlier backups. "
            f"All that could be read is in {made.folder}, for `hyoid restore --accept-damage`."
        )
    print(
        f"Backed up to {folder}, and verified. It opens only with {node.keys_dir}: keep that apart."
    )
    if not made.is_audited:
        print("The database cannot be written to, so this backup is not in the audit log.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="What `hyoid backup` wrote.")],
    config: ConfigOption = DEFAULT_CONFIG,
    accept_damage: Annotated[
        bool, typer.Option("--accept-damage", help="Restore what is sound in a damaged backup.")
    ] = False,
) -> None:
    """Put a backup in place of a data folder that was lost."""
    from node.admin import restoring
    from node.config.settings import load_config

    restored = restoring.restore(load_config(config).node, folder, accept_damage)
    if restored.faults:
        print("The backup is damaged:", *restored.faults, sep="\n  ")
    print(
        f"Restored the data as of {restored.taken_at:%Y-%m-%d %H:%M}. Before you start the node, "
        "repeat any withdrawal, approval, retirement or change to a login since then."
    )


def verify(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Read the whole spool, ledger, audit log and every model, and list what is damaged."""
    from node.admin.verifying import faults_in
    from node.storage.database.failures import AFTER_DAMAGE

    is_sound = True
    for fault in faults_in(open_node(config, only_to_read=True)[1]):
        print(fault, flush=True)
        is_sound = False
    if not is_sound:
        raise HyoidError(f"The stored data are damaged. Where no remedy is given: {AFTER_DAMAGE}")
    print("The spool, ledger, models and audit log are sound.")


def rotate_key(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Encrypt the stored data under a new key. Stop the node first."""
    from node.admin.key_rotation import rotate
    from node.storage.keys import KEY_FILE

    node = open_node(config, must_exist=True)[0].node
    damaged = rotate(node)
    print(
        f"Rotated. Back up {node.keys_dir / KEY_FILE} now: earlier copies no longer open the data."
    )
    if damaged:
        raise HyoidError(f"Left under the old key: {'; '.join(damaged)}. See `hyoid verify`.")
