"""A real `hyoid serve` with a config and a data folder of its own, and a PACS for its results."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pynetdicom import AE, evt

from models.errors import HyoidError
from node.bench.figures import TimedRun
from node.bench.processes import PYTHON, PeakMemory, WatchedProcess
from node.bench.scans import PhantomStudy
from node.config.settings import load_config
from node.demo.peers import LOOPBACK, PACS_AE_TITLE, free_port
from node.dicom.sender import RESULT_CLASSES
from node.storage.overview import StudyStatus, stored_results, study_statuses
from node.storage.store import Store

CALLED = "HYOID_LARYNX"
SETTLE_SECONDS = 120
OTHER_RESULTS = 2
"""The results that are not heatmaps: the SR and the summary."""

ResultsOf = Callable[[str], list[tuple[float, str]]]
"""Asks a PACS about a study UID. Gives each result's time of arrival and series description."""


class BenchNode:
    """A running node. It sends its results to `pacs_port`, and has a model for each of `tasks`."""

    def __init__(
        self, process: WatchedProcess, store: Store, config_path: Path, tasks: Sequence[str]
    ) -> None:
        self.process, self.store, self.tasks = process, store, tasks
        self.config_path, config = config_path, load_config(config_path)
        self.port, self.pacs_port = config.node.port, config.destinations[0].port
        self.worker = next(
            each
            for each in process.with_children()
            if "libtorch" in Path(f"/proc/{each.pid}/maps").read_text()
        )
        self.memory = PeakMemory([self.worker])

    def send(self, study: PhantomStudy) -> tuple[float, float]:
        """Returns when the sender connected, and when the last image was acknowledged."""
        address = LOOPBACK, self.port, PACS_AE_TITLE, CALLED
        command = [*PYTHON, "-m", "node.bench.sender", study.folder, *address]
        with WatchedProcess("The sender", command) as sender:
            sender.finish()
            _, times = sender.wait_for(r"sent from (\S+) to (\S+)")
        return float(times[1]), float(times[2])

    def time_study(self, study: PhantomStudy, pacs: ResultsOf) -> TimedRun:
        """Sends the study with new UIDs, and times it from its last acknowledgement."""
        study.renew()
        self.memory.reset()
        return self.time_results(study.uid, self.send(study)[1], pacs)

    def time_results(self, study_uid: str, acknowledged: float, pacs: ResultsOf) -> TimedRun:
        """Waits until the PACS has the results. A missing finding or heatmap is an error."""
        began, ended, stages = self.analysis(study_uid)
        status = self.wait_until(study_uid, lambda status: status.state != "sending")
        if status.state != "delivered":
            raise HyoidError(f"The phantom study is {status.state}: {status.reason}")
        for each in json.loads(stored_results(self.store, study_uid))["not_assessed"]:
            if each["handler"] in self.tasks:
                raise HyoidError(f"{each['handler']} was not assessed: {each['reason']}")
        results = pacs(study_uid)
        heatmaps = [series for _, series in results if "heatmap" in series]
        if len(set(heatmaps)) != len(self.tasks) or len(results) != OTHER_RESULTS + len(heatmaps):
            raise HyoidError("The PACS did not get all of the results of the phantom study.")
        stored = max(at for at, _ in results)
        stages = {"waiting": began - acknowledged, **stages, "sending": stored - ended}
        return TimedRun(stored - acknowledged, stages, self.memory.peak())

    def analysis(self, study_uid: str) -> tuple[float, float, dict[str, float]]:
        """When the analysis began and ended, and its stages, from the worker's log."""
        ended, line = self.process.wait_for(rf"study {study_uid} took ([\d.]+) s: (.*)| ERROR .*")
        if line[1] is None:
            raise HyoidError(f"The node logged{line[0]}")
        stages = {name: float(spent) for name, spent in re.findall(r"(\w[^,]*) ([\d.]+)", line[2])}
        return ended - float(line[1]), ended, stages

    def require_whole(self, study: PhantomStudy) -> None:
        self.wait_until(study.uid, lambda status: status.instances == len(study.files))

    def wait_until(self, study_uid: str, is_reached: Callable[[StudyStatus], bool]) -> StudyStatus:
        deadline, last = time.monotonic() + SETTLE_SECONDS, "unknown to the node"
        while time.monotonic() < deadline:
            for status in study_statuses(self.store, [study_uid]):
                if is_reached(status):
                    return status
                last = f"{status.state}, with {status.instances} images: {status.reason}"
            time.sleep(0.25)
        raise HyoidError(f"The phantom study is still {last}")


def write_config(folder: Path, analyses: bool = False) -> Path:
    """Writes a config for free loopback ports. Its key is in the folder above."""
    pacs = f'ae_title = "{PACS_AE_TITLE}", host = "{LOOPBACK}"'
    quiet = 0 if analyses else 86400
    lines = [
        f'node = {{ port = {free_port()}, keys_dir = "../keys", quiet_seconds = {quiet} }}',
        f"console = {{ port = {free_port()} }}",
        f"sources = [{{ {pacs} }}]",
        f'indications = [{{ called_ae_title = "{CALLED}", site = "larynx" }}]',
        f'destinations = [{{ name = "a", {pacs}, port = {free_port()}, research = true }}]',
    ]
    (path := folder / "hyoid.toml").write_text("\n".join(lines))
    return path


@contextmanager
def result_receiver(port: int) -> Iterator[ResultsOf]:
    """Stands in for a PACS. It notes when each result arrives, and stores nothing."""
    arrivals: dict[str, list[tuple[float, str]]] = {}

    def store(event: evt.Event) -> int:
        arrival = time.monotonic(), event.dataset.SeriesDescription
        arrivals.setdefault(event.dataset.StudyInstanceUID, []).append(arrival)
        return 0

    entity = AE(PACS_AE_TITLE)
    entity.maximum_pdu_size = 2**20
    for sop_class in RESULT_CLASSES:
        entity.add_supported_context(sop_class)
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield lambda study_uid: arrivals.get(study_uid, [])
    finally:
        entity.shutdown()
