"""hyoid train and hyoid evaluate. The catalogue gives the questions, and each kind its options."""

import inspect
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.core import TyperGroup

from node.base.start_up import loading_for_good
from node.cli.options import JsonOption, open_node

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from handlers.contract.task import Task

Cohort = Annotated[
    Path, typer.Option(metavar="PATH", help="A CSV or XLSX table, or the folder of a built cohort.")
]
NodeConfig = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="Use this node's locator and key, and keep the evaluation there."
    ),
]
Cache = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="For encrypted prepared images. Default: ~/.cache/hyoid/prepared."
    ),
]
METAVARS = {int: "N", float: "X", Path: "PATH", str: "TEXT"}


class QuestionCommands(TyperGroup):
    """One command for each question. They are made on demand, as the catalogue is slow to load."""

    def list_commands(self, ctx: Any) -> list[str]:
        from handlers.catalogue import ALL_TASKS, kind_of

        return [name for name, task in ALL_TASKS.items() if kind_of(task).options]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from handlers.catalogue import ALL_TASKS

        return _command_for(ALL_TASKS[cmd_name]) if cmd_name in self.list_commands(ctx) else None


app = typer.Typer(cls=QuestionCommands, help="Train a model from a cohort.", no_args_is_help=True)


def evaluate(
    bundle: Annotated[
        str, typer.Argument(help="A model's folder, or a shipped or installed name.")
    ],
    cohort: Cohort,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the report. Default: MODEL-on-TABLE.")
    ] = None,
    config: NodeConfig = None,
    unseen_only: Annotated[
        bool, typer.Option("--unseen-only", help="Leave out the patients that it was trained on.")
    ] = False,
    without_patient_ids: Annotated[
        bool, typer.Option("--without-patient-ids", help="Count each photograph as a patient.")
    ] = False,
    cache: Cache = None,
    as_json: JsonOption = False,
) -> None:
    """Score a model on patients that it has not seen."""
    from node.registry.installed import bundle_named

    settings, store = open_node(config) if config else (None, None)
    opened = bundle_named(bundle, store)

    from handlers.kinds.common.protocol import EvaluationRun
    from node.training import commands
    from node.training.context import NodeContext

    run = EvaluationRun(opened, cohort, unseen_only, without_patient_ids)
    context = NodeContext(store, cache, settings.contours if settings else None)
    commands.evaluate(run, out, as_json, context)


def _command_for(task: "Task") -> Any:
    from pydantic import ValidationError

    from handlers.catalogue import kind_of
    from handlers.contract.task import Output
    from models.bundle import require_free

    kind = kind_of(task)
    own_options = kind.options
    assert own_options is not None

    def train(
        cohort: Cohort,
        out: Annotated[
            Path, typer.Option(metavar="BUNDLE", help="A new folder. Its name becomes the model's.")
        ],
        config: NodeConfig = None,
        report: Annotated[
            Path | None,
            typer.Option(metavar="DIR", help="For the report. Default: BUNDLE-evaluation."),
        ] = None,
        cache: Cache = None,
        **given: Any,
    ) -> None:
        began_at = time.monotonic()
        require_free(out)
        try:
            options = own_options(**{name: v for name, v in given.items() if v is not None})
        except ValidationError as error:
            fault = error.errors()[0]
            raise typer.BadParameter(fault["msg"], param_hint=_flag(str(fault["loc"][0]))) from None
        settings, store = open_node(config) if config else (None, None)

        with loading_for_good():
            from node.training import commands
            from node.training.context import NodeContext

        context = NodeContext(store, cache, settings.contours if settings else None)
        try:
            commands.train(task, cohort, out, report, options, context, began_at)
        except KeyboardInterrupt:
            typer.echo("Stopped. Repeat the same command to go on from here.", err=True)
            raise

    unused = {"given", *kind.unused_options(task)}
    if task.output != Output.FINDING:
        unused.add("report")
    if task.output not in (Output.FINDING, Output.ANATOMY):
        unused.add("cache")
    own = (_parameter(name, field) for name, field in own_options.model_fields.items())
    parameters = [*inspect.signature(train).parameters.values(), *own]
    offered = [each for each in parameters if each.name not in unused]
    # Typer reads a command's options from these two.
    train.__signature__ = inspect.Signature(offered)  # type: ignore[attr-defined]
    train.__annotations__ = {each.name: each.annotation for each in offered}
    one = typer.Typer(add_completion=False, rich_markup_mode=None)
    one.command(task.name, help=task.purpose)(train)
    return typer.main.get_command(one)


def _parameter(name: str, field: "FieldInfo") -> inspect.Parameter:
    types = (field.annotation, *get_args(field.annotation))
    metavar = next((METAVARS[each] for each in types if each in METAVARS), None)
    option = typer.Option(_flag(name), metavar=metavar, help=field.description)
    annotation = Annotated[field.annotation, option]  # type: ignore[name-defined]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=field.default, annotation=annotation)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
