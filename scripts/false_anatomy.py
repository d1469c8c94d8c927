"""Counts the anatomy that locators find where there is none: python scripts/false_anatomy.py DATA

It scores the locator that comes with Hyoid, and the earlier ones, on real tissue with no neck:

- the chest and the brain of DATA/ct, each also scaled, prone and upside down
- from each scan of OpenKBP's validation split, what lies above the mandible and far below it
"""

import sys
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from handlers.geometry.volume import Volume
from handlers.kinds.locator.locating import locate
from models.grid import AIR_HU, Grid
from models.locator.locator import Locator
from models.shipped import EARLIER_LOCATORS, SHIPPED_SHA256, shipped_with_hash
from node.imaging.folders import open_studies
from node.imaging.nifti import read_nifti
from node.imaging.series_choice import rank_series

SPACING_MM = np.array([3.5, 3.5, 3.0])
ABOVE_MM, BELOW_MM, SHORTEST_MM = 10, 110, 45


def other_parts(data: Path) -> Iterator[Grid]:
    for name in ("chest", "brain-tilted"):
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(data / "ct" / f"{name}.tar.xz") as archive:
                archive.extractall(folder, filter="data")
            with open_studies(Path(folder)) as studies:
                grid = rank_series(*studies.values())[0][0].volume.resample(SPACING_MM)
        for scale in (0.6, 0.8, 1.0):
            for axes in ((), (1, 2), (0, 2)):
                yield Grid(np.flip(grid.values, axes), grid.origin, grid.spacing * scale)


def beyond_the_neck(data: Path) -> Iterator[Grid]:
    for path in sorted(data.glob("openkbp/validation/*/mandible.nii.gz")):
        grid = read_nifti(path.with_name("ct.nii.gz")).resample(SPACING_MM)
        jaw = np.flatnonzero((read_nifti(path).resample(SPACING_MM, 0).values > 0.5).any((1, 2)))
        body = np.flatnonzero((grid.values > -500).sum((1, 2)) > 200)
        above, below = round(ABOVE_MM / SPACING_MM[2]), round(BELOW_MM / SPACING_MM[2])
        for first, last in ((jaw[-1] + above, body[-1]), (body[0], jaw[0] - below)):
            if (last - first) * SPACING_MM[2] >= SHORTEST_MM:
                shape = np.array([last - first, *grid.values.shape[1:]])
                yield grid.window(np.array([first, 0, 0]), shape, AIR_HU)


def main(data: Path) -> None:
    bundles = filter(None, map(shipped_with_hash, (SHIPPED_SHA256["locator"], *EARLIER_LOCATORS)))
    locators = {each.sha256[:12]: Locator.load(each) for each in bundles}
    scans, found = 0, Counter[str]()
    for grid in (*other_parts(data), *beyond_the_neck(data)):
        scans += 1
        for name, locator in locators.items():
            found[name] += bool(locate(Volume.of_grid(grid), locator).whole)
    for name in locators:
        print(f"locator {name} found anatomy in {found[name]} of {scans} scans with no neck")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
