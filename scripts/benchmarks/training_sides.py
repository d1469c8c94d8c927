"""One side of a comparison of training, in a process of its own: FOLDER SIDE."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from handlers.catalogue import TASKS
from handlers.contract.task import DEFAULT, WITH_A_BACKBONE
from handlers.kinds.classifier.split_plan import split_plan_for
from models.checkpoint import Checkpoint
from models.classifier import fitting as classifier
from models.classifier.backbones import Pretrained
from models.classifier.patient import TrainingPatient
from models.classifier.reading import build_network
from models.classifier.training import TrainingSpec, train_classifier
from models.evaluation.outcomes import outcome_of
from models.grid import Array
from models.scratch import Scratch
from models.segmenter.unet import fitting as segmenter
from models.segmenter.unet.network import OutlineNetwork
from models.segmenter.unet.planning import plan_for
from models.segmenter.unet.scans import ContouredScan, ScanSummary
from node.demo.phantom import Neck
from scripts.benchmarks.answering import answering
from scripts.benchmarks.plain import training as plain

WARM_UP_STEPS, CROPS_A_STEP, NECKS = 3, 2, 4
CLASSES, PRESETS = ("T1", "T3"), TASKS["staging"].presets


class _EnoughError(Exception):
    pass


def _seconds_a_sample(
    train: Callable[[Callable[[float], None]], object], steps: int, batch: int
) -> float:
    """`train` calls its argument as it begins, and after each step."""
    times: list[float] = []

    def note(_: float) -> None:
        times.append(time.perf_counter())
        if len(times) > WARM_UP_STEPS + steps:
            raise _EnoughError

    with suppress(_EnoughError):
        train(note)
    return (times[WARM_UP_STEPS + steps] - times[WARM_UP_STEPS]) / (steps * batch)


def _plain_seconds_a_sample(loop: Iterator[None], steps: int, batch: int) -> float:
    list(islice(loop, WARM_UP_STEPS))
    began = time.perf_counter()
    list(islice(loop, steps))
    return (time.perf_counter() - began) / (steps * batch)


def _contoured(seed: int, mm: float) -> ContouredScan:
    neck = Neck(seed, mm, mm).with_lesion("T3", "left")
    distances = np.linalg.norm(neck.ct.positions() - neck.lesion.centre, axis=-1)
    masks = {"tumour": distances < neck.lesion.diameter_mm / 2, "bone": neck.ct.values > 400}
    return ContouredScan(neck.ct, masks)


def outlines(folder: Path, is_plain: bool, mm: float = 2.0) -> Callable[[int], float]:
    """With the network and the patch that Hyoid plans for these scans."""
    scans = [_contoured(seed, mm) for seed in range(NECKS)]
    summaries, names = list(map(ScanSummary.of, scans)), list(scans[0].masks)
    plan = plan_for(summaries, names, dict(zip(names, names, strict=True)))
    if is_plain:
        network = OutlineNetwork(plan.channels, plan.features, len(names))
        pairs = [(each.ct.values, np.stack(list(each.masks.values()))) for each in scans]
        loop = plain.segmenter_steps(network, pairs, plan.patch, CROPS_A_STEP)
        return partial(_plain_seconds_a_sample, loop, batch=CROPS_A_STEP)

    def train(on_progress: Callable[[float], None]) -> None:
        unused = Checkpoint(folder / "checkpoint", str(time.time()))
        segmenter.fit_network(
            scans, summaries, plan, segmenter.TrainingRecipe(), unused, on_progress
        )

    return partial(_seconds_a_sample, train, batch=CROPS_A_STEP)


def _views(number: int, preset: str) -> Array:
    """Noise, with a bright block in every second patient."""
    plan = PRESETS[preset].plan
    hu = np.random.default_rng(number).integers(
        0, 80, (plan.count, plan.pixels, plan.pixels), np.int16
    )
    hu[8:16, 30:50, 30:50] += 80 * (number % 2)
    return hu


def stacks(folder: Path, is_plain: bool) -> Callable[[int], float]:
    """`hyoid train staging --backbone small`. One epoch is longer than any run."""
    recipe, side = PRESETS[WITH_A_BACKBONE].recipe, PRESETS[WITH_A_BACKBONE].plan.pixels
    if is_plain:
        scans = [(_views(n, WITH_A_BACKBONE), n % 2) for n in range(400)]
        loop = plain.classifier_steps(build_network(recipe, 2, side), scans, recipe.batch)
        return partial(_plain_seconds_a_sample, loop, batch=recipe.batch)
    scratch = Scratch(folder)
    kept = [(scratch.keep(_views(n, WITH_A_BACKBONE)), n % 2) for n in range(400)]
    train = partial(classifier.fit_network, recipe, 2, kept, kept[:2], Pretrained(), None)
    return partial(_seconds_a_sample, train, batch=recipe.batch)


def whole_cohort(folder: Path, count: int) -> float:
    """Trains and tests the default CT model on prepared images, and gives the seconds."""
    began, scratch = time.perf_counter(), Scratch(folder)
    patients = [
        TrainingPatient(f"p{n}", CLASSES[n % 2], (scratch.keep(_views(n, DEFAULT)),))
        for n in range(count)
    ]
    (split,) = split_plan_for(patients, "patient", None, seed=0).tested
    spec = TrainingSpec(CLASSES, PRESETS[DEFAULT].recipe, scratch=scratch)
    model = train_classifier(spec, patients, split)
    tested = [outcome_of(model, CLASSES, e, False, scratch) for e in patients if e.id in split.test]
    assert any(each.is_right for each in tested)
    return time.perf_counter() - began


if __name__ == "__main__":
    scratch_folder, kind, *rest = Path(sys.argv[1]), *sys.argv[2:]
    if kind == "cohort":
        answering(partial(whole_cohort, scratch_folder))
    else:
        answering((outlines if kind == "outlines" else stacks)(scratch_folder, rest == ["plain"]))
