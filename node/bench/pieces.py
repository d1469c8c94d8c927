"""The time of a network, of the record model and of a command, each on its own."""

import sys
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
from node.base.stopwatch import stage, stopwatch
from node.bench.answering import answering
from node.bench.figures import HYOID, Figure, Run, Side, interleaved
from node.bench.processes import HYOID_COMMAND, PYTHON, Memory, Process
from node.bench.serving import write_config
from node.bench.workbench import Workbench
from node.demo.records import FIRST_SYMPTOM, clinic_note
from node.jobs.supervisor import HUGE_PAGES
from node.storage.keys import SiteKey

KNOWN_PATIENTS, NEW_PATIENTS = 650, 100
"""The paper's whole cohort, and how many make one run."""
VOCABULARY, NOTE_WORDS = 20_000, 400


def network(bench: Workbench, on_gpu: bool = False) -> Iterator[Figure]:
    environment, staging = bench.environment(on_gpu), bench.models["staging"]
    np.save(views := bench.folder / "views.npy", staging.views)
    name = f"VGG19, {len(staging.views)} slices with heatmaps, {'GPU' if on_gpu else 'CPU'}"
    command = [*PYTHON, "-m", __name__, bench.bundle_folder("staging"), bench.keys, views]
    with Process("The model", command, environment | {HUGE_PAGES: "1"}) as process:
        process.ready()
        memory = Memory(process.family())

        def run() -> Run:
            memory.reset()
            stages = process.ask()
            return Run(sum(stages.values()), stages, memory.peak())

        interleaved("warming up", 3 if on_gpu else 1, run)
        (runs,) = interleaved(name, bench.repeats, run)
    paper = "20 to 50 ms a scan, on a V100, with no heatmap"
    figure = Figure(name=name, hyoid=Side.of(HYOID, runs), paper=paper)
    seconds = figure.hyoid.seconds.median
    if on_gpu:
        figure.must_reach("20 ms", seconds <= 0.02).goal("5 ms", seconds <= 0.005)
    yield figure


def _answer_for_the_network(bundle: Path, keys: Path, views: Path) -> None:
    """In a process of its own, as one that has seen the GPU cannot then hide it."""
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


def record_model(bench: Workbench) -> Iterator[Figure]:
    rows, classes = _patients(KNOWN_PATIENTS + NEW_PATIENTS)
    known = KnownPatients(
        rows=rows[NEW_PATIENTS:], classes=classes[NEW_PATIENTS:], class_count=3, neighbours=5
    )
    classifier = Classifier(Tuning(learner=Learner.KNN), records=RecordModels(known))

    def run() -> Run:
        began = time.monotonic()
        if not all(classifier.predict(None, row).verdict for row in rows[:NEW_PATIENTS]):
            raise HyoidError("The record model gave no answer.")
        return Run((time.monotonic() - began) / NEW_PATIENTS)

    name = "the record model, a patient"
    run()
    (runs,) = interleaved(name, bench.repeats, run)
    figure = Figure(name=name, hyoid=Side.of(HYOID, runs), paper="under 10 ms")
    seconds = figure.hyoid.seconds.median
    yield figure.must_reach("5 ms", seconds <= 0.005).goal("1 ms", seconds <= 0.001)


def _patients(count: int) -> tuple[list[RecordRow], list[int]]:
    """Each has the demo's note, and a page of made-up words that are as uneven as real ones."""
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


def commands(bench: Workbench) -> Iterator[Figure]:
    with bench.scratch() as folder:
        config = write_config(folder)
        for arguments in (("--help",), ("status", "--config", config)):
            name = f"hyoid {arguments[0]}"

            def run(name: str = name, arguments: tuple[str | Path, ...] = arguments) -> Run:
                with Process(name, [*HYOID_COMMAND, *arguments]) as process:
                    return Run(process.finish() - process.began)

            run()
            (runs,) = interleaved(name, bench.repeats, run)
            figure = Figure(name=name, hyoid=Side.of(HYOID, runs))
            yield figure.must_reach("under 1 s", figure.hyoid.seconds.median < 1)


if __name__ == "__main__":
    _answer_for_the_network(*map(Path, sys.argv[1:]))
