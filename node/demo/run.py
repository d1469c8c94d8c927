"""Runs the demo: a node, with a stand-in PACS and FHIR server, on this machine."""

import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from handlers.contract.case import Case
from handlers.geometry import collage
from handlers.geometry.images import Scan
from handlers.kinds.locator.locating import locate
from handlers.questions import resectability
from models.errors import HyoidError
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.admin import heartbeat, logins
from node.admin.checks import why_unusable
from node.analysis.loading import ModelSet
from node.base.progress import progress
from node.config.console import ConsoleSection
from node.config.settings import Config, NodeSection
from node.console.server import serving_console
from node.demo import peers
from node.demo.examples import SEED, ExampleResult, example_studies, save_result, write_page
from node.demo.nose import make_frame
from node.demo.peers import LOOPBACK, free_port
from node.demo.phantom import Neck
from node.demo.records import IDENTIFIER_SYSTEM
from node.demo.training import train_demo_models
from node.jobs.analyze_files import clear_earlier_results, write_results
from node.registry.installed import LOCATOR, SHIPPED_BRIEF, SHIPPED_LOCATOR, describe
from node.registry.model_info import ModelState
from node.service.node import RunningNode, running_node
from node.storage.keys import SiteKey
from node.storage.overview import study_statuses
from node.storage.store import Store, create_key_if_new

PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Demo:
    """The running demo and its results."""

    shown: list[ExampleResult]
    page: Path
    config: Config
    store: Store
    models: ModelSet
    node: RunningNode


@contextmanager
def running_demo(out: Path, console: ConsoleSection) -> Iterator[Demo]:
    """Trains, sends the examples and writes their results. The node runs until the block ends."""
    clear_earlier_results(out)
    with tempfile.TemporaryDirectory(prefix="hyoid-demo-") as folder, ExitStack() as stack:
        node = NodeSection(
            data_dir=Path(folder, "data"), keys_dir=Path(folder, "keys"), quiet_seconds=0.5
        )
        create_key_if_new(node)
        store = Store.open(node)
        models, studies = _trained_models(store.key), list(example_studies())
        charts = [resource for study in studies for resource in study.chart]
        fhir_url = stack.enter_context(peers.stand_in_fhir_server(charts))
        listings = [each for study in studies for each in study.listings]
        received = stack.enter_context(peers.stand_in_pacs(pacs_port := free_port(), listings))
        node.port = free_port()
        config = _config(node, console, pacs_port, fhir_url)
        with progress("Sending phantoms through the node", len(studies)) as advance:
            running = stack.enter_context(running_node(config, models))
            for study in studies:
                peers.route(study.images, node.port, node.ae_title)
                _wait_for_delivery(store, running, advance)
        shown = [save_result(each, received, store, out) for each in studies]
        write_results(out, [each.entry.as_json() for each in shown])
        yield Demo(shown, write_page(out, shown), config, store, models, running)


def _trained_models(key: SiteKey) -> ModelSet:
    locator = shipped_bundle(LOCATOR)
    trained = train_demo_models(Locator.load(locator), key).values()
    bundles = [(describe(each, ModelState.DEMO), each) for each in trained]
    brief = SHIPPED_BRIEF, shipped_bundle(SHIPPED_BRIEF.name)
    return ModelSet.unregistered([(SHIPPED_LOCATOR, locator), *bundles, brief], key)


def _config(node: NodeSection, console: ConsoleSection, pacs_port: int, fhir_url: str) -> Config:
    pacs = {"ae_title": peers.PACS_AE_TITLE, "host": LOOPBACK}
    return Config.model_validate(
        {
            "node": node,
            "sources": [pacs],
            "destinations": [pacs | {"name": "pacs", "port": pacs_port, "research": True}],
            "fhir": {"base_url": fhir_url, "identifier_system": IDENTIFIER_SYSTEM},
            "console": console,
        }
    )


def _wait_for_delivery(store: Store, node: RunningNode, advance: Callable[[float], None]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        studies = study_statuses(store)
        waiting = [study for study in studies if study.state != "delivered"]
        advance(len(studies) - len(waiting))
        if not waiting:
            return
        for study in waiting:
            under_way = study.state in ("receiving", "analysing", "sending")
            if not under_way or node.fault or time.monotonic() >= deadline:
                raise HyoidError(f"One of the demo's studies is {study.state}: {study.reason}")
        time.sleep(0.2)


def console_at(port: int | None) -> ConsoleSection:
    """The console's settings. With no `port`, it takes the usual port or else a free one."""
    usual = ConsoleSection().port
    if fault := why_unusable(LOOPBACK, port or usual):
        if port:
            raise HyoidError(f"Port {port} cannot be opened: {fault}. Give another --port.")
        port = free_port()
    return ConsoleSection(host=LOOPBACK, port=port or usual)


def write_samples(demo: Demo, out: Path) -> dict[Path, str]:
    """Writes files to upload in the console. Returns each with what to choose on the form."""
    volume = Neck(SEED + 10, 0.75).with_lesion("borderline", "right").volume()
    scan = Scan(volume, locate(volume, demo.models.locator))
    views = resectability.prepare(Case(scan), resectability.PLAN)
    collage.picture_of(views).save(out / "collage.png")
    Image.fromarray(make_frame(SEED + 10, "deviated septum")).save(out / "photo.jpg", quality=95)
    return {
        **{out / each.source: "a DICOM study, of the oropharynx" for each in demo.shown[:2]},
        out / "collage.png": "a collage, of the oral cavity",
        out / "photo.jpg": "an endoscopy photo",
    }


@contextmanager
def console_until_stopped(demo: Demo) -> Iterator[str | None]:
    """Gives the first login's password. After the block, it waits for Ctrl-C or SIGTERM."""
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))
    console_at(demo.config.console.port)  # the port may have been taken during training
    with serving_console(demo.config, demo.store, demo.node.parts, demo.models):
        yield logins.create_first_if_none(demo.store, is_new_node=True)
        while not signalled:
            if demo.node.fault:
                raise HyoidError(demo.node.fault)
            heartbeat.beat(demo.store.folder)
            time.sleep(0.2)
