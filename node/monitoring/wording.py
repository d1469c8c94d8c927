"""A model's figures in words, for the command line and the console alike."""

from collections import Counter
from collections.abc import Sequence

from models.estimates import Estimate
from node.monitoring.figures import LiveFigures
from node.monitoring.watch import Check, Watch

NONE_YET, MOST_VALUES = "none yet", 4
LEANING = "An indeterminate answer counts as its likeliest class."
BIAS = "Only patients who were operated on have pathology, so accuracy speaks of them alone."


def figure_rows(watch: Watch) -> list[list[str]]:
    """Each figure's name, its live value and its value in the evaluation."""
    live, evaluated = _figures(watch.live), _figures(watch.evaluated)
    return [
        [name, _told(estimate, name), _told(evaluated.get(name), name)]
        for name, estimate in live.items()
    ]


def verdict(check: Check) -> str:
    if check.rise:
        return check.rise.describe()
    return "no sign of a change" if check.comparison.is_tested else "too few to tell"


def shares(values: Sequence[str]) -> str:
    """The commonest, each with its count."""
    counts = Counter(values).most_common()
    told = [f"{value} ({count})" for value, count in counts[:MOST_VALUES]]
    return ", ".join(told + ["others"] * (len(counts) > MOST_VALUES)) or NONE_YET


def remarks(watch: Watch) -> list[str]:
    if not watch.has_label_source:
        return [
            LEANING,
            "The record has no place for this model's truth, so its accuracy is not followed.",
        ]
    unpaired = (
        "Studies left out of accuracy, as their pathology was known beforehand or follows "
        f"another AJCC edition: {watch.left_unpaired}."
    )
    return [LEANING, BIAS, *[unpaired] * bool(watch.left_unpaired)]


def _figures(figures: LiveFigures) -> dict[str, Estimate | None]:
    return {
        "accuracy": figures.accuracy,
        **{
            f"accuracy when the truth is {name}": each
            for name, each in figures.sensitivities.items()
        },
        "answers that held the truth": figures.coverage,
        "overconfidence": figures.overconfidence,
        "indeterminate answers": figures.indeterminate,
        "abstention": figures.abstention,
    }


def _told(estimate: Estimate | None, name: str) -> str:
    return (
        estimate.describe("+.0%" if name == "overconfidence" else ".0%") if estimate else NONE_YET
    )
