"""The time of a network, of the record model and of a command, each on its own."""

import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from handlers.clinical.sites import THROAT
from handlers.kinds.classifier.handler import ClassifyingHandler, record_row
from models.bundle import Bundle
from models.classifier.model import Classifier, Tuning
from models.classifier.records import KnownPatients, Learner, RecordModels, RecordRow
from models.errors import HyoidError
from node.analysis.loading import load_model
from node.base.start_up import HUGE_PAGES
from node.base.stopwatch import stage, stopwatch
from node.bench.context import BenchContext
from node.bench.figures import BenchFigure, TimedRun, Timings
from node.bench.processes import HYOID_COMMAND, PYTHON, PeakMemory, WatchedProcess
from node.bench.serving import write_config
from node.demo.records import FIRST_SYMPTOM, clinic_note
from node.storage.keys import SiteKey
from scripts.benchmarks.answering import answering
from scripts.benchmarks.comparing import AnsweringProcess, bundle_folder, interleaved

KNOWN_PATIENTS, NEW_PATIENTS = 650, 100
"""The size of the paper's cohort, and the number of patients in one run."""
VOCABULARY, NOTE_WORDS = 20_000, 400


def network(context: BenchContext, on_gpu: bool = False) -> Iterator[BenchFigure]:
    environment, staging = context.environment(on_gpu), context.models["staging"]
    np.save(views := context.folder / "views.npy", staging.views.pixels)
    name = f"VGG19, {len(staging.views.pixels)} slices with heatmaps, {'GPU' if on_gpu else 'CPU'}"
    command = [*PYTHON, "-m", __name__, bundle_folder(context, "staging"), context.keys, views]
    with AnsweringProcess("The model", command, environment | {HUGE_PAGES: "1"}) as process:
        process.ready()
        memory = PeakMemory(process.with_children())

        def run() -> TimedRun:
            memory.reset()
            stages = process.ask()
            return TimedRun(sum(stages.values()), stages, memory.peak())

        interleaved("warming up", 3 if on_gpu else 1, run)
        (runs,) = interleaved(name, context.options.repeats, run)
    paper = "The paper reports 20 to 50 ms a scan, on a V100, with no heatmap."
    yield BenchFigure(name=name, hyoid=Timings.of(runs), note=paper)


def _answer_for_the_network(bundle: Path, keys: Path, views: Path) -> None:
    """Runs in a process of its own, because a process that has seen the GPU cannot hide it."""
    handler, pixels = load_model(Bundle.read(bundle), SiteKey.read(keys)), np.load(views)
    assert isinstance(handler, ClassifyingHandler)
    classifier = handler.trained.classifier

    def work() -> dict[str, float]:
        with stopwatch() as stages:
            with stage("scoring"):
                prediction = classifier.predict(pixels, None)
            with stage("heatmaps"):
                maps = classifier.heatmaps(prediction)
        if maps is None:
            raise HyoidError("The model gave no heatmap.")
        return stages

    answering(work)


def record_model(context: BenchContext) -> Iterator[BenchFigure]:
    rows, classes = _patients(KNOWN_PATIENTS + NEW_PATIENTS)
    known = KnownPatients(
        rows=rows[NEW_PATIENTS:], classes=classes[NEW_PATIENTS:], class_count=3, neighbours=5
    )
    classifier = Classifier(Tuning(learner=Learner.KNN), records=RecordModels(known))

    def run() -> TimedRun:
        began = time.monotonic()
        if not all(classifier.predict(None, row).verdict for row in rows[:NEW_PATIENTS]):
            raise HyoidError("The record model gave no answer.")
        return TimedRun((time.monotonic() - began) / NEW_PATIENTS)

    name = "the record model, a patient"
    run()
    (runs,) = interleaved(name, context.options.repeats, run)
    yield BenchFigure(name=name, hyoid=Timings.of(runs), note="The paper reports under 10 ms.")


def _patients(count: int) -> tuple[list[RecordRow], list[int]]:
    """Each patient has the demo's note, and a page of made-up words with Zipf's frequencies."""
    rng, labels = np.random.default_rng(0), list(FIRST_SYMPTOM)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (VOCABULARY, 11))
    words = ["".join(each[: rng.integers(3, 12)]) for each in letters]
    shares = 1 / np.arange(1, VOCABULARY + 1)
    pages = rng.choice(words, (count, NOTE_WORDS), p=shares / shares.sum())
    classes = [k % len(labels) for k in range(count)]
    rows = [
        record_row(
            [clinic_note(labels[classes[k]], k), " ".join(page)],
            rng.uniform(35, 85),
            "MF"[k % 2],
            sorted(THROAT)[k % len(THROAT)],
        )
        for k, page in enumerate(pages)
    ]
    return rows, classes


def commands(context: BenchContext) -> Iterator[BenchFigure]:
    with tempfile.TemporaryDirectory(dir=context.folder) as folder:
        config = write_config(Path(folder))
        for arguments in (("--help",), ("status", "--config", config)):
            name = f"hyoid {arguments[0]}"

            def run(name: str = name, arguments: tuple[str | Path, ...] = arguments) -> TimedRun:
                with WatchedProcess(name, [*HYOID_COMMAND, *arguments]) as process:
                    return TimedRun(process.finish() - process.began)

            run()
            (runs,) = interleaved(name, context.options.repeats, run)
            yield BenchFigure(name=name, hyoid=Timings.of(runs))


if __name__ == "__main__":
    _answer_for_the_network(*map(Path, sys.argv[1:]))
