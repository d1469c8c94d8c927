"""Cuts a CT into the planes that a model reads, and refuses a scan that cannot give them."""

from collections.abc import Sequence

import numpy as np

from handlers.errors import NotAssessedError
from handlers.geometry.images import Plane, Scan, ViewPlan
from handlers.geometry.volume import Volume
from models.grid import HU_RANGE, Array
from models.locator.anatomy import Structure
from models.threads import in_threads

ABOVE_CONDYLES_MM = 20.0
"""How far a scan must reach to hold the zygomatic arch, which is level with the condyles."""
BELOW_LARYNX_MM, LEAST_BELOW_LARYNX_MM = 20.0, 10.0
"""With less below it, a larynx that the scan cuts short could pass for a small whole one."""
SMALLEST_LARYNX_ML = 3.0


def whole(scan: Scan, *names: str) -> list[Structure]:
    """The named structures. Raises NotAssessedError unless each is wholly in the scan."""
    anatomy = scan.anatomy
    if missing := anatomy.describe_missing(*names):
        raise NotAssessedError(missing)
    if "larynx" in names and anatomy.whole["larynx"].volume_ml < SMALLEST_LARYNX_ML:
        raise NotAssessedError("only a trace of the larynx was found")
    return [anatomy.whole[name] for name in names]


def scanned_beyond(volume: Volume, position: Array, reach_mm: float) -> float:
    """How far the scan goes on above a position, or below it for a negative reach."""
    distances = np.arange(abs(reach_mm) + 1)
    is_covered = volume.covers(position + distances[:, None] * (0, 0, np.sign(reach_mm)))
    return float(distances[is_covered].max(initial=0))


def require_good_slices(volume: Volume, bottom: Array, top: Array, thickest_mm: float) -> None:
    """Raises NotAssessedError if slices between two positions are missing or too thick."""
    if volume.lacks_slices_between(bottom, top):
        raise NotAssessedError("slices are missing through the neck")
    thickness = max(volume.thickness_mm, volume.gaps_between(bottom, top).max())
    if thickness > thickest_mm + 0.05:
        raise NotAssessedError(
            f"slices are {thickness:.1f} mm thick or apart; the limit is {thickest_mm:.0f} mm"
        )


def axial_stack(volume: Volume, top: Array, bottom: Array, plan: ViewPlan) -> tuple[Plane, ...]:
    """Evenly spaced axial planes, each moved onto the nearest acquired slice."""
    if plan.gap_mm:
        return _at_a_fixed_gap(volume, (top + bottom) / 2, plan)
    centres = np.linspace(top, bottom, plan.count)
    return tuple(Plane(volume.on_nearest_slice(centre), plan.field_mm) for centre in centres)


def _at_a_fixed_gap(volume: Volume, middle: Array, plan: ViewPlan) -> tuple[Plane, ...]:
    """They are interpolated between slices, so that the gap is the same for every scan."""
    height = plan.gap_mm * (plan.count - 1)
    centres = middle + np.linspace(0.5, -0.5, plan.count)[:, None] * (0, 0, height)
    if not volume.covers(centres).all():
        raise NotAssessedError(f"the scan does not hold the {height:.0f} mm that the model reads")
    if volume.lacks_slices_between(centres[-1], centres[0]):
        raise NotAssessedError("slices are missing through the neck")
    return tuple(Plane(centre, plan.field_mm) for centre in centres)


def cut(volume: Volume, planes: Sequence[Plane], plan: ViewPlan) -> Array:
    """The HU of each plane, as (planes, rows, columns)."""
    source = volume.averaged_to(plan.field_mm / plan.pixels)
    hu = np.stack(in_threads(lambda plane: plane.cut_from(source, plan.pixels), planes))
    return np.asarray(np.rint(hu.clip(*HU_RANGE)), np.int16)
