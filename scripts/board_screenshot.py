"""Makes the manual's picture of a tumour-board list, from synthetic charts and no study.

Run `python -m scripts.board_screenshot`. It needs the `dev` extra and Chromium.
"""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from node.admin import logins
from node.base.roles import UserRole
from node.config.settings import load_config
from node.console.server import serving_console
from node.demo import peers, records
from node.storage.store import Store, create_key_if_new

PICTURE = Path(__file__).parents[1] / "docs/images/tumour-board.png"
PASSWORD = "only for this picture"
CONFIG = """
[console]
port = {port}

[fhir]
base_url = "{url}"
identifier_system = "{system}"
"""


def make_picture(file: Path) -> None:
    charts = [
        *records.fhir_resources("T2", 0, "PHANTOM-1"),
        *records.follow_up_resources("PHANTOM-2", ""),
    ]
    patients = (each for each in charts if each["resourceType"] == "Patient")
    for patient, given in zip(patients, ("Untreated", "Treated"), strict=True):
        patient["name"] = [{"family": "Phantom", "given": [given]}]
    with tempfile.TemporaryDirectory() as folder, peers.stand_in_fhir_server(charts) as url:
        text = CONFIG.format(port=peers.free_port(), url=url, system=records.IDENTIFIER_SYSTEM)
        (path := Path(folder, "hyoid.toml")).write_text(text)
        config = load_config(path)
        create_key_if_new(config.node)
        store = Store.open(config.node)
        logins.add(store, "reader", UserRole.CLINICIAN, PASSWORD)
        with serving_console(config, store, dict):
            _photograph(config.console.url, file)


def _photograph(url: str, file: Path) -> None:
    # Chromium's sandbox does not start in a container. Only this node's pages are opened.
    program, options = shutil.which("chromium"), ["--no-sandbox"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=options) as browser,
    ):
        page = browser.new_page(base_url=url, viewport={"width": 1200, "height": 1240})
        page.goto("/patients")
        page.get_by_label("Name").fill("reader")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.get_by_label("Patient IDs").fill("PHANTOM-1\nPHANTOM-2\nPHANTOM-30")
        page.get_by_role("button", name="Show the patients").click()
        page.wait_for_url("**/patients/lists/*")
        page.screenshot(path=file)


if __name__ == "__main__":
    make_picture(PICTURE)
