"""The console in this process, and its users in Chromium or over plain HTTP.

    with served(node.config, node.store) as console, console.tab("viewer", PHONE) as page:
        page.goto("/models")
        look(page, "models")

With HYOID_SCREENSHOTS naming a folder, `look` saves each page there.
"""

import os
import re
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import needs
from driving import quick_hashing
from playwright.sync_api import sync_playwright

from node.admin import logins
from node.base.roles import UserRole
from node.console.server import serving_console

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
NARROW = {"width": 320, "height": 640}
WIDTHS = {"desktop": DESKTOP, "phone": PHONE}
PASSWORD = "a password for tests"
USERS = {"admin": UserRole.ADMINISTRATOR, "viewer": UserRole.VIEWER}
CLINICIAN = {"surgeon": UserRole.CLINICIAN}


@contextmanager
def served(config, store, parts=dict, models=None, more_users=()):
    """With the logins of USERS. Chromium starts with the first tab, and ends with this."""
    with quick_hashing():
        for name, role in (USERS | dict(more_users)).items():
            if logins.user_named(store, name):
                logins.set_password(store, name, PASSWORD)
            else:
                logins.add(store, name, role, PASSWORD, sees_survival=role != UserRole.VIEWER)
        console = Served(f"http://127.0.0.1:{config.console.port}")
        with serving_console(config, store, parts, models):
            try:
                yield console
            finally:
                console.close()


@dataclass
class Served:
    url: str
    _browser = None

    def client(self, user="admin", password=PASSWORD, **options):
        """Logged in, unless `user` is None. `post_form` adds the CSRF token, which is `token`."""
        options = {"verify": False, "trust_env": False, "timeout": 60, **options}
        client = Client(base_url=self.url, **options)
        client.read_token("/login")
        if user:
            assert client.post_form("/login", name=user, password=password).status_code == 303
            client.read_token("/account")
        return client

    @contextmanager
    def tab(self, user="admin", size=DESKTOP, password=PASSWORD, also_from=None):
        """Fails on a script's error, a breach of the CSP, or a request to another origin."""
        is_phone, faults = size["width"] <= PHONE["width"], []
        options = {"viewport": size, "is_mobile": is_phone, "has_touch": is_phone}
        with self._chromium().new_context(base_url=self.url, **options) as context:
            if user:
                with closing(self.client(user, password)) as client:
                    ((name, value),) = client.cookies.items()
                context.add_cookies([{"name": name, "value": value, "url": self.url}])
            page = context.new_page()
            own = (f"{self.url}/", f"blob:{self.url}/", "data:", f"{also_from}/")
            page.on("pageerror", lambda error: faults.append(f"script: {error}"))
            page.on("dialog", lambda dialog: (faults.append("a dialog"), dialog.dismiss()))
            page.on("console", lambda said: _is_fault(said) and faults.append(said.text))
            page.on("request", lambda r: r.url.startswith(own) or faults.append(f"asked {r.url}"))
            page.on("response", lambda r: r.status >= 500 and faults.append(f"{r.url} failed"))
            yield page
        assert not faults

    def close(self):
        if self._browser:
            self._browser.close()
            _Driver.release()
            self._browser = None

    def _chromium(self):
        if self._browser is None:
            program = needs.program("chromium")
            self._browser = _Driver.hold().chromium.launch(
                executable_path=program, args=["--no-sandbox"]
            )
        return self._browser


class _Driver:
    """A thread can run one Playwright at a time, and no other event loop beside it."""

    running, holders = None, 0

    @classmethod
    def hold(cls):
        cls.running, cls.holders = cls.running or sync_playwright().start(), cls.holders + 1
        return cls.running

    @classmethod
    def release(cls):
        cls.holders -= 1
        if not cls.holders:
            cls.running.stop()
            cls.running = None


class Client(httpx.Client):
    token = ""

    def read_token(self, path):
        self.token = re.search(r'name="csrf-token" content="(\w*)"', self.get(path).text)[1]

    def post_form(self, path, /, **fields):
        return self.post(path, data={"csrf_token": self.token, **fields})


def look(page, name):
    """Fails if the page scrolls sideways, or a picture on it does not load."""
    page.wait_for_load_state()
    broken = page.evaluate(
        """async () => {
            const load = (each) => ((each.loading = "eager"), each.decode().then(() => null, () => each.src));
            return (await Promise.all([...document.images].filter((each) => each.src).map(load))).filter(Boolean);
        }"""  # noqa: E501
    )
    width = page.viewport_size["width"]
    if folder := os.environ.get("HYOID_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}-{width}.png"), full_page=True, caret="initial")
    assert not broken
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def press(within, name):
    """Presses a form's button, and waits for the answer. A form waits for its draft to be kept."""
    with getattr(within, "page", within).expect_event("load"):
        within.get_by_role("button", name=name, exact=True).click()


def _is_fault(said):
    """Chromium also logs each refusal by the server, which tests bring about on purpose."""
    return said.type == "error" and not said.text.startswith("Failed to load resource")
