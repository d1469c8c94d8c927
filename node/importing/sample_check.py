"""Compares an imported segmenter's labels on a sample CT with those that were expected."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from handlers.geometry.lattice import Lattice
from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume
from handlers.kinds.common.sides import sided_pairs
from models.errors import HyoidError, listed
from models.grid import Array
from models.segmenter.segmenter import Segmenter
from models.segmenter.settings import Label
from node.imaging.nifti import read_nifti
from node.importing.manifest import SampleSection
from node.importing.trial_run import label_map_of
from node.training.scans import only_volume

FEW_VOXELS = 3
"""Rounding alone can change this many, which is a large share of a speck."""
SAME_PLACE_DICE = 0.5


class SampleMismatchError(HyoidError):
    """The model did not give the labels that were expected of it."""


@dataclass(frozen=True)
class SampleResult:
    """A check that passed."""

    dice: dict[str, float]
    """For each reported structure that the sample shows."""
    least_dice: float
    shows_sides: bool
    """It has a left and a right structure, and each was outlined on its own side."""


def check_sample(segmenter: Segmenter, sample: SampleSection) -> SampleResult:
    labels = segmenter.settings.labels
    with only_volume(sample.ct) as ct:
        expected = _on_the_slices(read_nifti(sample.expected), ct)
        if not np.isin(expected, [n for label in labels for n in label.numbers]).any():
            raise HyoidError(
                f"{sample.expected} has none of the reported labels within {sample.ct}, so it can "
                "check nothing. Give the label map of that CT, with the model's own label numbers."
            )
        found = label_map_of(segmenter, ct)

    counts = _confusion(found, expected)
    dice, failed = {}, []
    for label in labels:
        shared, total = _overlap(counts, label, label)
        if total > FEW_VOXELS:
            dice[label.name] = 2 * shared / total
            if dice[label.name] < sample.least_dice and total - 2 * shared > FEW_VOXELS:
                failed.append(label)
    if not dice:
        raise HyoidError(f"The structures in {sample.expected} are too small to check anything.")
    pairs = _sided_pairs(found, ct, labels)
    crossed = [f"{left} lies to the right of {right}" for left, right, ok in pairs if not ok]
    if failed or crossed:
        faults = [f"{each.name}: Dice {dice[each.name]:.3f}" for each in failed]
        signs = crossed or _signs_of_mirroring(found, expected, counts, failed, labels)
        raise SampleMismatchError(_explanation(faults, signs, sample.least_dice))
    return SampleResult(dice, sample.least_dice, bool(pairs))


def _explanation(faults: Sequence[str], signs: Sequence[str], least_dice: float) -> str:
    told = "The model was not imported, as it failed the check on the sample."
    if faults:
        told += f" Each structure needs a Dice of {least_dice:g}:{listed(faults)}"
    if signs:
        told += f"\nThe result looks mirrored, with left and right exchanged:{listed(signs)}"
    return told


def _on_the_slices(label_map: Volume, ct: Volume) -> Array:
    """Matched by position in the patient, so the two files may be stored in different orders."""
    given, wanted = Lattice(label_map), Lattice(ct)
    values = given.read()
    if values.min() < 0 or values.max() >= 2**16 or (values != np.rint(values)).any():
        raise HyoidError("sample.expected is not a label map: its values are not label numbers.")
    to_given = np.linalg.inv(given.affine) @ wanted.affine
    placed = scipy.ndimage.affine_transform(
        values.astype(np.uint16), to_given, output_shape=wanted.shape, order=0, mode="grid-constant"
    )
    return wanted.on_the_slices(placed)


def _confusion(found: Array, expected: Array) -> dict[tuple[int, int], int]:
    """How many voxels have each pair of a found and an expected number."""
    drawn = (found > 0) | (expected > 0)
    codes, counts = np.unique(
        found[drawn].astype(np.int64) << 16 | expected[drawn], return_counts=True
    )
    return {divmod(int(code), 2**16): int(n) for code, n in zip(codes, counts, strict=True)}


def _overlap(counts: dict[tuple[int, int], int], found: Label, expected: Label) -> tuple[int, int]:
    """The voxels that two structures share, and the sum of their sizes."""
    hits = [(a in found.numbers, b in expected.numbers, n) for (a, b), n in counts.items()]
    return sum(n for a, b, n in hits if a and b), sum(n * (a + b) for a, b, n in hits)


def _signs_of_mirroring(
    found: Array,
    expected: Array,
    counts: dict[tuple[int, int], int],
    failed: Sequence[Label],
    labels: Sequence[Label],
) -> list[str]:
    """A mirrored input exchanges the names of paired structures, or moves an outline across."""
    flipped, signs = _confusion(found[..., ::-1], expected), []

    def matches(counts: dict[tuple[int, int], int], one: Label, other: Label) -> float:
        shared, total = _overlap(counts, one, other)
        return 2 * shared / max(total, 1)

    for label in failed:
        if matches(counts, label, label) >= SAME_PLACE_DICE:
            continue
        others = (each for each in labels if not set(each.numbers) & set(label.numbers))
        if twin := next((e for e in others if matches(counts, label, e) >= SAME_PLACE_DICE), None):
            signs.append(f"{label.name} was outlined where {twin.name} was expected")
        elif matches(flipped, label, label) >= SAME_PLACE_DICE:
            signs.append(f"{label.name} was outlined on the other side")
    return signs


def _sided_pairs(found: Array, ct: Volume, labels: Sequence[Label]) -> list[tuple[str, str, bool]]:
    """Structures that are named left and right, and whether they lie that way in the patient.

    This catches a label map that was itself made from a mirrored CT, and so matches the model.
    """

    def leftness(label: Label) -> float | None:
        if (mask := Mask.of(ct, np.isin(found, label.numbers))) is None:
            return None
        k, row, column = np.argwhere(mask.values).mean(0) + mask.start
        return float((ct.origins[round(k)] + row * ct.row_step + column * ct.column_step)[0])

    by_name, pairs = {each.name: each for each in labels}, []
    for left, right in sided_pairs(by_name):
        at_left, at_right = leftness(by_name[left]), leftness(by_name[right])
        if at_left is not None and at_right is not None:
            pairs.append((left, right, at_left > at_right))
    return pairs
