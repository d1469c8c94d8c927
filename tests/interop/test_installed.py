"""Hyoid installed outside the checkout, from a wheel and from a git URL."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import needs
import pytest
from samples import assert_conforms

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def as_wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return next(folder.glob("*.whl"))


def as_git_url(folder):
    """Of the work tree as it stands, less what git ignores."""
    git, repository = needs.program("git"), folder / "repository"
    listed = run(git, "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(lambda name: (ROOT / name).exists(), listed.splitlines()):
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, repository / name)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
    for arguments in (("init",), ("add", "."), (*identity, "commit", "-m", "test")):
        run(git, *arguments, cwd=repository)
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [as_wheel, as_git_url], ids=["wheel", "git URL"])
def test_demo_and_analyze_run_from_a_fresh_install(tmp_path, source):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    python, hyoid = tmp_path / "venv/bin/python", tmp_path / "venv/bin/hyoid"
    # The dependencies are borrowed, which saves gigabytes. The checkout is not: a folder added
    # this way does not have its own .pth files read.
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    run(python, "-m", "pip", "install", "--no-deps", source(tmp_path), cwd=tmp_path)
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(python, "-c", "import node; print(node.__file__)", cwd=tmp_path)

    run(hyoid, "demo", "--out", "demo", cwd=tmp_path)
    demo = tmp_path / "demo"
    (study,) = json.loads((demo / "results.json").read_text())["studies"]
    (finding,) = study["findings"]
    assert (finding["label"], finding["model_state"]) == ("T2", "demo")
    assert "1 note" in finding["inputs"]
    page = (demo / "index.html").read_text()
    pictures = re.findall(r'<img src="([^"]+)"', page)
    assert len(pictures) >= 2 and all((demo / name).exists() for name in pictures)
    assert "In the lesion" in page
    for path in demo.glob("*.dcm"):
        assert_conforms(path)

    run(hyoid, "analyze", "demo/phantom.zip", "--out", "again", cwd=tmp_path)
    (again,) = json.loads((tmp_path / "again/results.json").read_text())["studies"]
    assert again["anatomy"] == study["anatomy"]
    assert again["not_assessed"] == [{"handler": "staging", "reason": "no model"}]
