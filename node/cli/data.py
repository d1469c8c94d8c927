"""`hyoid backup`, `restore`, `verify` and `rotate-key`."""

from pathlib import Path
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node


def backup(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to make.")],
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
    print(f"Backed up to {folder}, and verified.")
    print(f"It can be read only with the key in {node.keys_dir}. Keep a copy of that separately.")
    if not made.is_audited:
        print("The database cannot be written to, so this backup is not in the audit log.")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The backup's folder.")],
    config: ConfigOption = DEFAULT_CONFIG,
    accept_damage: Annotated[
        bool, typer.Option("--accept-damage", help="Restore the undamaged part of a backup.")
    ] = False,
) -> None:
    """Restore a backup in place of a data folder that was lost."""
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
    """Read all stored images, the database, the audit log and the models, and list any damage."""
    from node.admin.verifying import faults_in
    from node.storage.database.failures import AFTER_DAMAGE

    is_intact = True
    for fault in faults_in(open_node(config, only_to_read=True)[1]):
        print(fault, flush=True)
        is_intact = False
    if not is_intact:
        raise HyoidError(f"The stored data are damaged. If no fix is given above: {AFTER_DAMAGE}")
    print("The images, database, models and audit log are intact.")


def rotate_key(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Encrypt the stored data under a new key. Stop the node first."""
    from node.admin.key_rotation import rotate
    from node.storage.keys import KEY_FILE

    node = open_node(config, must_exist=True)[0].node
    damaged = rotate(node)
    print(f"Rotated. Back up {node.keys_dir / KEY_FILE} now: older copies cannot read the data.")
    if damaged:
        raise HyoidError(f"Left under the old key: {'; '.join(damaged)}. See `hyoid verify`.")
