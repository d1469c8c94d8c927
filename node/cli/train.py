"""hyoid train"""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from models.errors import HyoidError
from node.cli.options import open_node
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

app = typer.Typer(help="Train a model from a cohort table.", no_args_is_help=True)

PURPOSES = {
    "staging": "Learn stage group, T category or another label from CTs, notes or both.",
    "cartilage": "Learn thyroid cartilage invasion from CTs of laryngeal cancer.",
    "resectability": "Learn upfront against borderline resectability of buccal cancer.",
    "endoscopy": "Learn up to seven conditions from nasal endoscopy.",
}
WITH_A_THRESHOLD = ("cartilage", "resectability")
RESUMES = "An interrupted run resumes when repeated."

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
def survival(
    cohort: Cohort,
    out: Out,
    test: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Other patients to score it on.")
    ] = None,
    moment: Annotated[
        Literal["before-treatment", "after-surgery"] | None,
        typer.Option(help="When it is used; after surgery if most rows have pathology."),
    ] = None,
    treatment: Annotated[
        str, typer.Option(help='What the cohort was given: the report says "Assumes ...".')
    ] = "",
    clock: Annotated[str, typer.Option(help="Where the months start; diagnosis or surgery.")] = "",
    preset: Annotated[
        Literal["default", "paper"], typer.Option(help="Hyoid's recipe, or the paper's.")
    ] = "default",
    config: KeyConfig = None,
    seed: Seed = 0,
    credit: Credit = "",
) -> None:
    """Learn overall survival from a table of facts, and cross-validate it."""
    from models.bundle import require_free

    require_free(out)
    key = open_node(config)[1].key if config else None

    from handlers.kinds.survival.facts import Moment
    from models.survival.fitting import PAPER, SurvivalRecipe
    from node.training.survival import SurvivalChoices, train

    recipe = (PAPER if preset == "paper" else SurvivalRecipe()).model_copy(update={"seed": seed})
    choices = SurvivalChoices(recipe, Moment(moment) if moment else None, treatment, clock, credit)
    _show(train(cohort, out, choices, test, key), out)


def _classifier_command(task_name: str) -> Callable[..., None]:
    def command(
        cohort: Cohort,
        out: Out,
        config: KeyConfig = None,
        report: Annotated[
            Path | None, typer.Option(metavar="DIR", help="For the evaluation; BUNDLE-evaluation.")
        ] = None,
        preset: Annotated[
            Literal["default", "paper"], typer.Option(help="Hyoid's recipe, or the paper's.")
        ] = "default",
        backbone: Annotated[
            list[str] | None,
            typer.Option(
                metavar="NAME", help="A pretrained timm model. Repeat it for an ensemble."
            ),
        ] = None,
        weights: Annotated[
            Path | None,
            typer.Option(metavar="DIR", help="Holds NAME.safetensors, to download nothing."),
        ] = None,
        split: Annotated[
            Literal["patient", "site", "date"], typer.Option(help="How the test is chosen.")
        ] = "patient",
        folds: Annotated[
            int | None, typer.Option(min=2, max=20, metavar="N", help="Cross-validate, in N folds.")
        ] = None,
        epochs: Annotated[
            int | None, typer.Option(min=1, metavar="N", help="The most passes over the patients.")
        ] = None,
        patience: Annotated[
            int | None, typer.Option(min=1, metavar="N", help="Stop after N epochs with no gain.")
        ] = None,
        batch: Annotated[
            int | None, typer.Option(min=1, metavar="N", help="Lower it if memory runs out.")
        ] = None,
        learning_rate: Annotated[float | None, _share(1e-8, 1, "In place of the preset's.")] = None,
        coverage: Annotated[
            float, _share(0.5, 0.999, "The share of answers that must hold the truth.")
        ] = 0.9,
        sensitivity: Annotated[
            float | None, _share(0.5, 1, "Sets the threshold.", task_name not in WITH_A_THRESHOLD)
        ] = None,
        target: Annotated[
            str | None,
            typer.Option(
                help='"stage group", "T category", or a name for another label.',
                hidden=task_name != "staging",
            ),
        ] = None,
        fusion: Annotated[
            Literal["mean", "vote"],
            typer.Option(help="How images and notes are joined.", hidden=task_name != "staging"),
        ] = "mean",
        record_model: Annotated[
            Literal["knn", "logistic"] | None,
            typer.Option(
                help="In place of the better on validation.", hidden=task_name != "staging"
            ),
        ] = None,
        without_patient_ids: WithoutIds = False,
        cache: Cache = None,
        seed: Seed = 0,
        credit: Credit = "",
    ) -> None:
        from models.bundle import CARD, require_free

        require_free(out)
        if folds and split == "date":
            raise HyoidError(
                "A split by date has one test, the latest patients: leave out --folds."
            )
        if task_name != "staging" and (target or record_model or fusion != "mean"):
            raise HyoidError("--target, --fusion and --record-model are for staging alone.")
        if sensitivity and task_name not in WITH_A_THRESHOLD:
            raise HyoidError(f"--sensitivity is for {' and '.join(WITH_A_THRESHOLD)} alone.")
        require_ids(task_name, without_patient_ids)
        context = open_training_context(config, cache)

        from handlers.questions.catalogue import TASKS
        from node.training.classifier import train
        from node.training.evidence import keep_evaluation
        from node.training.options import TrainOptions
        from node.training.report import PAGE, require_report_folder, write_report

        out = out if out.name else out.resolve()
        report = report or out.with_name(f"{out.name}-evaluation")
        require_report_folder(report, out)
        choices = TrainOptions(
            target=target,
            preset=preset,
            backbones=backbone or (),
            weights=weights,
            epochs=epochs,
            patience=patience,
            batch=batch,
            learning_rate=learning_rate,
            seed=seed,
            split=split,
            folds=folds,
            coverage=coverage,
            sensitivity=sensitivity,
            fusion=fusion,
            record_model=record_model,
            patient_ids=not without_patient_ids,
            credit=credit,
        )
        try:
            bundle, evaluation = train(TASKS[task_name], cohort, out, choices, context)
        except KeyboardInterrupt:
            typer.echo("Stopped. Repeat the same command to go on from here.", err=True)
            raise
        _show(bundle, out)
        write_report(report, bundle, evaluation, bundle.contents[CARD].decode())
        print(f"The full evaluation is {report / PAGE}")
        if config:
            keep_evaluation(open_node(config)[1], bundle, evaluation, cohort, context.locator)

    return command


def _share(least: float, most: float, explanation: str, hidden: bool = False) -> Any:
    def within(value: float | None) -> float | None:
        if value is not None and not least <= value <= most:
            raise typer.BadParameter(f"it must be from {least:g} to {most:g}")
        return value

    return typer.Option(metavar="X", callback=within, help=explanation, hidden=hidden)


for _name, _purpose in PURPOSES.items():
    app.command(_name, help=f"{_purpose} {RESUMES}")(_classifier_command(_name))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _show(bundle: "Bundle", out: Path) -> None:
    from models.bundle import CARD

    print(bundle.contents[CARD].decode())
    print(f"Wrote {out}, whose SHA-256 is {bundle.sha256}")
