"""One side of the comparison with nnU-Net, in a process of its own: SIDE MODEL CT."""

import math
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from models.grid import Array
from scripts.benchmarks.answering import answering
from scripts.benchmarks.nnunet_folder import load_predictor


def nnunet(model: Path, ct: Path) -> Callable[[], Array]:
    predictor = load_predictor(model, device="cuda" if torch.cuda.is_available() else "cpu")
    image, properties = predictor.plans_manager.image_reader_writer_class().read_images([str(ct)])
    return partial(predictor.predict_single_npy_array, image, properties)


def hyoid(model: Path, ct: Path) -> Callable[..., Array]:
    from handlers.geometry.images import Scan
    from handlers.kinds.locator.locating import locate
    from handlers.kinds.segmenter.segmenting import Segmenting
    from models.locator.locator import Locator
    from models.segmenter.nnunet import pipeline, precision
    from models.segmenter.segmenter import Segmenter
    from models.segmenter.settings import SegmenterSettings
    from models.shipped import shipped_bundle
    from node.imaging.nifti import read_nifti
    from node.importing.nnunet import NnUnetOptions, convert

    converted, volume = convert(model, NnUnetOptions()), read_nifti(ct)
    loaded = pipeline.load(converted.plan, converted.files)
    locator = Locator.load(shipped_bundle("locator"))
    settings = SegmenterSettings(
        title="Benchmark", sites=(), labels=(), orientation="RAS", pipeline="nnunet", plan={}
    )
    usual = precision.MOST_CHANGED

    def run(region: str, is_checked: bool) -> Array:
        precision.MOST_CHANGED = usual if is_checked else math.inf
        segmenter = Segmenter(settings.model_copy(update={"region": region}), loaded)
        return Segmenting(segmenter, Scan(volume, locate(volume, locator))).run().label_map

    return run


def timed(run: Callable[..., Array], out: str, **options: object) -> float:
    began = time.perf_counter()
    labels = run(**options)
    seconds = time.perf_counter() - began
    np.save(out, labels)
    return seconds


if __name__ == "__main__":
    side, *paths = sys.argv[1:]
    answering(partial(timed, {"nnunet": nnunet, "hyoid": hyoid}[side](*map(Path, paths))))
