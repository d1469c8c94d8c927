"""The plain recipe: from a folder of slices to results in a PACS."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmread
from pynetdicom import AE

from node.base.stopwatch import stage, stopwatch
from scripts.benchmarks.answering import answering
from scripts.benchmarks.plain.recipe import Recipe
from scripts.benchmarks.plain.results import captures, report

Address = tuple[str, int, str, str]
"""The host and port, and the calling and called AE titles."""


def study(recipe: Recipe, folder: str, heatmaps: list[int], address: Address) -> dict[str, object]:
    with stopwatch() as stages:
        with stage("reading"):
            images = [dcmread(path) for path in Path(folder).iterdir()]
            images.sort(key=lambda image: float(image.ImagePositionPatient[2]))
            first, second = images[:2]
            hu = np.stack([image.pixel_array for image in images]).astype(np.float32)
            hu *= float(first.RescaleSlope)
            hu += float(first.RescaleIntercept)
            dz = float(second.ImagePositionPatient[2] - first.ImagePositionPatient[2])
            dy, dx = map(float, first.PixelSpacing)
        answers = recipe.answers(hu, (dz, dy, dx))
        with stage("rendering"):
            results = [report(images, answers), *captures(first, answers, heatmaps)]
        with stage("sending"):
            _send(results, *address)
    probabilities = {each.task: list(each.probabilities.values()) for each in answers}
    return {"stages": stages, "probabilities": probabilities}


def _send(results: list[Dataset], host: str, port: int, calling: str, called: str) -> None:
    entity = AE(calling)
    for sop_class in {each.SOPClassUID for each in results}:
        entity.add_requested_context(sop_class)
    association = entity.associate(host, port, ae_title=called)
    for result in results:
        association.send_c_store(result)
    association.release()


if __name__ == "__main__":
    answering(partial(study, Recipe(list(map(Path, sys.argv[1:])))))
