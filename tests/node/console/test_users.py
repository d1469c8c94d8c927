"""The Users page, in a browser."""

from contextlib import closing

from browser import PHONE, look, press, served
from driving import audit_log
from playwright.sync_api import expect

from node.admin import logins


def test_an_administrator_adds_changes_and_removes_a_login(node):
    with served(node.config, node.store) as console, console.tab("admin", PHONE) as page:
        with closing(console.client("viewer")) as viewer:
            assert viewer.get("/users").status_code == 403
        page.goto("/users")
        page.locator("#add").get_by_label("Name").fill("Reader")
        press(page, "Add, and show the password")
        password = page.get_by_role("status").locator("code").inner_text()
        look(page, "users")
        page.reload()
        expect(page.locator("main")).not_to_contain_text(password)

        reader, own = (page.get_by_role("article", name=each) for each in ("reader", "admin"))
        with closing(console.client("reader", password)) as client:
            reader.get_by_label("Role").select_option("Clinician")
            reader.get_by_label("May see survival").check()
            press(reader, "Save")
            assert client.get("/account").status_code == 303
        changed = logins.authenticated(node.store, "reader", password)
        assert changed.is_clinician and changed.sees_survival

        own.get_by_label("Role").select_option("Viewer")
        press(own, "Save")
        expect(page.get_by_role("alert")).to_contain_text("cannot remove your own rights")

        for button in ("Make a new password", "Remove reader"):
            reader.get_by_text("New password, or remove…").click()
            press(reader, button)
            assert logins.authenticated(node.store, "reader", password) is None
        expect(reader).to_have_count(0)
    last = audit_log(node.config_path)[-2]  # before that of the export
    assert (last["event"], last["by"]) == ("login removed", "admin (console)")
