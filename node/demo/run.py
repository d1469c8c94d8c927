"""The whole loop on one machine: archive, FHIR server and node."""

import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from models.errors import HyoidError
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.analysis.loading import ModelSet
from node.base.progress import progress
from node.config.console import ConsoleSection
from node.config.settings import Config, NodeSection
from node.demo import peers
from node.demo.page import Shown, write_page
from node.demo.records import IDENTIFIER_SYSTEM
from node.demo.training import train_demo_models
from node.demo.unseen import Unseen, unseen_studies
from node.imaging.parsing import encode, parse
from node.jobs.analyze_files import clear_earlier_results, write_results
from node.registry.installed import LOCATOR, SHIPPED_LOCATOR, describe
from node.registry.model_info import ModelState
from node.report.header import FIRST_SERIES_NUMBER
from node.report.study_entry import StudyEntry
from node.service.node import RunningNode, running_node
from node.storage.keys import SiteKey
from node.storage.overview import stored_results, study_statuses
from node.storage.store import Store, create_key_if_new

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Demo:
    shown: list[Shown]
    page: Path
    config: Config
    store: Store
    models: ModelSet
    node: RunningNode


@contextmanager
def running_demo(out: Path, console: ConsoleSection) -> Iterator[Demo]:
    """Given once its results are in `out`. The node and its peers run until the block ends."""
    clear_earlier_results(out)
    with tempfile.TemporaryDirectory(prefix="hyoid-demo-") as folder, ExitStack() as stack:
        node = NodeSection(
            data_dir=Path(folder, "data"), keys_dir=Path(folder, "keys"), quiet_seconds=0.5
        )
        create_key_if_new(node)
        store = Store.open(node)
        models, studies = _trained_models(store.key), list(unseen_studies())
        records = [resource for study in studies for resource in study.chart]
        fhir_url = stack.enter_context(peers.stand_in_fhir_server(records))
        received = stack.enter_context(peers.stand_in_pacs(archive_port := peers.free_port()))
        node.port = peers.free_port()
        config = _config(node, console, archive_port, fhir_url)
        with progress("Sending phantoms through the node", len(studies)) as advance:
            running = stack.enter_context(running_node(config, models))
            for study in studies:
                peers.route(study.images, node.port, node.ae_title)
            _wait_for_delivery(store, lambda: not running.fault, advance)
        shown = [_saved(each, received, store, out) for each in studies]
        write_results(out, [each.entry.as_json() for each in shown])
        yield Demo(shown, write_page(out, shown), config, store, models, running)


def _trained_models(key: SiteKey) -> ModelSet:
    locator = shipped_bundle(LOCATOR)
    trained = train_demo_models(Locator.load(locator), key).values()
    bundles = [(describe(each, ModelState.DEMO), each) for each in trained]
    return ModelSet.unregistered([(SHIPPED_LOCATOR, locator), *bundles], key)


def _config(node: NodeSection, console: ConsoleSection, archive_port: int, fhir_url: str) -> Config:
    pacs = {"ae_title": peers.PACS_AE_TITLE, "host": peers.LOOPBACK}
    return Config.model_validate(
        {
            "node": node,
            "sources": [pacs],
            "destinations": [pacs | {"name": "archive", "port": archive_port, "research": True}],
            "fhir": {"base_url": fhir_url, "identifier_system": IDENTIFIER_SYSTEM},
            "console": console,
        }
    )


def _wait_for_delivery(
    store: Store, is_alive: Callable[[], bool], advance: Callable[[float], None]
) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        studies = study_statuses(store)
        waiting = [study for study in studies if study.state != "delivered"]
        advance(len(studies) - len(waiting))
        if not waiting:
            return
        for study in waiting:
            under_way = study.state in ("receiving", "analysing", "sending")
            if not (under_way and is_alive() and time.monotonic() < deadline):
                raise HyoidError(f"One of the demo's studies is {study.state}: {study.reason}")
        time.sleep(0.2)


def _saved(study: Unseen, received: list[bytes], store: Store, out: Path) -> Shown:
    """What the archive got, a PNG made from each picture as it got it, and the study itself."""
    study_uid = study.images[0].StudyInstanceUID
    entry = StudyEntry.from_json(stored_results(store, study_uid))
    entry.files = []
    results = [
        (r, content) for content in received if (r := parse(content)).StudyInstanceUID == study_uid
    ]
    for result, content in results:
        if result.Modality == "SR":
            name = f"{study.task}-report"
        else:
            is_summary = result.SeriesNumber == FIRST_SERIES_NUMBER
            name = f"{study.task}-" + (
                "summary" if is_summary else f"heatmap-{result.InstanceNumber}"
            )
            Image.fromarray(result.pixel_array).save(out / f"{name}.png")
            entry.files.append(f"{name}.png")
        (out / f"{name}.dcm").write_bytes(content)
        entry.files.append(f"{name}.dcm")
    source = "phantom.zip" if study.task == "staging" else f"phantom-{study.task}.zip"
    with zipfile.ZipFile(out / source, "w") as archive:
        for image in study.images:
            archive.writestr(f"{image.InstanceNumber:03}.dcm", encode(image))
    return Shown(study, entry, results[0][0], source)
