"""What a command writes is readable by its owner alone, whatever the umask or the file before."""

import os
import subprocess
import sys

import pytest
from disks import run
from driving import hyoid
from samples import nose_table


@pytest.fixture(autouse=True)
def generous_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    return [str(each) for each in (folder, *folder.rglob("*")) if each.stat().st_mode & 0o077]


def is_private_both_times(top, *command):
    """Also over what an earlier release left, to which somebody has made a link."""
    hyoid(*command)
    files = [each for each in top.rglob("*") if each.is_file()]
    assert len(files) >= 3 and open_to_others(top) == []
    for number, each in enumerate(files):
        each.chmod(0o666)
        top.with_name(f"link-{number}").hardlink_to(each)
    files[0].parent.chmod(0o755)
    hyoid(*command)
    return open_to_others(top) == [] and all(each.stat().st_nlink == 1 for each in files)


def test_analyze(images, tmp_path):
    (source := tmp_path / "in").mkdir()
    for number, image in enumerate(images):
        image.save_as(source / f"{number}.dcm", enforce_file_format=True)
    out = tmp_path / "new/out"
    assert is_private_both_times(out.parent, "analyze", source, "--out", out, "--segmentation")


def test_train_and_evaluate(nose_bundle, tmp_path):
    assert open_to_others(nose_bundle) == []
    (tmp_path / "table").mkdir()
    cohort, out = nose_table(tmp_path / "table", range(100, 110)), tmp_path / "new/out"
    command = ("evaluate", nose_bundle, "--cohort", cohort, "--out", out)
    assert is_private_both_times(out.parent, *command)


def test_evaluate_survival_in_a_folder_that_holds_other_things(tmp_path):
    rows = [f"p{n},{50 + n},male,oral cavity,T2,N0,7,{5 + 2 * n},{n % 2}" for n in range(40)]
    header = "patient_id,age,sex,site,t,n,ajcc_edition,months,died"
    (cohort := tmp_path / "cohort.csv").write_text("\n".join([header, *rows]))
    command = ("evaluate", "survival-oral", "--cohort", cohort, "--out")
    assert is_private_both_times(tmp_path / "out", *command, tmp_path / "out")
    tmp_path.chmod(0o755)
    hyoid(*command, tmp_path)
    assert tmp_path.stat().st_mode & 0o777 == 0o755
    assert (tmp_path / "evaluation.html").stat().st_mode & 0o777 == 0o600


def test_init_backup_restore_and_a_redirected_export(tmp_path):
    hyoid("init", node := tmp_path / "node")
    config = node / "hyoid.toml"
    hyoid("models", "install", "survival-oral", "--config", config)
    assert open_to_others(node) == []
    for each in (node / "data").rglob("*"):
        each.chmod(0o777)
    hyoid("backup", backup := tmp_path / "backups/one", "--config", config)
    (node / "data").rename(tmp_path / "old")
    hyoid("restore", backup, "--config", config)
    with (export := tmp_path / "audit.jsonl").open("w") as file:
        run(config, "audit", "export", stdout=file)
    assert "restored" in export.read_text()
    assert open_to_others(backup.parent) == open_to_others(node) == open_to_others(export) == []


def test_no_command_can_leave_a_core_dump():
    script = """
import atexit, resource, sys
from node.cli.main import run
most = resource.getrlimit(resource.RLIMIT_CORE)[1]
resource.setrlimit(resource.RLIMIT_CORE, (most, most))
atexit.register(lambda: print(resource.getrlimit(resource.RLIMIT_CORE)))
sys.argv[1:] = ["--version"]
run()
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).endswith("(0, 0)\n")
