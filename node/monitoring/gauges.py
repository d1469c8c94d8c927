"""The models' live figures and alerts, as Prometheus metrics."""

import math
from collections.abc import Callable, Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from models.estimates import Estimate
from node.monitoring.figures import LiveFigures
from node.monitoring.watch import Alert, Watch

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
    shares = {name: family(name, meaning, "bound") for name, (meaning, _) in ESTIMATES.items()}
    for watch in watches:
        named = [watch.model.name, watch.model.version, watch.model.state]
        raised = dict(watch.alerts)
        for kind in Alert:
            alerts.add_metric([*named, kind], kind in raised)
        studies.add_metric(named, len(watch.live.studies))
        paired.add_metric(named, len(watch.live.paired))
        for name, (_, figure) in ESTIMATES.items():
            estimate = figure(watch.live)
            for bound in BOUNDS:
                shares[name].add_metric([*named, bound], getattr(estimate, bound, math.nan))
    yield from (alerts, studies, paired, *shares.values())
