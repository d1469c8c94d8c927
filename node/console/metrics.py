"""The node's metrics, read afresh at each scrape. No label names a patient or a study."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import case, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from handlers.clinical.chart import ChartStatus
from models.errors import HyoidError
from node.admin.certificates import expiries
from node.config.settings import Config
from node.console.health import Parts, free_bytes, reserve_bytes
from node.ingest.reception import REFUSALS
from node.monitoring.display import model_gauges
from node.monitoring.watch import watches
from node.storage import faults
from node.storage.counters import Counted
from node.storage.database.schema import Counter, Outcome, ResultSet, SetState, Study
from node.storage.leader_election import RunningProcess, how_many
from node.storage.store import Store

log = logging.getLogger(__name__)

QUEUED, WAITING, NOT_ASKED = "queued", "waiting", "not_asked"
RECENT_SECONDS = 24 * 3600
GPU_UNUSABLE = "Whether a worker uses the CPU because its GPU has failed."

ASSOCIATION_REFUSALS = ("unknown_sender", "unknown_title", "no_route", "tls", "busy")
ANALYSIS_FAILURES = ("error", "crash", "hang")
COUNTERS = {
    Counted.INSTANCES_RECEIVED: ("sender", "Instances received."),
    Counted.INSTANCES_REFUSED: ("cause", "Instances that were not stored."),
    Counted.ASSOCIATIONS_REFUSED: ("cause", "Associations that were refused."),
    Counted.ANALYSES: ("outcome", "Analyses that came to an outcome."),
    Counted.ANALYSIS_FAILURES: ("cause", "Attempts at analysis that failed."),
    Counted.SETS_DELIVERED: ("destination", "Result sets delivered."),
    Counted.DELIVERY_FAILURES: ("destination", "Attempts at delivery that failed."),
}


class NodeCollector(Collector):
    """Gives Prometheus the node's metrics."""

    def __init__(self, config: Config, store: Store, parts: Parts) -> None:
        self._config, self._store, self._parts = config, store, parts
        # Read once: an upgrade on disk does not change what is running.
        self._version = version("hyoid")

    def collect(self) -> Iterator[Metric]:
        yield _gauges("build_info", "The running version.", "version", {self._version: 1})
        yield _gauges("part_up", "Whether a part of the node is up.", "part", self._parts())
        yield _gauge("disk_free_bytes", "Free space in the data folder.", free_bytes(self._store))
        yield _gauge(
            "disk_reserve_bytes", "The space that is kept free.", reserve_bytes(self._config)
        )
        yield from _certificates(self._config)
        from_database = self._from_database()
        yield _gauge(
            "ledger_up", "Whether this scrape could read the database.", bool(from_database)
        )
        yield from from_database
        if from_database:
            yield from self._models()

    def _models(self) -> list[Metric]:
        try:
            return list(model_gauges(watches(self._store)))
        except (HyoidError, DBAPIError) as error:
            log.error("the models' figures cannot be read: %s", getattr(error, "orig", error))
            return []

    def _workers(self) -> int:
        """Without a broker, each `hyoid serve` has a worker of its own."""
        part = RunningProcess.WORKER if self._config.node.broker else RunningProcess.SERVE
        return how_many(self._store, part) if self._store.shared else 1

    def _from_database(self) -> list[Metric]:
        """All or nothing. Zeros in their place would read as a reset, or as an empty outbox."""
        try:
            with self._store.database.reading() as session:
                return [
                    *_counters(session, self._config),
                    *_studies(session),
                    *_outbox(session, self._config),
                    _gauge("workers", "Workers that are running.", self._workers()),
                    _gauge("gpu_unusable", GPU_UNUSABLE, faults.GPU in faults.standing(session)),
                ]
        except DBAPIError as error:
            log.error("the database cannot be read for metrics: %s", error.orig)
            return []


def _certificates(config: Config) -> Iterator[Metric]:
    found = expiries(config)
    readable = {setting: end is not None for setting, end in found.items()}
    yield _gauges("certificate_readable", "Whether the file can be read.", "setting", readable)
    ends = {setting: end.timestamp() for setting, end in found.items() if end}
    yield _gauges("certificate_expiry_timestamp_seconds", "When it expires.", "setting", ends)


def _known_labels(config: Config) -> dict[Counted, Iterable[str]]:
    """These start at zero, since increase() misses the event with which a series first appears."""
    destinations = [each.name for each in config.destinations]
    return {
        Counted.INSTANCES_RECEIVED: [each.ae_title for each in config.sources],
        Counted.INSTANCES_REFUSED: REFUSALS,
        Counted.ASSOCIATIONS_REFUSED: ASSOCIATION_REFUSALS,
        Counted.ANALYSES: Outcome,
        Counted.ANALYSIS_FAILURES: ANALYSIS_FAILURES,
        Counted.SETS_DELIVERED: destinations,
        Counted.DELIVERY_FAILURES: destinations,
    }


def _counters(session: Session, config: Config) -> Iterator[Metric]:
    stored, known = session.scalars(select(Counter)).all(), _known_labels(config)
    for name in Counted:
        label, meaning = COUNTERS[name]
        values = _zeros(known[name]) | {c.label: c.value for c in stored if c.name == name}
        family = CounterMetricFamily(f"hyoid_{name}", meaning, labels=[label])
        for labelled, value in values.items():
            family.add_metric([labelled], value)
        yield family


def _studies(session: Session) -> Iterator[Metric]:
    now = time.time()
    state_of = case(
        (Study.needs_work, QUEUED), (Study.waiting_for.is_not(None), WAITING), else_=Study.outcome
    )
    states = _zeros((QUEUED, WAITING, *Outcome))
    last_arrival = 0.0
    by_state = select(state_of.label("state"), func.count(), func.max(Study.last_arrival_at))
    for state, number, newest in session.execute(by_state.group_by("state")):
        if state:
            states[state] = number
        last_arrival = max(last_arrival, newest)
    yield _gauges("studies", "Studies in the database.", "state", states)
    yield _gauge(
        "last_arrival_timestamp_seconds", "When an instance last came; 0 if never.", last_arrival
    )

    queued_at = func.coalesce(Study.queued_at, Study.last_arrival_at)
    oldest = session.scalar(select(func.min(queued_at)).where(Study.needs_work))
    yield _gauge(
        "queue_oldest_age_seconds",
        "Time since the last instance of the oldest queued study; 0 if none is queued.",
        _age(oldest, now),
    )

    statuses = _zeros((*ChartStatus, NOT_ASKED))
    recent = select(Study.record_status, func.count()).group_by(Study.record_status)
    for status, number in session.execute(recent.where(Study.assessed_at > now - RECENT_SECONDS)):
        statuses[status or NOT_ASKED] = number
    yield _gauges(
        "recently_assessed_studies", "Studies assessed in the last 24 hours.", "record", statuses
    )


def _outbox(session: Session, config: Config) -> Iterator[Metric]:
    now = time.time()
    numbers = _zeros(each.name for each in config.destinations)
    ages = numbers.copy()
    pending = (
        select(ResultSet.destination, func.count(), func.min(ResultSet.created_at))
        .where(ResultSet.state == SetState.PENDING)
        .group_by(ResultSet.destination)
    )
    for destination, number, oldest in session.execute(pending):
        numbers[destination], ages[destination] = number, _age(oldest, now)
    yield _gauges("outbox_result_sets", "Result sets not yet delivered.", "destination", numbers)
    yield _gauges(
        "outbox_oldest_age_seconds", "Age of the oldest of them; 0 if none.", "destination", ages
    )


def _age(since: float | None, now: float) -> float:
    return 0 if since is None else max(now - since, 0)


def _zeros(labels: Iterable[str]) -> dict[str, float]:
    return dict.fromkeys(map(str, labels), 0)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"hyoid_{name}", meaning, value=value)


def _gauges(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"hyoid_{name}", meaning, labels=[label])
    for labelled, value in values.items():
        family.add_metric([labelled], value)
    return family
