"""The benchmark measures what it says. No test here looks at a time's size."""

import json
import shutil
import sys
from pathlib import Path

import needs
import psutil
import pytest
from typer.testing import CliRunner

from models.errors import HyoidError
from node.analysis.loading import load_model
from node.bench import run, studies
from node.bench.figures import Figure, Report, Run, Side
from node.bench.processes import LackingError, Memory, Process, program
from node.bench.scans import Shape, Syntax
from node.bench.workbench import Choices, Workbench
from node.cli.bench import Part
from node.cli.main import app

TINY = Choices(1, Shape(slices=100, side=128), backbone="test_resnet")


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    return Workbench(tmp_path_factory.mktemp("bench"), TINY)


@pytest.fixture(autouse=True)
def on_a_disk(monkeypatch):
    """Wherever pytest keeps its folders."""
    monkeypatch.setattr(run.machine, "IN_MEMORY", ())


def children():
    return set(psutil.Process().children(recursive=True))


def test_hyoid_and_the_plain_recipe_give_the_same_answers_to_orthanc(bench):
    needs.program("Orthanc"), needs.program("storescu")
    before = children()
    (figure,) = studies.beside_the_plain_recipe(bench, [Syntax.UNCOMPRESSED])

    assert figure.probability_difference < 0.01
    assert {"waiting", "locating", "staging", "cartilage", "sending"} <= set(figure.hyoid.stages)
    assert {"reading", "staging Grad-CAM", "cartilage Grad-CAM"} <= set(figure.peer.stages)
    assert sum(figure.hyoid.stages.values()) == pytest.approx(figure.hyoid.seconds.median, abs=0.1)
    assert [mark.level for mark in figure.marks] == ["must reach", "goal"]
    assert children() <= before


def test_the_untrained_models_load_with_no_other_key(bench, key):
    for untrained in bench.models.values():
        for other, fault in ((key, "cannot be opened"), (None, "is encrypted")):
            with pytest.raises(HyoidError, match=f"untrained-.* {fault}"):
                load_model(untrained.bundle, other)


def test_a_peer_with_other_answers_is_a_fault():
    contest = studies.Contest(lambda: (Run(1), studies.Results({"staging": [0.4, 0.6]}, [5])))
    contest.hyoid()
    contest.compare({"staging": [0.41, 0.59]})
    assert contest.difference == pytest.approx(0.01)
    for theirs in ([0.5, 0.5], [float("nan")] * 2):
        with pytest.raises(HyoidError, match="apart"):
            contest.compare({"staging": theirs})


def test_what_is_lacking_is_not_measured_and_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent))  # has pynetdicom's storescu
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    report = run.run_benchmark(["ingest", "gpu"], TINY, tmp_path)

    text = "\n".join(report.lines())
    assert "not measured: storescu is not installed. On Debian: apt-get install dcmtk" in text
    assert "VGG19, GPU\n  not measured: PyTorch finds no CUDA GPU" in text
    assert "NOT the standard figures" in text
    assert not (report.figures or report.failed or list(tmp_path.iterdir()))
    with pytest.raises(LackingError, match="apt-get install dcmtk"):
        program("dcmcjpeg")


def test_monai_deploy_needs_its_own_python(bench, tmp_path):
    with pytest.raises(LackingError, match="--monai-deploy"):
        next(studies.beside_monai_deploy(bench))
    choices = Choices(monai_deploy=Path(shutil.which("false")))
    with pytest.raises(HyoidError, match="not a Python that has monai-deploy-app-sdk"):
        run.run_benchmark(["start"], choices, tmp_path)


def test_json_stands_alone_and_a_failed_part_does_not_stop_the_rest(tmp_path, monkeypatch):
    def failing(_bench):
        with Process("A peer", ["sh", "-c", "echo no room; exit 1"]) as process:
            yield process.finish()

    monkeypatch.setattr(run, "TRIALS", (run.Trial("start", "bad", failing, ()), *run.TRIALS))
    monkeypatch.setattr("signal.signal", lambda *_: None)
    options = ["--only", "start", "--repeats", "1", "--folder", str(tmp_path), "--json"]
    result = CliRunner().invoke(app, ["bench", *options])

    report = json.loads(result.stdout)
    assert [each["name"] for each in report["figures"]] == ["hyoid --help", "hyoid status"]
    assert report["failed"] == [{"name": "bad", "reason": "A peer failed. Its last words: no room"}]
    assert report["standard"] is False
    assert report["machine"]["file_system"] != "unknown"
    assert "Failed: bad" in str(result.exception)


def test_ctrl_c_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    started = []

    def interrupted(_bench):
        with Process("A peer", ["sh", "-c", "sleep 600 & echo ready; wait"]) as process:
            process.wait_for("ready")
            started.extend(process.family())
            raise KeyboardInterrupt

    monkeypatch.setattr(run, "TRIALS", [run.Trial("start", "stopped", interrupted, ())])
    with pytest.raises(KeyboardInterrupt):
        run.run_benchmark(["start"], TINY, tmp_path)
    assert len(started) == 2
    _, left = psutil.wait_procs(started, timeout=1)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    assert not list(tmp_path.iterdir())


def test_a_peak_is_reset_but_what_was_kept_still_counts():
    script = (
        "from node.bench.answering import answering; kept = []\n"
        "def work(passing, keeping): b'x' * passing; kept.append(b'x' * keeping)\n"
        "answering(work)"
    )
    with Process("A worker", [sys.executable, "-c", script]) as process:
        process.ready()
        memory, peaks = Memory(process.family()), []
        for passing, keeping in ((100, 40), (0, 0)):
            memory.reset()
            process.ask(passing=passing * 10**6, keeping=keeping * 10**6)
            peaks.append(memory.peak())
    assert peaks == pytest.approx([100, 40], abs=10)


def test_a_figure_is_told_with_its_range_ratio_and_marks():
    hyoid = Side.of("Hyoid", [Run(s, {"locating": s / 2}, 100 * s) for s in (1, 2, 6)])
    figure = Figure(name="study", hyoid=hyoid, peer=Side.of("peer", [Run(10)]))
    figure.must_reach("4 x", figure.is_within(1 / 4)).goal("8 x", figure.is_within(1 / 8))
    report = Report(standard=True, repeats=5, slices=300, machine={}, versions={}, figures=[figure])

    assert [" ".join(line.split()) for line in report.lines()][-6:] == [
        "Hyoid 2.00 s (1.00 to 6.00), peak 200 MB (100 to 600)",
        "locating 1.00",
        "peer 10.00 s (10.00 to 10.00)",
        "ratio 0.20 x the time, or 5.0 x faster",
        "must reach 4 x: met",
        "goal 8 x: NOT met",
    ]


def test_a_folder_in_memory_or_without_room_is_refused(tmp_path, monkeypatch):
    with pytest.raises(HyoidError, match="GB free, and this run needs"):
        run.run_benchmark(["memory"], Choices(repeats=10**9), tmp_path)
    monkeypatch.setattr(run.machine, "IN_MEMORY", (run.machine.file_system(tmp_path),))
    with pytest.raises(HyoidError, match="a sync is free"):
        run.run_benchmark(["start"], TINY, tmp_path)


@pytest.mark.parametrize(
    "option",
    ["--only=all", "--repeats=0", "--slices=5", "--folder=missing", "--monai-deploy=missing"],
)
def test_a_bad_option_is_refused_by_name(option):
    result = CliRunner().invoke(app, ["bench", option])
    assert result.exit_code == 2
    assert f"Invalid value for '{option.partition('=')[0]}'" in result.output


def test_every_part_can_be_chosen():
    assert {trial.part for trial in run.TRIALS} == set(Part)
