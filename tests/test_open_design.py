"""A new question, or a new kind of model, needs only its own files."""

import ast
import json
import os
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from paths import ROOT

PACKAGES = ("node", "handlers", "models")


def story_with(toy, folder, *arguments):
    """Runs tests/toys/story.py in a copy of Hyoid with the toy's files, which must all be new."""
    added, code = ROOT / "tests/toys" / toy, folder / "code"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, code / package)
    files = [each.relative_to(added) for each in added.rglob("*.py")]
    assert not any((code / each).exists() for each in files)
    shutil.copytree(added, code, dirs_exist_ok=True)
    path = os.pathsep.join(map(str, (code, ROOT / "tests/support")))
    command = [sys.executable, ROOT / "tests/toys/story.py", folder, *arguments]
    ran = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr[-4000:]
    seen = json.loads(ran.stdout)
    assert "is approved" in seen["approval"] and "override" not in seen["approval"].lower()
    assert seen["state"] == "delivered"
    assert (seen["monitor"]["state"], seen["monitor"]["studies"]) == ("approved", 1)
    assert "On live studies" in seen["model_page"]
    return seen, len(files)


@pytest.mark.slow
def test_a_new_question_is_one_module(tmp_path):
    seen, files = story_with("question", tmp_path, "blob", "--epochs", "15")
    assert files == 1
    assert "Learn the colour of the blob." in seen["help"]
    assert seen["evaluation"]["accuracy"]["value"] > 0.9
    assert seen["sr"]["Predicted blob colour"] == seen["finding"]["label"] == seen["truth"]
    assert seen["pictures"] == 2  # the summary and a heatmap
    assert "Predicted blob colour (toy): green" in seen["text"]
    assert "Predicted blob colour" in seen["study_page"] and "<progress" in seen["study_page"]


@pytest.mark.slow
def test_a_new_kind_of_value_is_its_kind_and_its_renderer(tmp_path):
    seen, files = story_with("kind", tmp_path, "lamp", "--degree", "1")
    assert files == 2
    watts = seen["finding"]["watts"]
    assert seen["finding"]["kind"] == "power" and watts == pytest.approx(seen["truth"], abs=8)
    assert seen["evaluation"]["mean_error"] < 5
    assert seen["sr"]["Lamp power"] == round(watts)
    assert seen["pictures"] == 1
    assert f"Lamp power (toy): {watts:.0f} W" in seen["text"]
    assert f'<meter max="100" value="{watts}">' in seen["study_page"]


def test_the_catalogue_and_every_kinds_options_load_without_torch():
    code = """
import sys
from handlers.catalogue import ALL_TASKS, kind_of
untrained = {name for name, task in ALL_TASKS.items() if not kind_of(task).options}
assert untrained == {"brief", "contours"}
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def public_classes():
    for path in (each for package in PACKAGES for each in (ROOT / package).rglob("*.py")):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                yield node


def test_each_public_class_has_a_docstring_and_a_name_of_its_own():
    classes = list(public_classes())
    assert [each.name for each in classes if not ast.get_docstring(each)] == []
    assert [
        name for name, count in Counter(each.name for each in classes).items() if count > 1
    ] == []
