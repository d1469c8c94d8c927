"""Shows a model's live figures: in words, as plots, and as Prometheus metrics."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import partial

from prometheus_client.core import GaugeMetricFamily, Metric

from models.estimates import Estimate
from node.monitoring.figures import LiveFigures
from node.monitoring.watch import Alert, Check, Watch

NONE_YET, MOST_VALUES = "none yet", 4
LEANING = "An indeterminate answer counts as its likeliest class."
BIAS = "Only patients who were operated on have pathology, so the accuracy is for them alone."
NO_TRUE_OUTLINES = (
    "Hyoid does not check outlines on live studies, so their accuracy there is not known. These "
    "figures can show only that something has changed."
)


def figure_rows(watch: Watch) -> list[list[str]]:
    """Each figure's name, its live value and its value in the evaluation."""
    if watch.gives_outlines:
        return _outline_rows(watch)
    live, evaluated = _figures(watch.live), _figures(watch.evaluated)
    return [
        [name, _told(estimate, name), _told(evaluated.get(name), name)]
        for name, estimate in live.items()
    ]


def counts(watch: Watch) -> str:
    """What became of the studies that the model was for, and what readers said of them."""
    live, (agreed, disagreed) = watch.live, watch.feedback
    told = []
    if watch.gives_outlines:
        named = (f"{name.replace('_', ' ')}: {n}" for name, n in live.outline_counts.items())
        told += [f"{each.capitalize()}." for each in named]
    elif watch.has_label_source:
        told.append(f"Patients with pathology since: {len(live.paired)}.")
    if agreed or disagreed:
        told.append(
            f"Readers agreed with {agreed} of its findings, and disagreed with {disagreed}."
        )
    if corrections := watch.corrections.most_common(MOST_VALUES):
        pairs = (f"{right} where it said {said} ({n})" for (said, right), n in corrections)
        told.append(f"Their commonest right answers: {'; '.join(pairs)}.")
    return " ".join(told)


def verdict(check: Check) -> str:
    if check.rise:
        return check.rise.describe()
    return "no sign of a change" if check.comparison.is_tested else "too few to tell"


def shares(values: Sequence[str]) -> str:
    """The commonest, each with its count."""
    counts = Counter(values).most_common()
    told = [f"{value} ({count})" for value, count in counts[:MOST_VALUES]]
    return ", ".join([*told, "others"] if len(counts) > MOST_VALUES else told) or NONE_YET


def remarks(watch: Watch) -> list[str]:
    if watch.gives_outlines:
        return [NO_TRUE_OUTLINES]
    if not watch.has_label_source:
        return [
            LEANING,
            "Hyoid cannot read this model's true answer in a chart, so its accuracy is not known.",
        ]
    unpaired = (
        "Studies left out of accuracy, as their pathology was known beforehand or follows "
        f"another AJCC edition: {watch.left_unpaired}."
    )
    return [LEANING, BIAS, unpaired] if watch.left_unpaired else [LEANING, BIAS]


def _outline_rows(watch: Watch) -> list[list[str]]:
    def row(name: str, form: str, figure: Callable[[LiveFigures], Estimate | None]) -> list[str]:
        estimates = (figure(watch.live), figure(watch.evaluated))
        return [name, *(each.describe(form) if each else NONE_YET for each in estimates)]

    return [
        row("nothing outlined", ".0%", lambda figures: figures.nothing_outlined),
        row("abstention", ".0%", lambda figures: figures.abstention),
        *(
            row(f"median volume of {name}, mL", ".1f", partial(LiveFigures.median_ml, name=name))
            for name in watch.structures
        ),
    ]


def _figures(figures: LiveFigures) -> dict[str, Estimate | None]:
    return {
        "accuracy": figures.accuracy,
        **{
            f"accuracy when the truth is {name}": each
            for name, each in figures.sensitivities.items()
        },
        "answers that included the true class": figures.coverage,
        "overconfidence": figures.overconfidence,
        "indeterminate answers": figures.indeterminate,
        "abstention": figures.abstention,
    }


def _told(estimate: Estimate | None, name: str) -> str:
    return (
        estimate.describe("+.0%" if name == "overconfidence" else ".0%") if estimate else NONE_YET
    )


class Plot(StrEnum):
    """The plots on a model's page in the console."""

    ACCURACY = "accuracy"
    CALIBRATION = "calibration"
    CONFUSION = "confusion"


def draw(chart: Plot, watch: Watch, figures: LiveFigures) -> bytes:
    """A PNG. The figures must have a patient with pathology."""
    from models.evaluation import plots  # matplotlib is slow to load, and seldom needed

    match chart:
        case Plot.ACCURACY:
            is_right = [each.label == each.truth for each in figures.paired]
            return plots.running_accuracy(is_right, watch.evaluated.accuracy)
        case Plot.CALIBRATION:
            arrays = figures.truths, figures.probabilities
            return plots.calibration_plot(figures.classes, watch.positive, *arrays)
        case Plot.CONFUSION:
            return plots.confusion_matrix(figures.classes, figures.confusion)


LABELS = ["model", "version", "state"]
BOUNDS = ("value", "low", "high")
ESTIMATES: dict[str, tuple[str, Callable[[LiveFigures], Estimate | None]]] = {
    "accuracy": ("Answers that the pathology confirmed.", lambda live: live.accuracy),
    "overconfidence": ("Stated probability, less accuracy.", lambda live: live.overconfidence),
    "abstention": ("Studies that it was for, and did not assess.", lambda live: live.abstention),
}


def model_gauges(watches: Sequence[Watch]) -> Iterator[Metric]:
    def family(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
        return GaugeMetricFamily(f"hyoid_model_{name}", meaning, labels=[*LABELS, *labels])

    alerts = family("alert", "Whether the alert is raised.", "kind")
    studies = family("studies", "Studies that the model was for.")
    paired = family("paired_patients", "Patients with both an answer and pathology.")
    outcomes = family("outline_studies", "Studies of a model that gives outlines.", "outcome")
    opinions = family("feedback", "Readers' feedback on its findings.", "verdict")
    shares = {name: family(name, meaning, "bound") for name, (meaning, _) in ESTIMATES.items()}
    for watch in watches:
        named = [watch.model.name, watch.model.version, watch.model.state]
        raised = dict(watch.alerts)
        for kind in Alert:
            alerts.add_metric([*named, kind], kind in raised)
        studies.add_metric(named, len(watch.live.studies))
        paired.add_metric(named, len(watch.live.paired))
        for verdict, count in zip(("agreed", "disagreed"), watch.feedback, strict=True):
            opinions.add_metric([*named, verdict], count)
        if watch.gives_outlines:
            for outcome, count in watch.live.outline_counts.items():
                outcomes.add_metric([*named, outcome], count)
        for name, (_, figure) in ESTIMATES.items():
            estimate = figure(watch.live)
            for bound in BOUNDS:
                shares[name].add_metric([*named, bound], getattr(estimate, bound, math.nan))
    yield from (alerts, studies, paired, opinions, outcomes, *shares.values())
