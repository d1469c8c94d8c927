"""The whole loop on one machine: archive, FHIR server and node."""

import json
import tempfile
import time
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from pydicom import Dataset

from models.errors import HyoidError
from models.locator.locator import Locator
from models.shipped import shipped_bundle
from node.assessment import ModelState
from node.config import Config, NodeSection
from node.demo import peers
from node.demo.model import train_demo_model
from node.demo.page import write_page
from node.demo.phantom import make_phantom
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources
from node.demo.scanner import scan
from node.dicom.reading import parse
from node.pipeline.analyze import clear_earlier_results, write_results
from node.pipeline.loading import ModelSet, load_model
from node.pipeline.service import running_node
from node.progress import progress
from node.registry import LOCATOR, SHIPPED_LOCATOR, describe
from node.report.header import FIRST_SERIES_NUMBER
from node.report.result_set import encode
from node.storage.overview import stored_results, study_statuses
from node.storage.store import Store, create_key_if_new

UNSEEN_SEED = 1000
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class DemoOutcome:
    entry: dict[str, Any]
    truth: str
    page: Path


def run_demo(out: Path) -> DemoOutcome:
    clear_earlier_results(out)
    with tempfile.TemporaryDirectory(prefix="hyoid-demo-") as folder:
        node = NodeSection(
            port=peers.free_port(),
            data_dir=Path(folder, "data"),
            keys_dir=Path(folder, "keys"),
            quiet_seconds=0.5,
        )
        create_key_if_new(node)
        store = Store.open(node)
        locator = Locator.load(shipped_bundle(LOCATOR))
        bundle = train_demo_model(locator, store.key)
        staging = describe(bundle, ModelState.DEMO), load_model(bundle, store.key)
        models = ModelSet.of([(SHIPPED_LOCATOR, locator), staging])

        phantom = make_phantom(UNSEEN_SEED, "T2", "left", pixel_mm=0.6)
        images = scan(phantom.ct)
        with peers.stand_in_fhir_server(fhir_resources(phantom.lesion, UNSEEN_SEED)) as fhir_url:
            received = _through_the_node(images, node, fhir_url, models, store)
        entry = json.loads(stored_results(store, images[0].StudyInstanceUID))

    entry["files"] = _save(received, out)
    write_results(out, [entry])
    with zipfile.ZipFile(out / "phantom.zip", "w") as archive:
        for image in images:
            archive.writestr(f"{image.InstanceNumber:03}.dcm", encode(image))
    page = write_page(out, entry, phantom.lesion, bundle, parse(received[0]))
    return DemoOutcome(entry, phantom.lesion.describe(), page)


def _through_the_node(
    images: list[Dataset], node: NodeSection, fhir_url: str, models: ModelSet, store: Store
) -> list[bytes]:
    pacs = {"ae_title": peers.ARCHIVE_AE_TITLE, "host": peers.LOOPBACK}
    archive_port = peers.free_port()
    config = Config.model_validate(
        {
            "node": node,
            "sources": [pacs],
            "destinations": [pacs | {"name": "archive", "port": archive_port, "research": True}],
            "fhir": {"base_url": fhir_url, "identifier_system": IDENTIFIER_SYSTEM},
        }
    )
    with (
        progress("Sending a phantom through the node", 3) as advance,
        peers.stand_in_archive(archive_port) as received,
        running_node(config, models) as is_alive,
    ):
        advance(1)
        peers.route(images, node.port, node.ae_title)
        advance(2)
        _wait_for_delivery(store, is_alive)
        advance(3)
    return received


def _wait_for_delivery(store: Store, is_alive: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (study := study_statuses(store)[0]).state != "delivered":
        under_way = study.state in ("receiving", "analysing", "sending")
        if not (under_way and is_alive() and time.monotonic() < deadline):
            raise HyoidError(f"The demo's study is {study.state}: {study.reason}")
        time.sleep(0.2)


def _save(received: list[bytes], out: Path) -> list[str]:
    """What the archive got, and a PNG made from each picture as it got it."""
    names = []
    for content in received:
        result = parse(content)
        if result.Modality == "SR":
            name = "report"
        else:
            is_summary = result.SeriesNumber == FIRST_SERIES_NUMBER
            name = "summary" if is_summary else f"heatmap-1-{result.InstanceNumber}"
            Image.fromarray(result.pixel_array).save(out / f"{name}.png")
            names.append(f"{name}.png")
        (out / f"{name}.dcm").write_bytes(content)
        names.append(f"{name}.dcm")
    return names
