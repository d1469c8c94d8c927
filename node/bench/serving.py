"""A real `hyoid serve`, with a config and a data folder of its own."""

import json
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from models.bundle import Bundle
from models.errors import HyoidError
from node.bench.figures import Run
from node.bench.peers import Orthanc, store_and_watch
from node.bench.processes import HYOID_COMMAND, Memory, Process
from node.bench.scans import Study
from node.config.settings import load_config
from node.demo.peers import LOOPBACK, PACS_AE_TITLE, free_port
from node.registry.installed import Registry
from node.storage.overview import StudyStatus, stored_results, study_statuses
from node.storage.store import Store

CALLED = "HYOID_LARYNX"
SETTLE_SECONDS = 120

Probabilities = dict[str, list[float]]
"""By task, in the order of its classes."""


@dataclass(frozen=True)
class Results:
    probabilities: Probabilities
    heatmaps: list[int]
    """How many for each finding."""


@dataclass(frozen=True)
class Analysis:
    began: float
    ended: float
    stages: dict[str, float]


class Node:
    def __init__(self, process: Process, port: int, store: Store, tasks: Sequence[str]) -> None:
        self.process, self.port, self._store, self._tasks = process, port, store, tasks
        (self.worker,) = (
            each
            for each in process.family()
            if "libtorch" in Path(f"/proc/{each.pid}/maps").read_text()
        )
        self._memory = Memory([self.worker])

    def study(
        self, study: Study, archive: Orthanc, with_ingest: bool = False
    ) -> tuple[Run, Results]:
        study.renew()
        self._memory.reset()
        began, acknowledged = store_and_watch(study, self.port, CALLED)
        analysis = self.analysis(study.uid)
        results = self.results(study.uid, archive)
        stored = archive.stored_at(study.uid, 2 + sum(results.heatmaps))  # an SR and a summary
        stages = {"ingest": acknowledged - began} if with_ingest else {}
        stages |= {"waiting": analysis.began - acknowledged, **analysis.stages}
        stages["sending"] = stored - analysis.ended
        seconds = stored - (began if with_ingest else acknowledged)
        return Run(seconds, stages, self._memory.peak()), results

    def analysis(self, study_uid: str) -> Analysis:
        ended, said = self.process.wait_for(rf"study {study_uid} took ([\d.]+) s: (.*)| ERROR .*")
        if said[1] is None:
            raise HyoidError(f"The node logged{said[0]}")
        stages = {name: float(spent) for name, spent in re.findall(r"(\w[^,]*) ([\d.]+)", said[2])}
        return Analysis(ended - float(said[1]), ended, stages)

    def results(self, study_uid: str, archive: Orthanc) -> Results:
        """Once they are delivered. Anything short of a finding and heatmaps for each is a fault."""
        for status in self._statuses(study_uid):
            if status.state == "delivered":
                break
            if status.state != "sending":
                raise HyoidError(f"The phantom's study is {status.state}: {status.reason}")
        entry = json.loads(stored_results(self._store, study_uid))
        for each in entry["not_assessed"]:
            if each["handler"] in self._tasks:
                raise HyoidError(
                    f"The phantom's {each['handler']} was not assessed: {each['reason']}"
                )
        found = {each["handler"]: each["probabilities"] for each in entry["findings"]}
        series = sorted(archive.series(study_uid), key=lambda s: s["MainDicomTags"]["SeriesNumber"])
        heatmaps = [
            len(each["Instances"])
            for each in series
            if "heatmap" in each["MainDicomTags"]["SeriesDescription"]
        ]
        if len(heatmaps) != len(self._tasks):
            raise HyoidError("A finding came to Orthanc without its heatmaps.")
        return Results({task: list(found[task].values()) for task in self._tasks}, heatmaps)

    def require_whole(self, study: Study) -> None:
        next(s for s in self._statuses(study.uid) if s.instances == len(study.files))

    def _statuses(self, study_uid: str) -> Iterator[StudyStatus]:
        deadline, statuses = time.monotonic() + SETTLE_SECONDS, []
        while time.monotonic() < deadline:
            yield from (statuses := study_statuses(self._store, [study_uid]))
            time.sleep(0.25)
        last = "".join(f"{s.state} with {s.instances} images: {s.reason}" for s in statuses)
        raise HyoidError(f"The phantom's study stays {last or 'unknown to the node'}")


def write_config(folder: Path, archive: Orthanc | None = None) -> Path:
    """Without an archive, no study is ever analysed. The key is in the folder above."""
    pacs = f'ae_title = "{PACS_AE_TITLE}", host = "{LOOPBACK}"'
    quiet = 0 if archive else 86400
    lines = [
        f'node = {{ port = {free_port()}, keys_dir = "../keys", quiet_seconds = {quiet} }}',
        f"console = {{ port = {free_port()} }}",
        f"sources = [{{ {pacs} }}]",
        f'indications = [{{ called_ae_title = "{CALLED}", site = "larynx" }}]',
    ]
    if archive:
        lines += [
            f'destinations = [{{ name = "a", {pacs}, port = {archive.port}, research = true }}]'
        ]
    (path := folder / "hyoid.toml").write_text("\n".join(lines))
    return path


@contextmanager
def serving(config: Path, bundles: Sequence[Bundle], settings: Mapping[str, str]) -> Iterator[Node]:
    section = load_config(config).node
    store = Store.open(section)
    for bundle in bundles:
        Registry(store).install(bundle)
    with Process("hyoid serve", [*HYOID_COMMAND, "serve", "--config", config], settings) as process:
        process.wait_for("ready: ")
        yield Node(process, section.port, store, [each.manifest.task for each in bundles])
