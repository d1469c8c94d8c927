"""Checks the midline against OpenKBP's contours: python scripts/midline_accuracy.py FOLDER

The spinal cord lies in the midline, and each parotid on its own side. Every second patient is
turned by 25 degrees, bent sideways by 10 degrees and moved 40 mm off centre.
"""

import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.geometry.measurements import volume_and_centre
from handlers.geometry.midline import Midline
from handlers.geometry.volume import Volume
from models.grid import Array
from models.locator.anatomy import Anatomy
from node.base.progress import each_with_progress
from node.imaging.nifti import read_mask, read_nifti

STRUCTURES = ("parotid_left", "parotid_right", "spinal_cord", "brainstem", "larynx", "mandible")


def moved(volume: Volume, turn: float, bend: float, shift_mm: float) -> Volume:
    """The same pixels, of a patient who lies otherwise. Angles are in degrees."""
    rotation = Rotation.from_euler("z", turn, degrees=True)
    lean = volume.origins[:, 2:] * (np.tan(np.radians(bend)), 0, 0)
    return replace(
        volume,
        origins=rotation.apply(volume.origins + lean) + np.array([shift_mm, 0, 0]),
        row_step=rotation.apply(volume.row_step),
        column_step=rotation.apply(volume.column_step),
    )


def check(patient: Path, turn: float) -> tuple[dict[str, str | None], Array]:
    """Each structure's side; and on each slice, the cord's offset and the doubt about it."""
    volume = read_nifti(patient / "ct.nii.gz")
    volume = moved(volume, turn, 10, 40) if turn else volume
    midline = Midline(Scan(volume, Anatomy({}, {})))
    sides, cord = {}, np.empty((2, 0))
    for path in (patient / f"{name}.nii.gz" for name in STRUCTURES):
        if not path.exists():
            continue
        name, drawn = path.name.removesuffix(".nii.gz"), read_mask(path)
        if mask := Mask.of(volume, np.array([*map(drawn.decode, range(len(drawn.origins)))]) > 0):
            sides[name] = midline.laterality(mask, volume_and_centre(mask)[1]).side
            if name == "spinal_cord":
                cord = np.array(midline.offsets(mask.rim.mean(axis=1)))
    return sides, cord


def main(folder: Path) -> None:
    patients = list(enumerate(sorted(folder.glob("pt_*"))))
    checked = [
        check(patient, (0, 25, 0, -25)[number % 4])
        for number, patient in each_with_progress("Finding midlines", patients)
    ]
    for name in STRUCTURES:
        print(name, dict(Counter(sides[name] for sides, _ in checked if name in sides)))
    offsets, doubts = np.abs(np.concatenate([cord for _, cord in checked], axis=1))
    found = ~np.isnan(offsets)
    print(f"{len(patients)} patients; a midline on {found.sum()} of {len(found)} cord slices")
    print("median, 95th percentile, most:", np.percentile(offsets[found], (50, 95, 100)).round(1))
    print("farther than the doubt:", (offsets > doubts).sum())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
