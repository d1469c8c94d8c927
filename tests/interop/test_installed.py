"""Hyoid installed outside the checkout, from a wheel and from a git URL."""

import json
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import closing
from pathlib import Path

import needs
from browser import Served
from driving import wait_for
from samples import assert_conforms
from uploading import outcome, send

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


def installed(folder, source):
    """Gives the `hyoid` command, and the files that were installed."""
    folder.mkdir()
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    python = folder / "venv/bin/python"
    # The dependencies are borrowed, which saves gigabytes. The checkout is not: a folder added
    # this way does not have its own .pth files read.
    packages = next(folder.glob("venv/lib/*/site-packages"))
    run(python, "-m", "pip", "install", "--no-deps", "--no-compile", source(folder), cwd=folder)
    paths = (
        path for name in ("node", "handlers", "models") for path in (packages / name).rglob("*")
    )
    files = {path.relative_to(packages): path.read_bytes() for path in paths if path.is_file()}
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(packages) in run(python, "-c", "import node; print(node.__file__)", cwd=folder)
    return folder / "venv/bin/hyoid", files


def stay_in_the_demo(hyoid, folder):
    """Logs in as it says, tries its samples, and presses Ctrl-C."""
    command, log = (hyoid, "demo", "--out", "demo", "--stay"), folder / "demo.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        wait_for(lambda: "Ctrl-C" in log.read_text() or process.poll() is not None, 900)
        assert process.poll() is None, log.read_text()
        told = log.read_text()
        (url,) = re.findall(r"http://127.0.0.1:\d+", told)
        (login,) = re.findall(r"Log in as (\w+), with the password (\S+)", told)
        with closing(Served(url).client(*login)) as client:
            listed = re.findall(r'href="/studies/([\d.]+)"', client.get("/studies").text)
            assert len(set(listed)) == 6
            for name, kind, site, answer in (
                ("phantom.zip", "study", "oropharynx", "T2"),
                ("collage.png", "collage", "oral cavity", "Borderline"),
                ("photo.jpg", "photo", "", "Deviated septum"),
            ):
                content = (folder / "demo" / name).read_bytes()
                html = outcome(client, send(client, kind, content, site))
                assert f"demo/{name}" in told and f"<h2>{answer}</h2>" in html and "DEMO" in html
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(120)
    assert process.returncode == 0, log.read_text()


def test_demo_and_analyze_run_from_a_fresh_install(tmp_path):
    from_wheel, wheel_files = installed(tmp_path / "wheel", as_wheel)
    from_git, git_files = installed(tmp_path / "git", as_git_url)
    assert wheel_files == git_files  # so one demo speaks for both

    stay_in_the_demo(from_wheel, tmp_path)
    demo = tmp_path / "demo"
    studies = json.loads((demo / "results.json").read_text())["studies"]
    outlined, *studies = studies
    primary, *_, carotids = structures = outlined["findings"][0]["structures"]
    nodes = sorted((e for e in structures if e["role"] == "node"), key=lambda e: -e["volume_ml"])
    assert (primary["role"], primary["side"], carotids["role"]) == ("primary", "left", "anatomy")
    assert 41 <= primary["long_axis_mm"] <= 49 and outlined["findings"][0]["disagrees"]
    assert [each["side"] for each in nodes[:3]] == ["left", "left", "right"]
    findings = [f for study in studies for f in study["findings"] if f["kind"] != "outlines"]
    assert [(each["handler"], each["label"], each["model_state"]) for each in findings] == [
        ("staging", "T2", "demo"),
        ("cartilage", "invasion", "demo"),
        ("resectability", "borderline", "demo"),
        ("endoscopy", "nasopharyngeal carcinoma", "demo"),
    ]
    assert "1 note" in findings[0]["inputs"]
    treated = studies[-1]
    told = {each["name"]: each["value"] for each in treated["brief"]}
    assert (told["side"], told["t"], told["hpv"], treated["findings"]) == (
        "left",
        "T2",
        "positive",
        [],
    )
    assert len(treated["brief_details"]["content"]["earlier_imaging"]["studies"]) == 3
    assert "pT Category" not in (demo / "results.json").read_text()
    page = (demo / "index.html").read_text()
    pictures = re.findall(r'<img src="([^"]+)"', page)
    assert len(pictures) >= 8 and all((demo / name).exists() for name in pictures)
    assert page.count("in the lesion") == 3 and pictures[0] == "segmentation-summary.png"
    for path in demo.glob("*.dcm"):
        assert_conforms(path)

    run(from_git, "analyze", "demo/phantom.zip", "--out", "again", cwd=tmp_path)
    (again,) = json.loads((tmp_path / "again/results.json").read_text())["studies"]
    assert again["anatomy"] == studies[0]["anatomy"]
    assert [each["model"] for each in again["not_assessed"][3:]] == [
        "survival-oral",
        "survival-pretreatment",
    ]
    assert again["not_assessed"][:3] == [
        {"handler": name, "reason": "no model"}
        for name in ("staging", "cartilage", "resectability")
    ]
