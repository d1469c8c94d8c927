"""Runs an imported model once, so that it cannot fail for the first time on a patient."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np

from handlers.errors import NotAssessedError
from handlers.geometry.images import Scan
from handlers.geometry.volume import Volume
from handlers.kinds.segmenter.segmenting import Segmenting
from models.errors import HyoidError
from models.grid import AIR_HU, Array
from models.locator.anatomy import Anatomy
from models.segmenter.segmenter import Segmenter
from node.base.progress import progress

VOXEL_MM = 1.5
SMALL_MM, MIDDLING_MM, NECK_MM = 48, 96, 200
ENOUGH_SECONDS = 30
"""Folds and mirroring repeat one network dozens of times, which shows nothing new on a phantom."""


class _RanLongEnoughError(Exception):
    pass


@contextmanager
def refused_if_it_fails() -> Iterator[None]:
    """An isolation boundary: a stranger's network can fail in any way that its runtime can."""
    try:
        yield
    except HyoidError:
        raise
    except NotAssessedError as error:
        raise HyoidError(f"The model was not imported, as it cannot be run: {error}.") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
        raise HyoidError(
            f"The model was not imported, as it failed when it was run ({cause}). Check that its "
            "files are complete and belong together, and that the manifest describes its input."
        ) from error


def try_on_a_phantom(segmenter: Segmenter) -> None:
    """Uses the larger phantom if that costs no more, as some networks need a least size."""
    small, middling = (Segmenting(segmenter, _phantom(mm)) for mm in (SMALL_MM, MIDDLING_MM))
    with suppress(_RanLongEnoughError):
        chosen = middling if middling.patches() <= small.patches() else small
        _with_progress(chosen, "a phantom", ENOUGH_SECONDS)


def require_room_for_a_neck(segmenter: Segmenter) -> None:
    Segmenting(segmenter, _phantom(NECK_MM)).patches()


def label_map_of(segmenter: Segmenter, sample: Volume) -> Array:
    return _with_progress(Segmenting(segmenter, Scan(sample, Anatomy({}, {}))), "the sample")


def _with_progress(segmenting: Segmenting, name: str, most_seconds: float = math.inf) -> Array:
    deadline = time.monotonic() + most_seconds
    with progress(f"Running it on {name}", 100) as advance:

        def on_progress(share: float) -> None:
            if 0 < share < 1 and time.monotonic() > deadline:
                advance(100)
                raise _RanLongEnoughError
            advance(100 * share)

        label_map = segmenting.run(on_progress).label_map
        advance(100)
    return label_map


def _phantom(size_mm: float) -> Scan:
    """A rod of soft tissue around a bone, in air. Like a real scan, it has sides of odd sizes."""
    count = round(size_mm / VOXEL_MM)
    rows, columns = np.indices((count + 1, count + 3)) / count - 0.5
    radius = np.hypot(rows, columns)
    hu = np.select([radius < 0.1, radius < 0.45], [700, 40 + 100 * columns], AIR_HU)
    volume = Volume(
        origins=np.arange(count - 1)[:, None] * np.array([0, 0, VOXEL_MM]),
        row_step=np.array([0, VOXEL_MM, 0]),
        column_step=np.array([VOXEL_MM, 0, 0]),
        slice_shape=hu.shape,
        thickness_mm=VOXEL_MM,
        decode=lambda _: hu.astype(np.float32),
    )
    return Scan(volume, Anatomy({}, {}))
