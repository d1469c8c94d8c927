"""What `hyoid train` and `hyoid evaluate` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import HyoidError
from node.cli.options import open_node

if TYPE_CHECKING:
    from node.training.classifier import TrainingContext

Cohort = Annotated[
    Path,
    typer.Option(metavar="PATH", help="A table, CSV or XLSX; or what `hyoid cohort build` made."),
]
KeyConfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="The node whose locator and key are used, and which keeps the evaluation.",
    ),
]
Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="For prepared images, encrypted; ~/.cache/hyoid/prepared."),
]
WithoutIds = Annotated[
    bool,
    typer.Option(
        "--without-patient-ids", help="Endoscopy alone: count each row as a patient, and say so."
    ),
]


def require_ids(task_name: str, without_patient_ids: bool) -> None:
    if without_patient_ids and task_name != "endoscopy":
        raise HyoidError("--without-patient-ids is for endoscopy alone.")


def open_training_context(config: Path | None, cache: Path | None) -> "TrainingContext":
    store = open_node(config)[1] if config else None

    from models.shipped import shipped_bundle
    from node.registry.installed import LOCATOR, Registry
    from node.training.cache import default_folder
    from node.training.classifier import TrainingContext

    registry = store and Registry(store)
    locator = registry.bundle(registry.models()[0]) if registry else shipped_bundle(LOCATOR)
    return TrainingContext(locator, store.key if store else None, cache or default_folder())
