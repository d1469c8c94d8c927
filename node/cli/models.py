"""hyoid models"""

import json
import shlex
from collections.abc import Callable
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from node.cli.monitor import monitor
from node.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_node, print_table

if TYPE_CHECKING:
    from node.registry.installed import Registry
    from node.registry.model_info import ModelInfo
    from node.storage.store import Store

app = typer.Typer(
    help="Import, install, recalibrate, approve, watch and retire models.", no_args_is_help=True
)

Name = Annotated[str, typer.Argument(help="The model's name, or its version.")]
By = Annotated[str, typer.Option(metavar="PERSON", help="Who signs it off.")]
app.command()(monitor)


@app.command("list")
def list_models(
    config: Annotated[Path | None, typer.Option(help="The node's hyoid.toml.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Show a node's models or, with no node, those that come with Hyoid."""
    from node.registry.eligibility import how_to_move
    from node.registry.installed import SHIPPED

    config = config or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    models = _registry(config).models() if config else SHIPPED
    if as_json:
        print(json.dumps({"models": [asdict(each) for each in models]}, indent=2, default=str))
    else:
        rows = [[each.name, each.task, each.version, each.state, each.note] for each in models]
        print_table(["name", "task", "version", "state", "note"], rows)
        for each in models:
            if each.earlier_locator:
                print(how_to_move(each))
            if each.failure:
                print(f"ALERT {each.name} {each.version}: {each.failure}.")


@app.command("import")
def import_model(
    source: Annotated[
        Path, typer.Argument(help="An nnU-Net v2 results folder, a MONAI bundle or an ONNX file.")
    ],
    manifest: Annotated[
        Path, typer.Option(metavar="FILE", help="A TOML file that says what the model is for.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="BUNDLE", help="A new folder. Its name is the model's name.")
    ],
) -> None:
    """Convert a model that was trained elsewhere into a bundle. None of its code is run."""
    from node.importing.command import import_model

    import_model(source, manifest, out)


@app.command()
def install(
    bundle: Annotated[
        Path, typer.Argument(help="The folder of a trained or imported model, or a shipped name.")
    ],
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Add a model, as shadow: its results go to research destinations alone."""
    from node.registry.eligibility import how_to_move
    from node.registry.installed import LOCATOR, Registry, open_bundle

    _, store = open_node(config)
    opened = open_bundle(bundle)

    from node.analysis.loading import load_given

    load_given(opened, store.key)
    registry = Registry(store)
    model = registry.install(opened)
    print(f"Installed {model.name} {model.version}. Its state is {model.state}.")
    for each in registry.models() if model.task == LOCATOR else ():
        if each.earlier_locator:
            print(how_to_move(each))


@app.command()
def recalibrate(
    name: Annotated[
        str, typer.Argument(help="A survival model: its folder, or a shipped or installed name.")
    ],
    cohort: Annotated[
        Path, typer.Option(metavar="TABLE", help="A CSV or XLSX table, or a built cohort's folder.")
    ],
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder for the new version.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The node that keeps the result.")
    ] = None,
) -> None:
    """Fit a survival model's level of risk to your own patients, as a new version."""
    from models.bundle import require_free
    from models.errors import HyoidError
    from node.registry.installed import bundle_named
    from node.registry.model_info import SURVIVAL

    require_free(out)
    store = open_node(config)[1] if config else None
    bundle = bundle_named(name, store)
    if bundle.manifest.task != SURVIVAL:
        raise HyoidError(f"Only a survival model can be recalibrated, and {name} is not one.")

    from handlers.kinds.survival import recalibration
    from node.training.commands import keep_evidence
    from node.training.context import NodeContext

    made = recalibration.recalibrate(bundle, cohort, context := NodeContext(store))
    made.bundle.write(out)
    keep_evidence(made.bundle, made.evaluation.for_the_node(made.bundle), context)
    print(made.summary)
    for reason, count in made.evaluation.left_out.items():
        print(f"Left out ({reason}): {count}.")
    if made.evaluation.absent:
        print(f"No row has a value under {', '.join(made.evaluation.absent)}.")
    print(f"{bundle.manifest.name} {made.bundle.sha256[:12]} is in {out}.")
    if not (made.evaluation.calibration_fault or context.cohort_flaw):
        print(f"Next: hyoid models install {shlex.quote(str(out))}")
        print(
            f'Then: hyoid models approve {made.bundle.sha256[:12]} --by "PERSON"'
            if store
            else "To approve it, evaluate it on other patients, or recalibrate with --config."
        )


@app.command()
def approve(
    name: Name,
    by: By,
    override: Annotated[
        str, typer.Option(metavar="REASON", help="Why it is fit for use without a local test.")
    ] = "",
    review: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"],
            metavar="YYYY-MM-DD",
            help="In a year; or in 90 days, by override.",
        ),
    ] = None,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Let a model's results reach clinical destinations. Read `hyoid models show` first."""
    from node.registry import eligibility

    settings, store = open_node(config)
    review_on = review.date() if review else None
    _approved(
        store, lambda: eligibility.approve(store, settings.models, name, by, override, review_on)
    )


@app.command()
def rollback(
    name: Annotated[str, typer.Argument(help="The model's name.")],
    by: By,
    config: ConfigOption = DEFAULT_CONFIG,
) -> None:
    """Go back to the version that was approved before, and retire the one that is now."""
    from node.registry.eligibility import roll_back

    settings, store = open_node(config)
    _approved(store, lambda: roll_back(store, settings.models, name, by))


@app.command()
def show(name: Name, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Print a model's card, its evaluations at this hospital and its approvals."""
    from node.registry.eligibility import eligibility_of, how_to_move
    from node.registry.evidence import evidence_for
    from node.registry.installed import LOCATOR, Registry

    settings, store = open_node(config)
    registry = Registry(store)
    model = registry.find(name)
    print(registry.card(model))
    print(f"{model.name} {model.version} is {model.state}.")
    if model.earlier_locator:
        print(how_to_move(model))
    for evidence in reversed(evidence_for(store, model.sha256)):
        print(f"Evaluated: {evidence.describe()}")
    for approval in reversed(registry.approvals(model)):
        print(f"Approved {approval.note}. {approval.grounds}")
    if model.task != LOCATOR:
        lack = eligibility_of(store, settings.models, model).lack
        print(
            f"An approval needs an override: {lack}." if lack else "That is enough to approve it."
        )


@app.command()
def retire(name: Name, config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Stop using a model."""
    registry = _registry(config)
    resting = registry.approved_with(registry.find(name))
    model = registry.retire(name)
    print(f"Retired {model.name} {model.version}.")
    for each in resting:
        if not registry.find(each.sha256).approved_since:
            print(
                f"{each.name} {each.version} was approved with that locator. "
                "It is now a shadow model, until you approve it again."
            )


def _approved(store: "Store", decide: Callable[[], "ModelInfo"]) -> None:
    from node.registry.eligibility import how_to_move
    from node.registry.installed import Registry

    registry = Registry(store)
    before = [each for each in registry.models() if each.approved_since]
    model = decide()
    print(f"{model.name} {model.version} is approved {model.note}.")
    print(registry.approvals(model)[0].grounds)
    namesakes = [each for each in before if each.name == model.name]
    if model.earlier_locator:
        print(how_to_move(model))
    elif any(each.earlier_locator for each in namesakes):
        print(f"From now on it is served with the current locator, {registry.locator().version}.")
    if not namesakes:
        print("It reports on studies that come from now on. `hyoid reassess` sends an earlier one.")
    for old in (each.version for each in namesakes if each.sha256 != model.sha256):
        print(f"Retired {old}. What it sent stays, unless you run `hyoid withdraw --model {old}`.")


def _registry(config: Path) -> "Registry":
    from node.registry.installed import Registry

    return Registry(open_node(config)[1])
