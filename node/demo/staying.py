"""Keeps the demo's node up, with its console, and gives the user files to try in it."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from handlers.contract.case import Case
from handlers.geometry import collage
from handlers.geometry.images import Scan
from handlers.kinds.locator import locate
from handlers.questions import resectability
from models.errors import HyoidError
from node.admin import heartbeat, logins
from node.admin.checks import why_unusable
from node.config.console import ConsoleSection
from node.console.server import serving_console
from node.demo.nose import make_frame
from node.demo.peers import LOOPBACK, free_port
from node.demo.phantom import Neck
from node.demo.run import Demo
from node.demo.unseen import SEED


def console_at(port: int | None) -> ConsoleSection:
    """With none given, the usual port, or any other where a real node has that."""
    usual = ConsoleSection().port
    if fault := why_unusable(LOOPBACK, port or usual):
        if port:
            raise HyoidError(f"Port {port} cannot be opened: {fault}. Give another --port.")
        port = free_port()
    return ConsoleSection(host=LOOPBACK, port=port or usual)


def write_samples(demo: Demo, out: Path) -> dict[Path, str]:
    """Each file, with what to say of it on the form."""
    volume = Neck(SEED + 10, 0.75).with_lesion("borderline", "right").volume()
    scan = Scan(volume, locate(volume, demo.models.locator))
    views = resectability.prepare(Case(scan), resectability.PLAN)
    collage.picture_of(views).save(out / "collage.png")
    Image.fromarray(make_frame(SEED + 10, "deviated septum")).save(out / "photo.jpg", quality=95)
    return {
        out / demo.shown[0].source: "a DICOM study, of the oropharynx",
        out / "collage.png": "a collage, of the oral cavity",
        out / "photo.jpg": "an endoscopy photo",
    }


@contextmanager
def console_until_stopped(demo: Demo) -> Iterator[str | None]:
    """Gives the first login's password. After the block, it waits for Ctrl-C or SIGTERM."""
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))
    console_at(demo.config.console.port)  # it may have been taken while the models were trained
    with serving_console(demo.config, demo.store, demo.node.parts, demo.models):
        yield logins.create_first_if_none(demo.store, is_new_node=True)
        while not signalled:
            if demo.node.fault:
                raise HyoidError(demo.node.fault)
            heartbeat.beat(demo.store.folder)
            time.sleep(0.2)
