"""Logging in to the console through oidc-provider, in Chromium."""

import re
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import pytest
from browser import PASSWORD, look, served
from driving import hyoid, write_config
from medplum_peer import node_program
from playwright.sync_api import expect

from node.config.settings import load_config
from node.registry.installed import SHIPPED_BRIEF, Registry
from node.storage import audit
from node.storage.store import Store

SECTION = """
[console.oidc]
issuer = "{issuer}/"
client_id = "hyoid"
client_secret_file = "secret"

[console.oidc.groups]
viewer = ["Radiology", "nurses"]
administrator = "it"
survival = "oncology"
"""


@pytest.fixture(scope="module")
def hospital(tmp_path_factory):
    path = write_config(folder := tmp_path_factory.mktemp("oidc"), 11112)
    callback = f"http://127.0.0.1:{load_config(path).console.port}/login/callback"
    with node_program("oidc_provider.cjs", callback) as issuer:
        (folder / "secret").write_text("s3cret +/:\n")
        path.write_text(path.read_text() + SECTION.format(issuer=issuer))
        hyoid("init", folder)
        config = load_config(path)
        with served(config, store := Store.open(config.node)) as console:
            yield SimpleNamespace(
                console=console, issuer=issuer, store=store, path=path, config=config
            )


@contextmanager
def tab(hospital, **forgery):
    httpx.post(f"{hospital.issuer}/forge", json=forgery or False, trust_env=False)
    with hospital.console.tab(None, also_from=hospital.issuer) as page:
        yield page


def log_in(page, name):
    page.get_by_role("link", name="Log in with your hospital account").click()
    page.locator("[name=login]").fill(name)
    page.locator("[name=password]").fill("any")
    page.get_by_role("button", name="Sign-in").click()
    page.get_by_role("button", name="Continue").click()


def assert_refused(page, words):
    expect(page.get_by_role("alert")).to_contain_text(words)
    page.goto("/studies")
    assert "/login" in page.url


def test_groups_give_the_role_and_an_approval_names_who_is_logged_in(hospital):
    with tab(hospital) as page:
        page.goto(f"/models/{SHIPPED_BRIEF.version}")
        look(page, "login-oidc")
        log_in(page, "nurses.IT.oncology")
        page.get_by_text("Approve by override").click()
        page.get_by_label("Why it is fit").fill("Compared with 20 charts.")
        page.get_by_role("button", name="Approve brief").click()
        expect(page.locator("#approval")).to_contain_text(
            "by Test <b>User</b> (nurses.IT.oncology)"
        )
        page.goto("/users")
        expect(page.locator("#present")).to_contain_text("Administrator, with survival")
        expect(page.get_by_label("viewer", exact=True)).to_contain_text("Turned off")
        look(page, "users-oidc")

        page.get_by_role("button", name="Log out").click()
        page.get_by_role("link", name="Log in with your hospital account").click()
        expect(
            page.locator("[name=login]")
        ).to_be_visible()  # the next person is asked who they are
    (approval,) = Registry(hospital.store).approvals(SHIPPED_BRIEF)
    assert approval.account == "nurses.IT.oncology (console)"
    with tab(hospital) as page:
        page.goto("/login")
        log_in(page, "radiology")
        expect(page.get_by_role("heading", name="Studies")).to_be_visible()
        refused = ("/users", "/patients", "/studies/1.2.3/survival")
        assert [page.goto(each).status for each in refused] == [403] * 3


@pytest.mark.parametrize(
    ("forgery", "words"),
    [
        ({"iss": "http://127.0.0.1:1"}, "another issuer"),
        ({"aud": "another"}, "another application"),
        ({"aud": ["hyoid", "another"], "azp": "another"}, "another application"),
        ({"nonce": "another"}, "another login"),
        ({"exp": int(time.time()) - 120}, "has expired"),
        ({"exp": None}, "its exp is missing"),
        ({"sub": "it"}, "of another user"),
        ({"stranger": True}, "not signed"),
        ({"alg": "none"}, "not signed"),
    ],
)
def test_a_token_that_is_wrong_in_one_way_is_refused(hospital, forgery, words):
    with tab(hospital, **forgery) as page:
        page.goto("/login")
        log_in(page, "radiology")
        assert_refused(page, words)


def test_a_token_that_is_signed_again_but_right_is_accepted(hospital):
    with tab(hospital, jti="changed") as page:
        page.goto("/login")
        log_in(page, "radiology")
        expect(page.get_by_role("heading", name="Studies")).to_be_visible()


@pytest.mark.parametrize("name", ["porters", "oncology"])
def test_a_user_in_no_group_is_refused(hospital, name):
    with tab(hospital) as page:
        page.goto("/login")
        log_in(page, name)
        look(page, "login-refused")
        assert_refused(page, "you are in no group")
    assert [e["user"] for e in audit.entries(hospital.store) if e["event"] == "login failed"][
        -1
    ] == name


@pytest.mark.parametrize("is_another_browser_s", [True, False])
def test_a_wrong_state_is_refused(hospital, is_another_browser_s):
    with closing(hospital.console.client(None)) as client:
        theirs = client.get("/login/hospital").headers["Location"]
    with tab(hospital) as page:
        page.goto("/login")
        own = page.request.get("/login/hospital", max_redirects=0).headers["location"]
        page.goto(theirs if is_another_browser_s else re.sub("state=..", "state=zz", own))
        page.locator("[name=login]").fill("it")
        page.locator("[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        assert_refused(page, "was not begun in this browser")


def test_only_the_emergency_login_has_a_password_and_works_while_the_provider_is_down(
    hospital, monkeypatch
):
    assert "ok    login service" in hyoid("check", "--config", hospital.path).stdout
    with tab(hospital) as page:
        monkeypatch.setattr(hospital.config.console.oidc, "issuer", f"{hospital.issuer}/gone")
        page.goto("/login")
        page.get_by_role("link", name="Log in with your hospital account").click()
        expect(page.get_by_role("alert")).to_contain_text("login service cannot be used")
        page.get_by_text("Emergency login").click()
        for name, next_page in (("viewer", "Log in"), ("admin", "Studies")):
            page.get_by_label("Name", exact=True).fill(name)
            page.get_by_label("Password").fill(PASSWORD)
            page.get_by_role("button", name="Log in", exact=True).click()
            expect(page.get_by_role("heading", name=next_page)).to_be_visible()
    logged_in = [each for each in audit.entries(hospital.store) if each["event"] == "logged in"]
    assert logged_in[-1]["method"] == "emergency login"
