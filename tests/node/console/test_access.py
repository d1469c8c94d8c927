"""Who gets into the console, over which connection, and for how long."""

import csv
import re
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace
from unittest import mock

import httpx
import pytest
from browser import PASSWORD, WIDTHS, Served, look, served
from certificates import Authority
from driving import audit_log, hyoid, write_config
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from models.errors import HyoidError
from node.admin import logins
from node.admin.checks import run_checks
from node.config.settings import load_config
from node.console.server import console_app, pages_app, serving_console
from node.console.visit import Console, csv_response
from node.storage.store import Store

OPEN_TO_ALL = {("POST", "/login"), *(("GET", f"/login{e}") for e in ("", "/hospital", "/callback"))}
ANOTHER = "another long password"


def new_node(folder):
    path = write_config(folder, 11112)
    printed = hyoid("init", folder).stdout
    config = load_config(path)
    node = SimpleNamespace(path=path, printed=printed, config=config, store=Store.open(config.node))
    node.users = lambda *given, typed=None: hyoid("users", *given, "--config", path, typed=typed)
    return node


@pytest.fixture
def site(tmp_path):
    return new_node(tmp_path)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    node = new_node(tmp_path_factory.mktemp("site"))
    with served(node.config, node.store) as node.console:
        yield node


def is_in(client, **headers):
    return client.get("/account", headers=headers).status_code == 200


def try_login(console, name, password, **fields):
    with closing(console.client(None)) as client:
        return client.post_form("/login", name=name, password=password, **fields)


def test_init_prints_a_password_once_and_makes_one_for_a_node_that_has_none(site, tmp_path):
    first = re.search(r"password  (\S+)", site.printed)[1]
    assert logins.authenticated(site.store, "admin", first).is_administrator
    assert "password" not in hyoid("init", tmp_path).stdout.replace(str(tmp_path), "")
    assert "No administrator is left" in site.users("remove", "admin").stdout
    with serving_console(site.config, site.store, dict):
        page = httpx.get(f"{site.config.console.url}login", trust_env=False).text
    assert "hyoid users add admin" in page and 'type="password"' not in page
    second = re.search(r"password  (\S+)", hyoid("init", tmp_path).stdout)[1]
    assert first != second and logins.authenticated(site.store, "admin", second)
    assert [e["event"] for e in audit_log(site.path)][:2] == ["login removed", "login added"]
    assert not [e for e in tmp_path.rglob("*") if e.is_file() and second.encode() in e.read_bytes()]


def test_users_are_added_from_the_command_line(site):
    site.users("add", "Reader", typed=f"{ANOTHER}\r\n")
    generated = site.users("add", "it", "--role", "administrator", "--generate").stdout.split()[-1]
    assert logins.authenticated(site.store, " READER ", ANOTHER).role == "viewer"
    assert logins.authenticated(site.store, "it", generated).is_administrator
    listed = [each.split() for each in site.users("list").stdout.splitlines()[1:]]
    assert [(each[0], each[-1]) for each in listed] == [
        ("admin", "yes"),
        ("it", "no"),
        ("reader", "no"),
    ]
    for given, typed, told in (
        (("add", "reader"), ANOTHER, "has a login already"),
        (("add", "new"), "short", "12 to 256 characters"),
        (("add", "new"), "", "gave no password"),
        (("add", "<b>"), ANOTHER, "cannot be a login's name"),
        (("password", "nobody"), ANOTHER, "No login is named"),
    ):
        with pytest.raises(HyoidError, match=told):
            site.users(*given, typed=typed)


def test_a_login_that_was_changed_without_the_key_is_no_login(site):
    logins.add(site.store, "reader", "viewer", ANOTHER)
    with closing(sqlite3.connect(site.store.folder / "ledger.sqlite")) as database, database:
        (hashed,) = database.execute("SELECT password_hash FROM logins WHERE name = 'reader'")
        database.execute("UPDATE logins SET role = 'administrator'")
    assert hashed[0].startswith("$argon2id$v=19$m=65536")
    assert logins.authenticated(site.store, "reader", ANOTHER) is None


@pytest.mark.parametrize("size", WIDTHS.values(), ids=WIDTHS)
def test_logging_in_changing_the_password_and_logging_out(shared, size):
    name = f"reader{size['width']}"
    shared.users("add", name, typed=PASSWORD)
    with shared.console.tab(None, size) as page, closing(shared.console.client(name)) as elsewhere:

        def log_in(password):
            page.get_by_label("Name").fill(name)
            page.get_by_label("Password").fill(password)
            page.get_by_role("button", name="Log in").click()

        page.goto("/account")
        log_in("not the password")
        expect(page.get_by_role("alert")).to_have_text("That name or password is wrong.")
        look(page, "login")
        log_in(PASSWORD)
        page.wait_for_url("**/account")
        (cookie,) = page.context.cookies()
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")

        for field, typed in (("current", PASSWORD), ("new", ANOTHER), ("again", ANOTHER)):
            page.fill(f"[name={field}]", typed)
        page.get_by_role("button", name="Change password").click()
        expect(page.get_by_role("status")).to_contain_text("Your password is changed")
        look(page, "account")
        assert not is_in(elsewhere)
        page.get_by_role("link", name="Studies").click()
        look(page, "studies-none")
        page.goto("/studies/1.2.3")
        look(page, "error")

        (cookie,) = page.context.cookies()
        page.get_by_role("button", name="Log out").click()
        page.wait_for_url("**/login")
        assert not is_in(elsewhere, Cookie=f"{cookie['name']}={cookie['value']}")
    own = [e["event"] for e in audit_log(shared.path) if name in f"{e.get('by')}{e.get('user')}"]
    assert own == [
        *("login added", "logged in", "login failed", "logged in", "password changed"),
        *("studies listed", "logged out"),
    ]


def every_route(node):
    paths = pages_app(Console(node.config, node.store, dict)).openapi()["paths"]
    return {(m.upper(), re.sub(r"{\w+}", "1", path)) for path in paths for m in paths[path]}


def test_every_route_needs_a_login_and_every_post_its_token(shared):
    routes, console = every_route(shared), shared.console
    assert {("GET", "/studies/1/pictures/1.png"), ("POST", "/studies/1/retry")} < routes
    with closing(console.client(None)) as stranger, closing(console.client()) as admin:
        for method, path in routes - OPEN_TO_ALL:
            reply = stranger.request(method, path, data={"csrf_token": stranger.token})
            assert (reply.status_code, reply.headers["Location"][:6]) == (303, "/login"), path
        for method, path in (each for each in routes if each[0] != "GET"):
            for wrong in (
                {},
                {"data": {"csrf_token": stranger.token}},
                {"headers": {"X-CSRF-Token": stranger.token}},
                {"data": {"csrf_token": admin.token}, "headers": {"Sec-Fetch-Site": "same-site"}},
            ):
                reply = admin.request(method, path, **wrong)
                if path == "/login" and reply.is_redirect:  # a stale tab gets a fresh form
                    assert reply.headers["Location"].startswith("/login?")
                else:
                    assert reply.status_code == 403 and "out of date" in reply.text, path
        assert is_in(admin)
        for path in ("/healthz", "/metrics", "/static/console.css"):
            assert stranger.get(path).status_code == 200


def test_a_viewer_may_post_only_what_changes_no_result(shared):
    with closing(shared.console.client("viewer")) as viewer:
        posts = sorted(path for method, path in every_route(shared) if method != "GET")
        replies = {path: viewer.post_form(path) for path in posts if path[:4] != "/log"}
    taken = {path for path, reply in replies.items() if "administrator may do" not in reply.text}
    assert {path for path in taken if not path.startswith("/try")} == {
        *("/account", "/drafts", "/studies/search", "/studies/1/opinion")
    }


def test_pages_are_not_kept_framed_or_sent_a_long_form(shared):
    with closing(shared.console.client()) as client:
        headers = client.get("/studies").headers
        assert client.post_form("/studies/search", text="x" * 70_000).status_code == 413
        assert client.get("/studies/").headers["Location"] == "/studies"
    assert (headers["Cache-Control"], headers["X-Frame-Options"]) == ("no-store", "DENY")
    assert "script-src 'self';" in headers["Content-Security-Policy"]


@pytest.mark.parametrize("wanted", ["//x.invalid", "/\\x.invalid", "https://x.invalid", "/\t/x"])
def test_a_login_leads_to_no_other_site(shared, wanted):
    reply = try_login(shared.console, "admin", PASSWORD, wanted=wanted)
    assert reply.headers["Location"] == "/studies"


def test_guessing_is_throttled_alike_whether_or_not_the_name_has_a_login(site):
    with served(site.config, site.store) as console, closing(console.client(None)) as client:
        told = {}
        for name in ("viewer", "no-such-name"):
            tries = [*["wrong"] * 5, PASSWORD]
            replies = [client.post_form("/login", name=name, password=each) for each in tries]
            told[name] = [(e.status_code, e.text.replace(name, "")) for e in replies]
        assert told["viewer"] == told["no-such-name"]
        assert [status for status, _ in told["viewer"]] == [403] * 5 + [429]
        assert try_login(console, "admin", PASSWORD).status_code == 303
        with mock.patch("node.console.sessions.monotonic", lambda: time.monotonic() + 301):
            assert try_login(console, "viewer", PASSWORD).status_code == 303
    assert "no-such-name" not in str(audit_log(site.path))


def test_a_session_ends_when_idle_however_it_polls_and_at_last_however_it_is_used(site):
    clock = mock.patch("node.console.sessions.monotonic", return_value=0)
    with (
        clock as now,
        served(site.config, site.store) as console,
        closing(console.client()) as polling,
        closing(console.client()) as working,
    ):
        alive = []
        for minutes in range(20, 760, 20):
            now.return_value = minutes * 60
            alive.append((is_in(polling, **{"X-Hyoid-Poll": "1"}), is_in(working)))
    assert alive == [(True, True), *[(False, True)] * 35, (False, False)]


@pytest.mark.parametrize("change", ["remove", "password --generate", "role viewer"])
def test_a_change_to_a_login_ends_its_sessions(shared, change):
    name, *rest = change.split()
    shared.users("add", name, "--role", "administrator", typed=PASSWORD)
    with closing(shared.console.client(name)) as client:
        assert is_in(client)
        shared.users(name, name, *rest)
        assert not is_in(client)


@pytest.mark.parametrize(
    ("settings", "client", "host", "told"),
    [
        ({}, "127.0.0.1", "localhost:9000", "Log in"),
        ({}, "::ffff:127.0.0.1", "[::1]:8642", "Log in"),
        ({}, "127.0.0.1", "rebound.invalid", "add it to console.names"),
        ({}, "127.0.0.1", "localhost.rebound.invalid", "add it to console.names"),
        ({"host": "0.0.0.0"}, "192.0.2.1", "localhost", "Set console.certificate"),
        ({"behind_proxy": True}, "192.0.2.1", "hyoid.test", "add it to console.names"),
        ({"behind_proxy": True, "names": ["Hyoid.test"]}, "192.0.2.1", "hyoid.test", "Log in"),
    ],
)
def test_pages_need_a_private_connection_and_a_known_name(shared, settings, client, host, told):
    """The app is called directly: no socket is opened."""
    config = shared.config.model_copy()
    config.console = config.console.model_copy(update=settings)
    asking = TestClient(console_app(Console(config, shared.store, dict)), client=(client, 1))
    headers = {"Host": host, "X-Forwarded-Proto": "https", "X-Forwarded-For": "127.0.0.1"}
    assert told in asking.get("/login", headers=headers).text
    assert asking.get("/metrics", headers=headers).status_code == 200


def test_https_and_a_key_that_does_not_fit(site, tmp_path, caplog):
    authority, settings = Authority(tmp_path / "certificates"), site.config.console
    settings.certificate, settings.private_key = authority.issue("console", "hyoid.test")
    trusting = authority.context()
    trusting.check_hostname = False
    with served(site.config, site.store):
        options = {"verify": trusting, "headers": {"Host": "hyoid.test"}}
        with closing(Served(settings.url).client(**options)) as client:
            assert is_in(client) and all(cookie.secure for cookie in client.cookies.jar)
    settings.private_key = authority.issue("other")[1]
    with served(site.config, site.store) as console, pytest.raises(httpx.ConnectError):
        console.client()
    assert "not a pair" in caplog.text
    (result,) = (each for each in run_checks(site.config, site.store) if each.subject == "console")
    assert not result.passed and "not a pair" in result.detail


def test_no_cell_becomes_a_formula_where_a_spreadsheet_splits_at_semicolons():
    cells = ["=1", " +1", "\t@a", "a;=1", 'a;"=1', "a\n-1", "T1-T2; fine", -1]
    text = csv_response("a.csv", ["all"], [cells]).body.decode("utf-8-sig")
    for delimiter in ",;\t":
        read = [cell for row in csv.reader(text.splitlines(), delimiter=delimiter) for cell in row]
        assert [cell for cell in read if cell.strip()[:1] in set("=+-@")] in ([], ["-1"])
    assert "T1-T2; fine,-1" in text
