"""Runs Hyoid as its users do."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from argon2 import PasswordHasher
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian
from pynetdicom import AE
from typer.testing import CliRunner

from node.cli.main import app
from node.demo.peers import free_port
from node.storage.reasons import Code

HYOID = Path(sys.executable).with_name("hyoid")
new_database_url = None
"""With `pytest --postgresql`, what gives each node's settings a database."""


def quick_hashing():
    """A real hash of a password takes a good part of a second, and most tests make a node."""
    quick = PasswordHasher(time_cost=1, memory_cost=8, parallelism=1)
    return mock.patch("node.admin.logins._HASHER", quick)


def hyoid(*arguments, typed=None):
    """In this process, which saves importing torch again. A HyoidError comes through."""
    with quick_hashing():
        return CliRunner().invoke(app, list(map(str, arguments)), typed, catch_exceptions=False)


def analyze(source, out, *options):
    hyoid("analyze", source, "--out", out, *options)
    return json.loads((out / "results.json").read_text())["studies"]


def studies(config):
    return json.loads(hyoid("status", "--config", config, "--json").stdout)["studies"]


def gives(status, code, **parameters):
    """Whether a study has a reason with this code, whose parameters contain these texts."""
    assert code.upper() in Code.__members__
    return any(
        each["code"] == code and all(text in each[name] for name, text in parameters.items())
        for each in status["reasons"]
    )


def audit_log(config, *options):
    exported = hyoid("audit", "export", "--config", config, *options).stdout
    return [json.loads(line) for line in exported.splitlines()]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@contextmanager
def serving(config, **options):
    log = config.with_name("serve.log")
    if new_database_url:
        hyoid("init", config.parent)
    with log.open("w") as output:
        process = subprocess.Popen([HYOID, "serve", "--config", config], stderr=output, **options)
    try:
        wait_for(lambda: "ready:" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(120)


def associate(
    node,
    calling="PACS",
    called="HYOID",
    source="127.0.0.1",
    syntaxes=ExplicitVRLittleEndian,
    classes=(CTImageStorage,),
    port=None,
    **options,
):
    entity = AE(calling)
    for each in classes:
        entity.add_requested_context(each, syntaxes)
    entity.add_requested_context("1.2.840.10008.1.1")
    port = port or node.config.node.port
    made = entity.associate("127.0.0.1", port, ae_title=called, bind_address=(source, 0), **options)
    return without_lost_answers(made)


def without_lost_answers(association):
    """On a busy machine, pynetdicom's own thread can take a quick answer from the sender."""
    dimse, get_msg = association.dimse, association.dimse.get_msg

    def get_own_message(block=False):
        _, waiting = dimse.peek_msg()
        is_a_request = waiting is not None and waiting.is_valid_request
        return get_msg(block) if block or is_a_request else (None, None)

    dimse.get_msg = get_own_message
    return association


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


def fix_the_key(folder):
    """Before `hyoid init`. The key makes a cohort's pseudonyms, and they decide its split."""
    (folder / "keys").mkdir(mode=0o700)
    (folder / "keys/site.key").write_text(bytes(range(32)).hex())


def write_config(folder, port, destinations=(), extra="", quiet_seconds=0, node=""):
    """`destinations` holds (name, port, research)."""
    if new_database_url and "ledger_url" not in node:
        node += f'\nledger_url = "{new_database_url(folder)}"'
    text = f"""
[node]
port = {port}
quiet_seconds = {quiet_seconds}

{node}

[console]
port = {free_port()}

[[sources]]
ae_title = "PACS"
host = "127.0.0.1"

[[indications]]
called_ae_title = "HYOID_OROPHARYNX"
site = "oropharynx"
"""
    for name, their_port, research in destinations:
        text += f"""
[[destinations]]
name = "{name}"
ae_title = "PACS"
host = "127.0.0.1"
port = {their_port}
research = {str(research).lower()}
"""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "hyoid.toml").write_text(text + extra)
    return folder / "hyoid.toml"
