"""hyoid models"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from node.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_node, print_table

if TYPE_CHECKING:
    from node.registry import Registry

app = typer.Typer(help="List, install, approve and retire models.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="The model's name, or its version.")]


@app.command("list")
def list_models(
    config: Annotated[Path | None, typer.Option(help="The node's hyoid.toml.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a node's models or, with no node, those that come with Hyoid."""
    from node.registry import SHIPPED

    config = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    models = _registry(config).models() if config else SHIPPED
    if as_json:
        print(json.dumps({"models": [asdict(each) for each in models]}, indent=2))
    else:
        rows = [[each.name, each.task, each.version, each.state, each.note] for each in models]
        print_table(["name", "task", "version", "state", "note"], rows)


@app.command()
def install(
    bundle: Annotated[
        Path, typer.Argument(help="The folder that `hyoid train` wrote, or a shipped name.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Add a model, as shadow: its results go to research destinations alone."""
    from node.registry import Registry, open_bundle

    _, store = open_node(config)
    opened = open_bundle(bundle)

    from node.pipeline.loading import load_model

    load_model(opened, store.key)
    model = Registry(store).install(opened)
    print(f"Installed {model.name} {model.version}, which is {model.state}.")


@app.command()
def approve(
    name: Name,
    by: Annotated[str, typer.Option(help="The person who signs it off.")],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Let a model's results reach clinical destinations. Read its model card first."""
    from models.bundle import CARD

    registry = _registry(config)
    model = registry.approve(name, by)
    print(registry.bundle(model).contents[CARD].decode())
    print(f"{model.name} {model.version} is approved {model.note}, for studies sent from now on.")


@app.command()
def retire(name: Name, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Stop using a model."""
    model = _registry(config).retire(name)
    print(f"Retired {model.name} {model.version}.")


def _registry(config: Path) -> "Registry":
    from node.registry import Registry

    return Registry(open_node(config)[1])
