"""`hyoid bench` and scripts/benchmarks measure what they say. No test looks at a time's size."""

import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import needs
import psutil
import pytest
from typer.testing import CliRunner

from models.errors import HyoidError
from node.analysis.loading import load_model
from node.bench import measurements, run
from node.bench.context import BenchContext, BenchOptions, NotMeasurableError
from node.bench.figures import BenchReport, TimedRun, Timings
from node.bench.measurements import BenchPart
from node.bench.processes import PeakMemory, WatchedProcess
from node.bench.scans import ScanShape
from node.cli.bench import PartName
from node.cli.main import app
from scripts.benchmarks import __main__ as comparisons
from scripts.benchmarks import peers, studies
from scripts.benchmarks.comparing import AnsweringProcess, Comparison

TINY = BenchOptions(1, ScanShape(slices=100, side=128), backbone="test_resnet", warm_ups=0)
IDLE = BenchPart("study", "idle", lambda _: iter(()))
WITHOUT_PEERS = str(Path(sys.executable).parent)  # it has pynetdicom's storescu


def children():
    return set(psutil.Process().children(recursive=True))


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    return BenchContext(tmp_path_factory.mktemp("bench"), TINY)


@pytest.fixture(scope="module")
def running_node(context):
    before = children()
    with context.node() as node:
        yield node
    assert children() <= before


@pytest.fixture
def with_node(context, running_node, monkeypatch):
    """The tests share one node, because it is slow to start."""
    monkeypatch.setattr(context, "node", lambda **_: nullcontext(running_node))
    return context


@pytest.fixture(autouse=True)
def in_pytest(monkeypatch):
    """pytest may keep its folders in memory, and must keep its own signal handlers."""
    monkeypatch.setattr(run, "IN_MEMORY", ())
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_a_study_is_timed_with_no_other_program_installed(with_node, monkeypatch):
    monkeypatch.setenv("PATH", WITHOUT_PEERS)
    compressed = {"study": with_node.study(jpeg_2000=True)}
    (figure,) = measurements.time_analyses(with_node, compressed)

    assert {"waiting", "locating", "staging", "cartilage", "sending"} <= set(figure.hyoid.stages)
    assert sum(figure.hyoid.stages.values()) == pytest.approx(figure.hyoid.seconds.median, abs=0.1)
    assert len(figure.hyoid.seconds.runs) == 1


def test_hyoid_and_the_plain_recipe_give_the_same_answers_to_orthanc(with_node):
    needs.program("Orthanc"), needs.program("storescu")
    before = children()
    (figure,) = studies.beside_the_plain_recipe(with_node, [peers.Syntax.UNCOMPRESSED])

    assert figure.probability_difference < 0.01
    assert {"waiting", "locating", "staging", "cartilage", "sending"} <= set(figure.hyoid.stages)
    assert {"reading", "staging Grad-CAM", "cartilage Grad-CAM"} <= set(figure.peer.stages)
    assert sum(figure.hyoid.stages.values()) == pytest.approx(figure.hyoid.seconds.median, abs=0.1)
    assert children() <= before


def test_receiving_says_that_the_sender_is_timed_too(with_node):
    (figure,) = measurements.receiving(with_node)
    assert len(figure.hyoid.seconds.runs) == 1
    assert "sender" in list(figure.lines())[-1]


def test_the_untrained_models_load_with_no_other_key(context, key):
    for untrained in context.models.values():
        for other, fault in ((key, "cannot be opened"), (None, "is encrypted")):
            with pytest.raises(HyoidError, match=f"untrained-.* {fault}"):
                load_model(untrained.bundle, other)


def test_a_peer_with_other_answers_is_a_fault():
    ours = {"cartilage": [0.5, 0.5], "staging": [0.4, 0.6]}
    near = ours | {"staging": [0.405, 0.595]}
    assert studies.largest_difference(ours, near) == pytest.approx(0.005)
    for theirs in ([0.5, 0.5], [float("nan")] * 2):
        with pytest.raises(HyoidError, match="apart"):
            studies.largest_difference(ours, ours | {"staging": theirs})


def test_what_is_lacking_is_not_measured_and_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", WITHOUT_PEERS)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    parts = [each for each in comparisons.parts() if each.option in ("ingest", "gpu")]
    parts += [each for each in measurements.PARTS if each.option == "gpu"]
    report = run.run_benchmark(parts, TINY, tmp_path)

    text = "\n".join(report.lines())
    assert "not measured: storescu is not installed. On Debian: apt-get install dcmtk" in text
    assert "VGG19, GPU\n  not measured: PyTorch finds no CUDA GPU" in text
    assert "study, GPU\n  not measured: PyTorch finds no CUDA GPU" in text
    assert "NOT the standard figures" in text
    assert not (report.figures or report.failed or list(tmp_path.iterdir()))
    with pytest.raises(NotMeasurableError, match="apt-get install dcmtk"):
        peers.program("dcmcjpeg")


def test_monai_deploy_needs_its_own_python(context):
    with pytest.raises(NotMeasurableError, match="--monai-deploy"):
        next(studies.beside_monai_deploy(context, None))
    result = CliRunner().invoke(comparisons.app, ["--monai-deploy", shutil.which("false")])
    assert "not a Python that has monai-deploy-app-sdk" in str(result.exception)


def failing(_context):
    with WatchedProcess("A peer", ["sh", "-c", "echo no room; exit 1"]) as process:
        yield process.finish()


def test_json_stands_alone_and_a_failed_part_does_not_stop_the_rest(tmp_path, monkeypatch):
    parts = [BenchPart("start", "bad", failing), *comparisons.parts()]
    monkeypatch.setattr(comparisons, "parts", lambda *_: parts)
    options = ["--only", "start", "--repeats", "1", "--folder", str(tmp_path), "--json"]
    result = CliRunner().invoke(comparisons.app, options)

    report = json.loads(result.stdout)
    assert [each["name"] for each in report["figures"]] == ["hyoid --help", "hyoid status"]
    reason = "A peer failed. Its last output was: no room"
    assert report["failed"] == [{"name": "bad", "reason": reason}]
    assert report["standard"] is False
    assert report["machine"]["file_system"] != "unknown"
    assert "Failed: bad" in str(result.exception)


def test_hyoid_bench_runs_only_the_chosen_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(measurements, "PARTS", [BenchPart("memory", "bad", failing), IDLE])
    monkeypatch.setattr(run, "_require_room", lambda *_: None)
    command = ["bench", "--folder", str(tmp_path), "--json"]
    chosen = CliRunner().invoke(app, [*command, "--only", "study"])
    assert chosen.exit_code == 0
    assert json.loads(chosen.stdout)["standard"] is True
    assert "Failed: bad" in str(CliRunner().invoke(app, command).exception)


def test_ctrl_c_leaves_no_process_and_no_file(tmp_path):
    started = []

    def interrupted(_context):
        with WatchedProcess("A peer", ["sh", "-c", "sleep 600 & echo ready; wait"]) as process:
            process.wait_for("ready")
            started.extend(process.with_children())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run.run_benchmark([BenchPart("study", "stopped", interrupted)], TINY, tmp_path)
    assert len(started) == 2
    _, left = psutil.wait_procs(started, timeout=1)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in left)
    assert not list(tmp_path.iterdir())


def test_a_peak_is_reset_but_what_was_kept_still_counts():
    script = (
        "from scripts.benchmarks.answering import answering; kept = []\n"
        "def work(passing, keeping): b'x' * passing; kept.append(b'x' * keeping)\n"
        "answering(work)"
    )
    with AnsweringProcess("A worker", [sys.executable, "-c", script], {}) as process:
        process.ready()
        memory, peaks = PeakMemory(process.with_children()), []
        for passing, keeping in ((100, 40), (0, 0)):
            memory.reset()
            process.ask(passing=passing * 10**6, keeping=keeping * 10**6)
            peaks.append(memory.peak())
    assert peaks == pytest.approx([100, 40], abs=10)


def test_a_figure_is_told_with_its_range_and_ratio():
    hyoid = Timings.of([TimedRun(s, {"locating": s / 2}, 100 * s) for s in (1, 2, 6)])
    figure = Comparison(name="study", hyoid=hyoid, peer=Timings.of([TimedRun(10)], "peer"))
    report = BenchReport(
        standard=True, repeats=5, slices=300, machine={}, versions={}, figures=[figure]
    )

    assert [" ".join(line.split()) for line in report.lines()][-4:] == [
        "Hyoid 2.00 s (1.00 to 6.00), peak 200 MB (100 to 600)",
        "locating 1.00",
        "peer 10.00 s (10.00 to 10.00)",
        "ratio 0.20 x the time, or 5.0 x faster",
    ]
    assert json.loads(report.model_dump_json())["figures"][0]["ratio"] == 0.2


def test_a_folder_in_memory_or_without_room_is_refused(tmp_path, monkeypatch):
    with pytest.raises(HyoidError, match="GB free, and this run needs"):
        run.run_benchmark([IDLE], BenchOptions(repeats=10**9), tmp_path)
    monkeypatch.setattr(run, "IN_MEMORY", (run._file_system(tmp_path),))
    with pytest.raises(HyoidError, match="is in memory"):
        run.run_benchmark([IDLE], TINY, tmp_path)


@pytest.mark.parametrize("option", ["--only=all", "--repeats=0", "--slices=5", "--folder=missing"])
def test_a_bad_option_is_refused_by_name(option):
    check_refused(CliRunner().invoke(app, ["bench", option]), option)
    check_refused(CliRunner().invoke(comparisons.app, [option]), option)


def test_a_missing_python_is_refused_by_name():
    option = "--monai-deploy=missing"
    check_refused(CliRunner().invoke(comparisons.app, [option]), option)


def check_refused(result, option):
    assert result.exit_code == 2
    assert f"Invalid value for '{option.partition('=')[0]}'" in result.output


def test_every_part_can_be_chosen():
    assert {part.option for part in measurements.PARTS} == set(PartName)
    assert {part.option for part in comparisons.parts()} == set(comparisons.PartName)
