"""hyoid train and hyoid evaluate"""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from models.errors import HyoidError
from node.cli.options import JsonOption, open_node

if TYPE_CHECKING:
    from models.bundle import Bundle

app = typer.Typer(help="Train a model from a cohort table.", no_args_is_help=True)

Cohort = Annotated[Path, typer.Option(metavar="TABLE", help="A cohort table, CSV or XLSX.")]
Out = Annotated[Path, typer.Option(metavar="BUNDLE", help="A new folder; it names the model.")]
Seed = Annotated[
    int, typer.Option(min=0, max=999_999, metavar="N", help="Decides the split and the start.")
]
Credit = Annotated[str, typer.Option(help="Where the data came from, for the model card.")]


@app.command()
def locator(
    cohort: Cohort,
    out: Out,
    test: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Unseen patients to score it on.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Training steps; 7000.")
    ] = None,
    seed: Seed = 0,
    credit: Credit = "",
) -> None:
    """Learn to find the larynx and mandible. An interrupted run resumes when repeated."""
    from models.bundle import require_free

    require_free(out)

    from models.locator.fitting import LocatorRecipe
    from node.training.locator import train_locator

    recipe = LocatorRecipe(**_given(steps=steps, seed=seed))
    _show(train_locator(cohort, out, recipe, test, credit), out)


@app.command()
def staging(
    cohort: Cohort,
    out: Out,
    config: Annotated[
        Path | None, typer.Option(help="The node whose key encrypts a model trained on notes.")
    ] = None,
    target: Annotated[
        str | None, typer.Option(help='"stage group", "T category", or a name for another label.')
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="A pretrained timm CNN, in place of the small network.")
    ] = None,
    epochs: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Passes over the patients; 30.")
    ] = None,
    seed: Seed = 0,
    credit: Credit = "",
) -> None:
    """Learn stage group, T category or any other label from CTs and, if given, notes."""
    from models.bundle import require_free

    require_free(out)
    store = open_node(config)[1] if config else None

    from models.locator.locator import Locator
    from models.shipped import shipped_bundle
    from models.slices.fitting import SliceRecipe
    from node.registry import LOCATOR, Registry
    from node.training.staging import train_staging

    registry = store and Registry(store)
    in_use = registry.bundle(registry.models()[0]) if registry else shipped_bundle(LOCATOR)
    recipe = SliceRecipe(**_given(backbone=backbone, epochs=epochs, seed=seed))
    key = store.key if store else None
    _show(train_staging(cohort, out, target, recipe, Locator.load(in_use), key, credit), out)


def evaluate(
    bundle: Annotated[
        str, typer.Argument(help="A locator's folder, or `locator`, the shipped one.")
    ],
    cohort: Cohort,
    as_json: JsonOption = False,
) -> None:
    """Score a locator against the contours of patients that it has not seen."""
    from node.registry import LOCATOR, open_bundle

    opened = open_bundle(bundle)
    if opened.manifest.task != LOCATOR:
        raise HyoidError(
            f"Only a locator can be scored on a new table. The held-out results of {bundle} are in "
            "its model-card.md."
        )

    from models.locator.locator import Locator
    from models.locator.scoring import score_table
    from node.training.locator import read_contoured, require_unseen, score_locator

    model, contoured = Locator.load(opened), read_contoured(cohort)
    require_unseen(model.settings, contoured)
    scores = score_locator(model, contoured)
    if as_json:
        by_structure = {name: each.model_dump() for name, each in scores.items()}
        print(json.dumps({"n": len(contoured), **by_structure}, indent=2))
    else:
        print(score_table(scores))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _show(bundle: "Bundle", out: Path) -> None:
    from models.bundle import CARD

    print(bundle.contents[CARD].decode())
    print(f"Wrote {out}, whose SHA-256 is {bundle.sha256}")
