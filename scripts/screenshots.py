"""Makes the manual's pictures from the demo's node, which has only synthetic patients.

Run `python scripts/screenshots.py [FOLDER]`. The default folder is docs/images. It needs the
`dev` extra and Chromium, and takes a few minutes because it trains the demo's models.
"""

import io
import shutil
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect, sync_playwright
from pynetdicom import AE
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from node.admin import heartbeat, logins
from node.console.server import serving_console
from node.demo.peers import LOOPBACK
from node.demo.run import Demo, console_at, running_demo

IMAGES = Path(__file__).parents[1] / "docs/images"
PAGE_WIDTH, TALLEST_PAGE = 1200, 1120
HEATMAP_SIDE, GAP = 360, 8
MEASUREMENTS_END = 1170
"""Where the table of lesions ends on the summary page."""
PATIENCE_MS = 120_000
MOST_BYTES = 250_000


def make_pictures(out: Path) -> None:
    if (chromium := shutil.which("chromium")) is None:
        sys.exit("Chromium was not found. Install it, for example with `apt install chromium`.")
    out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as results,
        running_demo(Path(results), console_at(None)) as demo,
        serving_console(demo.config, demo.store, demo.node.parts, demo.models),
        sync_playwright() as playwright,
        # Chromium's sandbox does not start in a container. Only the demo's pages are opened.
        playwright.chromium.launch(executable_path=chromium, args=["--no-sandbox"]) as browser,
    ):
        outlined = demo.shown[0]
        summary = Image.open(Path(results, f"{outlined.example.task}-summary.png"))
        _save(summary.crop((0, 60, summary.width, MEASUREMENTS_END)), out / "demo.png")
        _save(Image.open(Path(results, outlined.pictures[0])), out / "outline.png")
        _save(_heatmaps(demo, Path(results)), out / "heatmaps.png")
        _save(Image.open(Path(results, "brief-summary.png")), out / "brief.png")
        page = browser.new_page(base_url=demo.config.console.url)
        page.set_viewport_size({"width": PAGE_WIDTH, "height": 400})
        page.set_default_timeout(PATIENCE_MS)
        _log_in(page, demo)
        _call_as_an_unknown_sender(demo)
        _photograph(page, "/studies", out / "console-studies.png")
        _photograph(page, f"/studies/{demo.shown[0].entry.study_uid}", out / "console-study.png")
        _photograph(page, "/models", out / "console-models.png")
        _run_the_checks(page, demo)
        _photograph(page, "/connections", out / "console-connections.png")


def _heatmaps(demo: Demo, results: Path) -> Image.Image:
    """One heatmap from each classifier, in a row."""
    heatmaps = [Image.open(results / each.pictures[0]) for each in demo.shown[1:] if each.pictures]
    sheet = Image.new("RGB", (len(heatmaps) * (HEATMAP_SIDE + GAP) - GAP, HEATMAP_SIDE))
    for number, heatmap in enumerate(heatmaps):
        heatmap.thumbnail((HEATMAP_SIDE, HEATMAP_SIDE), Image.Resampling.LANCZOS)
        sheet.paste(heatmap, (number * (HEATMAP_SIDE + GAP), 0))
    return sheet


def _log_in(page: Page, demo: Demo) -> None:
    password = logins.create_first_if_none(demo.store, is_new_node=True)
    assert password is not None
    page.goto("/login")
    page.get_by_label("Name").fill(logins.FIRST_NAME)
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("**/studies")


def _call_as_an_unknown_sender(demo: Demo) -> None:
    """Gives the Connections page a refusal to show."""
    sender = AE("CT_ROOM_2")
    sender.add_requested_context(Verification)
    sender.associate(LOOPBACK, demo.config.node.port, ae_title=demo.config.node.ae_title)


def _run_the_checks(page: Page, demo: Demo) -> None:
    heartbeat.beat(demo.store.folder)
    page.goto("/connections")
    page.get_by_role("button", name="Run the checks").click()
    expect(page.locator("#checks .heading .badge:not(.busy)")).to_be_visible(timeout=PATIENCE_MS)


def _photograph(page: Page, path: str, file: Path) -> None:
    response = page.goto(path)
    if not (response and response.ok):
        sys.exit(f"The console's page {path} did not load.")
    page.evaluate("Promise.all([...document.images].map(i => (i.loading = 'eager', i.decode())))")
    picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    _save(picture.crop((0, 0, picture.width, min(picture.height, TALLEST_PAGE))), file)


def _save(picture: Image.Image, file: Path) -> None:
    """Keeps every colour, unless the file is then too large."""
    picture = picture.convert("RGB")
    picture.save(file, optimize=True)
    if file.stat().st_size > MOST_BYTES:
        palette = picture.quantize(256, Image.Quantize.FASTOCTREE)
        picture.quantize(palette=palette).save(file, optimize=True)  # this step dithers
    print(f"{file}: {file.stat().st_size // 1000} kB")


if __name__ == "__main__":
    make_pictures(Path(sys.argv[1]) if len(sys.argv) > 1 else IMAGES)
