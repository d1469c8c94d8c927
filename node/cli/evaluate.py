"""hyoid evaluate"""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from models.errors import HyoidError
from node.cli.options import JsonOption, open_node
from node.cli.workshop import (
    Cache,
    Cohort,
    KeyConfig,
    WithoutIds,
    open_training_context,
    require_ids,
)

if TYPE_CHECKING:
    from models.bundle import Bundle
    from node.storage.store import Store


def evaluate(
    bundle: Annotated[
        str, typer.Argument(help="A model's folder, or a shipped or installed name.")
    ],
    cohort: Cohort,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the report; MODEL-on-TABLE, here.")
    ] = None,
    config: KeyConfig = None,
    unseen_only: Annotated[
        bool, typer.Option("--unseen-only", help="Leave out the patients that it was trained on.")
    ] = False,
    without_patient_ids: WithoutIds = False,
    cache: Cache = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on patients that it has not seen."""
    from node.registry.installed import LOCATOR, bundle_named
    from node.registry.model_info import SURVIVAL

    store = open_node(config)[1] if config else None
    opened = bundle_named(bundle, store)
    require_ids(opened.manifest.task, without_patient_ids)
    if opened.manifest.task == LOCATOR:
        if out or unseen_only:
            raise HyoidError("A locator's scores are printed: leave out --out and --unseen-only.")
        _evaluate_locator(opened, cohort, as_json)
        return

    from node.training import cards, classifier, evidence, report

    out = out or Path(f"{opened.manifest.name}-on-{cohort.stem}")
    report.require_report_folder(out)
    if opened.manifest.task == SURVIVAL:
        _evaluate_survival(opened, cohort, out, store, unseen_only, as_json)
        return
    context = open_training_context(config, cache)
    evaluation = classifier.evaluate(opened, cohort, context, unseen_only, not without_patient_ids)
    if store:
        evidence.keep_evaluation(store, opened, evaluation, cohort, context.locator)
    if as_json:
        print(json.dumps(evaluation.as_json(opened), indent=2))
    else:
        print(cards.results_section(evaluation))
    report.write_report(out, opened, evaluation, cards.card_with(opened, evaluation))
    print(f"The full evaluation is {out / report.PAGE}", file=sys.stderr if as_json else None)


def _evaluate_survival(
    bundle: "Bundle",
    cohort: Path,
    out: Path,
    store: "Store | None",
    unseen_only: bool,
    as_json: bool,
) -> None:
    from node.training import evidence, report, survival, survival_report

    evaluation = survival.evaluate(bundle, cohort, store.key if store else None, unseen_only)
    if store:
        evidence.keep_survival_evaluation(store, bundle, evaluation)
    print(json.dumps(evaluation.as_json(), indent=2) if as_json else evaluation.as_text())
    survival_report.write_report(out, bundle, evaluation)
    if seen := evaluation.seen_in_training:
        print(f"No test: the model learnt from {seen} of these patients.", file=sys.stderr)
    if as_json and evaluation.absent:
        print(f"No row has a value under {', '.join(evaluation.absent)}.", file=sys.stderr)
    if evaluation.calibration_fault:
        print("`hyoid models recalibrate` can fit it to these patients.", file=sys.stderr)
    version = f"{bundle.manifest.name} {bundle.sha256[:12]}"
    print(f"The full evaluation of {version} is {out / report.PAGE}", file=sys.stderr)
    print(f"Each patient's estimate is in {out / survival_report.PREDICTIONS}", file=sys.stderr)


def _evaluate_locator(bundle: "Bundle", cohort: Path, as_json: bool) -> None:
    from models.locator.locator import Locator
    from models.locator.scoring import score_table
    from node.training.locator import read_contoured, require_unseen, score_locator

    model, contoured = Locator.load(bundle), read_contoured(cohort)
    require_unseen(model.settings, contoured)
    scores = score_locator(model, contoured)
    if as_json:
        by_structure = {name: each.model_dump() for name, each in scores.items()}
        print(json.dumps({"n": len(contoured), **by_structure}, indent=2))
    else:
        print(score_table(scores))
