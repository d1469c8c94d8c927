"""The Connections page: its checks, and what it says would admit a refused sender."""

import itertools
import socket
import time
import tomllib
from contextlib import closing
from unittest import mock

import pytest
from browser import WIDTHS, look, served
from driving import associate, audit_log, wait_for
from playwright.sync_api import expect

from models.errors import HyoidError
from node.config.settings import Config, load_config
from node.console import connection_status
from node.console.pages.connections import CAUSES
from node.dicom.admission import Caller, Refusal, Rights, rights_of
from node.ingest.listener import Listener
from node.ingest.remedies import remedy_for
from node.storage import audit
from node.storage.keys import SiteKey

PACS = '[[sources]]\nae_title = "PACS"\nhost = "10.0.0.1"\n'
ARCHIVE = '[[destinations]]\nname = "own"\nae_title = "OTHER"\nhost = "10.0.0.1"\nport = 104\n'
TLS = '[tls]\ncertificate = "a.pem"\nca_file = "b.pem"\n'
BACK = "[[routes]]\nback_to_sender = true\n"
SETTINGS = {
    "plain": PACS,
    "tls": PACS + TLS,
    "routes": PACS + '[[routes]]\nsender = "PACS"\ncalled_ae_title = "NECK"\n',
    "archive": f'{PACS}archive = "own"\n{ARCHIVE}{BACK}sender = "PACS"\n',
}
TITLES = ("PACS", "CT 1", '"<b>x</b>', 'a" #', "'''[[routes]]", '"""', "*")
ADDRESSES = ("10.0.0.1", "10.0.0.2", "::ffff:10.0.0.3", "2001:db8::1")


def settings(text):
    return Config.model_validate(tomllib.loads(text))


@pytest.mark.parametrize("text", SETTINGS.values(), ids=SETTINGS)
def test_the_lines_parse_and_admit_that_sender_and_no_more(text):
    def admitted(config):
        callers = itertools.product(TITLES, ADDRESSES, ("HYOID", "NECK", "TYPO"), [True])
        return {
            each[:3] for each in callers if isinstance(rights_of(Caller(*each), config), Rights)
        }

    config = settings(text)
    before = admitted(config)
    for title, address in itertools.product(TITLES, ADDRESSES):
        caller = Caller(title, address, "HYOID", False)
        if (cause := rights_of(caller, config)) not in (Refusal.UNKNOWN_SENDER, Refusal.NO_ROUTE):
            continue
        fixed = settings(text + remedy_for(caller, cause, config).lines)
        assert rights_of(caller, fixed).may_store
        assert remedy_for(caller, cause, fixed).is_admitted
        assert fixed.called_ae_titles == config.called_ae_titles
        known = {each[:2] for each in before}
        assert {each[:2] for each in admitted(fixed)} - known <= {(title, address)}


@pytest.mark.parametrize(
    ("text", "caller", "cause", "advice", "has_lines"),
    [
        (PACS, ("PACS", "TYPO", False), "UNKNOWN_TITLE", "called AE title to HYOID", False),
        (PACS, ("CT", "TYPO", False), "UNKNOWN_SENDER", "not enough. On the sender", True),
        (PACS, ("A\\B", "HYOID", False), "UNKNOWN_SENDER", "no backslash", False),
        (PACS, ("PACS", "HYOID", False), "BUSY", "limits.associations, which is 64", False),
        (PACS + TLS, ("PACS", "HYOID", False), "TLS", "TLS, at port 2762", False),
        (PACS + TLS, ("CT", "HYOID", False), "UNKNOWN_SENDER", "unencrypted", True),
        (PACS + TLS, ("", "", True), "TLS", "authority in tls.ca_file", False),
        (
            SETTINGS["archive"].replace('sender = "PACS"\n', ""),
            ("CT", "HYOID", False),
            "UNKNOWN_SENDER",
            'archive = "NAME"',
            True,
        ),
    ],
)
def test_another_cause_says_what_to_change(text, caller, cause, advice, has_lines):
    title, called, has_tls = caller
    remedy = remedy_for(Caller(title, "10.0.0.1", called, has_tls), Refusal[cause], settings(text))
    assert advice in " ".join(remedy.advice)
    assert bool(remedy.lines) == has_lines and not remedy.is_admitted


def test_every_cause_has_its_words():
    assert set(CAUSES) == set(Refusal)


def note_refusal(store, title):
    told = {"ae_title": title, "address": "127.0.0.1", "called_ae_title": "HYOID", "has_tls": False}
    audit.record_alone(store, "refused", cause="unknown_sender", **told)


def test_refusals_are_grouped_and_no_entry_is_decrypted_twice(node):
    for title in ("CT", "MR", "CT"):
        note_refusal(node.store, title)
    found = connection_status.Refusals(node.store)
    assert [(r.caller.ae_title, r.count) for r in found.recent()] == [("CT", 2), ("MR", 1)]
    note_refusal(node.store, "MR")
    with mock.patch.object(
        SiteKey, "decrypt", autospec=True, side_effect=SiteKey.decrypt
    ) as decrypt:
        assert [(r.caller.ae_title, r.count) for r in found.recent()] == [("MR", 2), ("CT", 2)]
        assert decrypt.call_count == 1
        with mock.patch.object(
            connection_status, "time", mock.Mock(time=lambda: time.time() + 31 * 86400)
        ):
            assert found.recent() == connection_status.Refusals(node.store).recent() == []
        assert decrypt.call_count == 2


def test_the_page_runs_the_checks_and_its_lines_let_a_sender_in(node):
    stranger = '"><img src=x>'
    node.start_archives("research")
    assert associate(node, calling=stranger).is_rejected
    assert associate(node, called="HYOD").is_rejected
    note_refusal(node.store, "PACS")
    with served(node.config, node.store) as console:
        with closing(console.client("viewer")) as viewer:
            assert viewer.post_form("/connections/checks").status_code == 403
        with console.tab("admin") as page:
            page.goto("/connections")
            look(page, "connections-unchecked")
            page.click("text=Run the checks")
            expect(page.locator("#checks .heading .badge")).to_have_text("Running")
            expect(page.locator("#checks .heading .badge")).to_have_text(
                "1 failed", timeout=180_000
            )
        for size in WIDTHS.values():
            with console.tab("viewer", size) as page:
                page.goto("/connections")
                look(page, "connections")
                failed, listener = (
                    page.locator(".checks li", has_text=t) for t in ("Failed", "Listener")
                )
                expect(failed).to_contain_text("Destination clinical")
                expect(listener).to_contain_text("running as HYOID")
                expect(page.locator("text=Run the checks")).to_have_count(0)
                admitted, mistyped, unknown = page.locator(".refusal").all()
                expect(admitted).to_contain_text("Admitted now")
                expect(mistyped).to_contain_text("change the called AE title to HYOID or")
                expect(unknown.locator("h3 code")).to_have_text(stranger)
                lines = unknown.locator("pre").text_content()
    assert [e["by"] for e in audit_log(node.config_path) if e["event"] == "checks run"] == [
        "admin (console)"
    ]

    node.listener.stop()
    node.config_path.write_text(node.config_path.read_text() + lines)
    (restarted := Listener(load_config(node.config_path), node.store)).start()
    node.callback(restarted.stop)
    association = associate(node, calling=stranger)
    assert association.is_established
    association.release()


def test_checks_that_hang_are_ended_and_say_where(node):
    checker = connection_status.Checker(node.config)
    with socket.create_server(("127.0.0.1", node.ports["research"])) as silent:
        checker.begin("admin")
        with pytest.raises(HyoidError, match="running already"):
            checker.begin("admin")
        silent.settimeout(180)
        with silent.accept()[0]:
            wait_for(lambda: len(checker.last.results) == 3)
            later = mock.Mock(monotonic=lambda: time.monotonic() + connection_status.MOST_SECONDS)
            with mock.patch("node.base.processes.time", later):
                wait_for(lambda: checker.last.is_over)
    assert checker.last.fault == "The checks were ended after 180 seconds."
    assert checker.last.subjects[len(checker.last.results)] == "destination research"
