"""hyoid models monitor"""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_node, print_table

if TYPE_CHECKING:
    from node.config.settings import Config
    from node.monitoring.watch import Watch
    from node.storage.store import Store


def monitor(
    name: Annotated[str | None, typer.Argument(help="A model's name, or one version.")] = None,
    look_now: Annotated[
        bool, typer.Option("--look-now", help="First read the chart for new pathology.")
    ] = False,
    config: ConfigOption = DEFAULT_CONFIG,
    as_json: JsonOption = False,
) -> None:
    """Show how the image models do on live studies: accuracy, calibration, abstention, drift."""
    from handlers.catalogue import TASKS
    from node.monitoring.watch import watches
    from node.registry.installed import Registry

    settings, store = open_node(config, must_exist=True)
    registry = Registry(store)
    named = [each for each in registry.running() if name in (None, each.name)]
    named = named or [registry.find(name or "")]
    found = watches(store, [each for each in named if each.task in TASKS])
    if name is None:  # every node has the model that measures contours, and many never use it
        found = [e for e in found if e.live.studies or not TASKS[e.model.task].reads_contours]
    if not found:
        which = f"{name} is not one" if name else "none is installed"
        raise HyoidError(f"Only models of {', '.join(TASKS)} are monitored, and {which}.")
    if look_now and any(each.has_label_source for each in found):
        _look(settings, store)
        found = watches(store, [each.model for each in found])
    if as_json:
        print(json.dumps({"models": list(map(_as_json, found))}, indent=2))
    else:
        for watch in found:
            _print(watch)


def _look(settings: "Config", store: "Store") -> None:
    from node.analysis.chart_reader import ChartReader
    from node.monitoring import pathology

    if settings.fhir is None:
        raise HyoidError("Pathology is read from the EHR: add [fhir] to the settings.")
    read = ChartReader(settings.fhir).persistently
    for each in pathology.watched(store):
        if fault := pathology.pair(store, settings.models, read, each):
            raise HyoidError(f"The search for pathology stopped: {fault}.")


def _print(watch: "Watch") -> None:
    from node.monitoring import display

    model, live = watch.model, watch.live
    print(f"{model.name} {model.version}, {model.state}")
    print(f"Studies: {len(live.studies)}. {display.counts(watch)}".rstrip(), end="\n\n")
    print_table(["figure", "live", "in its evaluation"], display.figure_rows(watch))
    print()
    print_table(["drift in", "found"], [[e.name, display.verdict(e)] for e in watch.checks])
    print("", *display.remarks(watch), sep="\n")
    print(*(f"ALERT {kind}: {told}\n" for kind, told in watch.alerts), sep="")


def _outlines_as_json(watch: "Watch") -> dict[str, Any]:
    medians = {name: watch.live.median_ml(name) for name in watch.structures}
    volumes = {name: each and each.model_dump() for name, each in medians.items()}
    return {**watch.live.outline_counts, "median_volume_ml": volumes}


def _as_json(watch: "Watch") -> dict[str, Any]:
    model, live = watch.model, watch.live
    names = ("accuracy", "coverage", "overconfidence", "indeterminate", "abstention")
    return {
        "model": model.name,
        "version": model.version,
        "state": model.state,
        "studies": len(live.studies),
        "paired_patients": len(live.paired),
        **{name: (figure := getattr(live, name)) and figure.model_dump() for name in names},
        **({"outlines": _outlines_as_json(watch)} if watch.gives_outlines else {}),
        "feedback": dict(zip(("agreed", "disagreed"), watch.feedback, strict=True)),
        "alerts": [{"kind": kind, "detail": told} for kind, told in watch.alerts],
    }
