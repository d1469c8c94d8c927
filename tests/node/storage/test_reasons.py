"""Reason codes: their words, their parameters, their pages, and the reasons of older databases."""

import ast
import json
import re
import runpy
from pathlib import Path
from string import Formatter

import pytest
from alembic import command
from alembic.config import Config as AlembicConfig
from driving import gives, hyoid, studies, write_config
from sqlalchemy import create_engine, text

import node
from node.config.settings import load_config
from node.delivery.permissions import RECENT_DAYS
from node.storage import lifecycle
from node.storage.database import connection
from node.storage.database.schema import Study
from node.storage.reasons import Code, Reason, from_stored, to_stored
from node.storage.store import Store

PACKAGE = Path(node.__file__).parent
SOURCES = [each.read_text() for each in PACKAGE.rglob("*.py") if each.name != "reasons.py"]


def placeholders(code):
    return {name for _, name, _, _ in Formatter().parse(code.sentence) if name}


def test_each_code_has_one_short_sentence_and_a_remedy():
    for code in Code:
        assert re.fullmatch(r"[A-Z{](?:(?!\. ).){10,100}\.", code.sentence), code
        assert re.fullmatch(r"[A-Z][^{}]+\.", code.remedy), code
    assert f"over {RECENT_DAYS} days" in Code.TOO_OLD.sentence


def test_each_code_is_used():
    used = {name for source in SOURCES for name in re.findall(r"\bCode\.([A-Z_]+)", source)}
    assert set(Code.__members__) - used == {"UNCODED"}


def test_each_reason_is_given_the_parameters_of_its_sentence():
    trees = (ast.parse(source) for source in SOURCES if "Reason(Code." in source)
    calls = [each for tree in trees for each in ast.walk(tree) if isinstance(each, ast.Call)]
    checked = 0
    for call in calls:
        if named := re.match(r"Reason\(Code\.(\w+)", ast.unparse(call.func) + "(" + _first(call)):
            given = {each.arg for each in call.keywords}
            assert None in given or placeholders(Code[named[1]]) <= given, ast.unparse(call)
            checked += 1
    assert checked > 30


def _first(call):
    return ast.unparse(call.args[0]) if call.args else ""


@pytest.mark.parametrize("stored", ["English", '[{"code": "from_the_future"}]', "[1]", "7", "[{}]"])
def test_a_reason_that_is_not_understood_is_shown_as_it_is(stored):
    (reason,) = from_stored(stored)
    assert reason.code == Code.UNCODED and stored in str(reason)


def test_reasons_are_stored_whole():
    reasons = (Reason(Code.SEND_FAILED, destination="a", detail='"{b}"; é'), Reason(Code.QUEUED))
    assert from_stored(to_stored(reasons)) == reasons
    assert (to_stored(()), from_stored("")) == ("", ())


def test_status_shows_the_sentence_the_code_and_the_remedy(tmp_path):
    config = write_config(tmp_path, 11112)
    hyoid("init", tmp_path)
    with Store.open(load_config(config).node).database.writing() as session:
        lifecycle.arrive(session, "1.2.3")
        lifecycle.give_up(session, session.get(Study, "1.2.3"), Reason(Code.NODE_KEPT_STOPPING))
    (status,), code = studies(config), Code.NODE_KEPT_STOPPING
    assert (status["reason"], status["remedy"]) == (code.sentence, code.remedy)
    assert status["codes"] == ["node_kept_stopping"] and gives(status, "node_kept_stopping")
    assert (
        f"{code.sentence} What to do: {code.remedy}" in hyoid("status", "--config", config).stdout
    )


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_the_english_reasons_of_revision_7_become_codes(dialect, request, tmp_path):
    url = f"sqlite:///{tmp_path}/old.sqlite"
    if dialect == "postgresql":
        url = request.getfixturevalue("postgres").new_database().replace(":", "+psycopg:", 1)
    english = (
        "not sent to a: no model is approved; not sent to b: the study has no date; "
        "not sent to c: no model is approved but for survival"
    )
    settings, engine = AlembicConfig(), create_engine(url)
    migrations = Path(connection.__file__).with_name("migrations")
    settings.set_main_option("script_location", str(migrations))
    with engine.begin() as database:
        settings.attributes["connection"] = database
        command.upgrade(settings, "7")
        columns = "uid, last_arrival_at, arrivals, needs_work, attempts, retry_at, job_lease_until"
        row = text(
            f"INSERT INTO studies ({columns}, reason) VALUES ('1', 0, 1, false, 0, 0, 0, :r)"
        )
        database.execute(row, {"r": english})
        command.upgrade(settings, "8")
        reason, delay = database.execute(text("SELECT reason, delay FROM studies")).one()
    engine.dispose()
    assert delay == ""
    assert json.loads(reason) == [
        {"code": "no_approved_model", "destination": "a"},
        {"code": "only_survival_approved", "destination": "c"},
        {"code": "uncoded", "detail": "not sent to b: the study has no date"},
    ]


def test_the_pages_of_the_manual_are_up_to_date():
    script = runpy.run_path(str(PACKAGE.parent / "scripts/lifecycle_pages.py"))
    for path, content in script["pages"]().items():
        assert path.read_text() == content, f"{path} is stale: run scripts/lifecycle_pages.py"
