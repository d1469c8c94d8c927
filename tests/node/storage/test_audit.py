import sqlite3
from contextlib import closing

import pytest
from driving import audit_log
from samples import tiny_scan

from models.errors import HyoidError
from node.demo.peers import stand_in_fhir_server
from node.demo.records import IDENTIFIER_SYSTEM, fhir_resources


def in_the_database(node, statements):
    with closing(sqlite3.connect(node.store.folder / "ledger.sqlite")) as connection:
        connection.executescript(statements)


def test_it_tells_who_sent_what_was_read_which_model_who_approved_and_where_it_went(
    lone_node, images, staging_bundle
):
    with stand_in_fhir_server(fhir_resources("T2", 0)) as url:
        node = lone_node(f'[fhir]\nbase_url = "{url}"\nidentifier_system = "{IDENTIFIER_SYSTEM}"')
        node.run("models", "install", staging_bundle)
        node.run("models", "approve", "throat", "--by", "the test", "--override", "a test")
        pacs = node.start_pacs()
        node.process(images)
    approval = audit_log(node.config_path)[1]
    assert (approval["event"], approval["approved_by"]) == ("model approved", "the test")
    received, read, analysed, *stored = audit_log(
        node.config_path, "--study", node.status()["study_uid"]
    )
    assert (received["ae_title"], received["address"]) == ("PACS", "127.0.0.1")
    assert (read["status"], read["sections"]["notes"]) == ("matched", "read")
    assert {each.split("/")[0] for each in read["entries"]} >= {"Condition", "DocumentReference"}
    assert f"throat {approval['sha256'][:12]} (approved)" in analysed["models"]
    assert [(each["destination"], each["instance"]) for each in stored] == [
        ("research", each.SOPInstanceUID) for each in pacs.results
    ]
    assert audit_log(node.config_path, "--since", "2999-01-01") == []


@pytest.mark.parametrize(
    ("tampering", "found"),
    [
        ("UPDATE audit SET sealed_event = x'00' WHERE number = 2", "entry 2 was changed"),
        ("DELETE FROM audit WHERE number = 2", "entry 3 does not follow"),
        ("DELETE FROM audit WHERE number = 1", "entry 2 does not follow"),
        ("DELETE FROM audit WHERE number > 2", "after number 2 were removed"),
        ("DELETE FROM audit", "after number 0 were removed"),
        ("UPDATE audit SET number = 9 WHERE number = 3", "entry 9 was changed"),
        (
            "DELETE FROM audit WHERE number = 3; UPDATE settings SET value = "
            "(SELECT signature FROM audit WHERE number = 2) WHERE name = 'audit_link'",
            "after number 2 were removed",
        ),
    ],
)
def test_tampering_is_found_and_later_entries_do_not_hide_it(node, tampering, found):
    node.send([*tiny_scan(1), *tiny_scan(1), *tiny_scan(1)])
    assert "All 3 entries are intact" in node.run("audit", "verify").stdout
    in_the_database(node, tampering)
    with pytest.raises(HyoidError, match=found):
        node.run("audit", "verify")
    node.send(tiny_scan(1))
    for command in (("audit", "export"), ("verify",)):
        with pytest.raises(HyoidError, match=r"tampered|damaged"):
            node.run(*command)


def test_a_signature_kept_elsewhere_shows_a_log_that_was_begun_anew(node):
    node.send(tiny_scan(1))
    signature = node.run("audit", "verify").stdout.split()[-1]
    node.send(tiny_scan(1))
    assert node.run("audit", "verify", "--includes", signature).exit_code == 0
    in_the_database(node, "DELETE FROM audit; DELETE FROM settings WHERE name = 'audit_link'")
    with pytest.raises(HyoidError, match="the log was replaced"):
        node.run("audit", "verify", "--includes", signature)
