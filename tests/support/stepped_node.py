"""A node whose steps a test takes one at a time, with stand-in archives on real sockets."""

import hashlib
from contextlib import ExitStack
from unittest import mock

from driving import hyoid, studies, wait_for, write_config
from pacs import Pacs

from handlers.kinds.locator.locating import locate
from node.analysis.chart_reader import ChartReader
from node.analysis.loading import warm_models
from node.config.settings import load_config
from node.delivery.worker import DeliveryWorker
from node.demo import peers
from node.imaging.parsing import parse
from node.ingest.listener import Listener
from node.jobs.ehr_polling import look_once
from node.jobs.worker import Worker
from node.registry import eligibility
from node.registry.installed import Registry
from node.storage.database.schema import AssociationLease
from node.storage.queues import deliveries, jobs
from node.storage.store import Store

_LOCATED = {}


def locate_once(volume, locator):
    """Most tests send the same phantom to the shipped locator."""
    slices = hashlib.sha256(
        b"".join(volume.decode(k).tobytes() for k in range(len(volume.origins)))
    )
    key = (
        slices.digest(),
        locator.settings.model_dump_json(),
        *(e.tobytes() for e in (volume.origins, volume.row_step, volume.column_step)),
    )
    if key not in _LOCATED:
        _LOCATED[key] = locate(volume, locator)
    return _LOCATED[key]


class SteppedNode(ExitStack):
    def __init__(self, folder, extra="", names=("research", "clinical"), node=""):
        """`extra` goes on from the last destination's keys."""
        super().__init__()
        self.enter_context(mock.patch("node.analysis.exams.locate", locate_once))
        self.ports = {name: peers.free_port() for name in names}
        destinations = [(name, port, name == "research") for name, port in self.ports.items()]
        self.config_path = write_config(folder, peers.free_port(), destinations, extra, node=node)
        hyoid("init", folder)
        self.config = load_config(self.config_path)
        self.store = Store.open(self.config.node)
        self.registry = Registry(self.store)
        self.read_chart = ChartReader(self.config.fhir)
        models = warm_models(self.registry, self.store.key)
        self.worker = Worker(self.config, self.store, models, self.read_chart)
        self._received = {}
        self.listener = Listener(self.config, self.store)
        self.listener.start()
        self.callback(self.listener.stop)

    def start_archives(self, *names):
        for name in names or self.ports:
            self._received[name] = self.enter_context(peers.stand_in_pacs(self.ports[name]))

    def start_pacs(self, name="research", **traits):
        pacs = self.enter_context(Pacs(self.ports[name], self.config.node.port, **traits))
        self._received[name] = pacs.files
        return pacs

    def send(self, images, called="HYOID"):
        peers.route(images, self.config.node.port, called)
        wait_for(lambda: not self.open_associations())

    def open_associations(self):
        with self.store.database.reading() as session:
            return session.query(AssociationLease).count()

    def deliver(self):
        deliveries.retry_now(self.store)
        for destination in self.config.destinations:
            while DeliveryWorker(self.config, self.store, destination).deliver_once():
                pass

    def go_on(self):
        """All that is due without anything being sent."""
        while look_once(self.store, self.read_chart) or self.worker.work_once():
            pass
        while jobs.queue_postponed(self.store):
            self.worker.work_once()
        self.deliver()

    def process(self, images, called="HYOID"):
        self.send(images, called)
        assert self.worker.work_once()
        self.deliver()
        return self.status()

    def run(self, *arguments):
        return hyoid(*arguments, "--config", self.config_path)

    def approve(self, name):
        """Without evidence, for tests of where results go."""
        return eligibility.approve(self.store, self.config.models, name, "the test", "a test")

    def status(self):
        (study,) = studies(self.config_path)
        return study

    def received(self, name):
        return [parse(content) for content in self._received[name]]

    def reports(self, name):
        return [each for each in self.received(name) if each.Modality == "SR"]
