"""`hyoid init` and `hyoid check`."""

import shlex
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from node.base.private_files import write_file
from node.cli.options import DEFAULT_CONFIG, ConfigOption, open_node


def init(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The node's folder.")]) -> None:
    """Set up a node: its settings, keys, database and first login. Overwrites nothing."""
    from node.admin import logins
    from node.config.settings import load_config
    from node.fhir import signing
    from node.registry.installed import held_notice
    from node.storage.store import Store, create_key_if_new

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / DEFAULT_CONFIG
    if was_set_up := path.exists():
        print(f"Kept the settings in {path}")
    else:
        write_file(path, files("node.config").joinpath("example.toml").read_bytes())
        print(f"Wrote {path}")
    config = load_config(path)
    if is_new := create_key_if_new(config.node):
        print(
            f"Made a key in {config.node.keys_dir}. Back it up: the data cannot be read without it."
        )
    store = Store.open(config.node, may_begin=True)
    if signing.create_key_if_new(config.node.keys_dir):
        print(f"For a SMART login, register {config.node.keys_dir / signing.JWKS} with the EHR.")
    print(f"The database is in {store.database.name if store.shared else store.folder}")
    if password := logins.create_first_if_none(store, is_new):
        print(f"\nThe console will be at {config.console.url}. This login is shown only now:")
        print(f"  name      {logins.FIRST_NAME}\n  password  {password}")
    if notice := held_notice(config, store):
        print(f"\n{notice}")
    first = "" if was_set_up else "put your PACS's AE title, host and port in the settings, and "
    print(f"\nNext, {first}run:")
    for command in ("check", "serve"):
        print(f"  hyoid {command} --config {shlex.quote(str(path))}")


def check(
    config: ConfigOption = DEFAULT_CONFIG,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Also send test results to each destination.")
    ] = False,
    patient: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Also read this patient's chart, to see what the EHR can support."
        ),
    ] = None,
) -> None:
    """Test the settings, destinations, FHIR server, certificates, models, disk and device."""
    from node.admin.checks import run_checks
    from node.registry.installed import held_notice

    settings, store = open_node(config)
    print(f"ok    settings: {config}")
    passed = True
    for result in run_checks(settings, store, send_test, patient):
        verdict = "ok" if result.passed else "FAIL"
        print(f"{verdict:<4}  {result.subject}: {result.detail}", flush=True)
        passed &= result.passed
    if notice := held_notice(settings, store):
        print(f"\n{notice}")
    raise typer.Exit(0 if passed else 1)
