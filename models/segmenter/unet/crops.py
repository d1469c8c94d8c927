"""Cuts training crops from contoured scans, in other poses than they were scanned in."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from models.grid import AIR_HU, Array, Grid
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.pool import PooledScan

Shape = tuple[int, int, int]
Rng = np.random.Generator

MOST_DEGREES = (28, 14, 22)
"""Of pitch, roll and yaw."""
WARP_MM, MOST_WARP_MM = 3.0, 9.0
OFF_CENTRE = 0.3
"""How far a crop's centre may lie from the place that it was drawn for, as a share of its side."""


@dataclass(frozen=True)
class Crop:
    """One training sample: a block of HU, with a mask for each structure."""

    hu: torch.Tensor
    masks: torch.Tensor
    """From 0 to 1. At an edge, it is the share of the voxel that lies inside."""
    known: torch.Tensor
    """For each structure, whether its mask is known, and so counts in the loss."""


def random_pose(rng: Rng, strength: float) -> Array:
    """A matrix that turns and scales a neck. With a strength of 0, it changes nothing."""
    degrees = rng.uniform(-1, 1, 3) * MOST_DEGREES * strength
    scale = np.exp((rng.uniform(-0.18, 0.18) + rng.uniform(-0.08, 0.08, 3)) * strength)
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale


def place_for(
    scan: PooledScan, structure: str | None, plan: UNetPlan, shape: Shape, rng: Rng
) -> Array:
    """The centre of a crop near a structure, or anywhere in the body.

    It is chosen so that an unturned crop at the scan's own spacing is not blurred.
    """
    places = scan.places.get(structure or "", scan.tissue)
    half = (np.array(shape[::-1]) - 1) / 2 * plan.spacing_mm
    centre = places[rng.integers(len(places))] + 2 * OFF_CENTRE * rng.uniform(-half, half)
    return scan.ct.position(np.rint(scan.ct.index(centre - half))) + half


def cut(
    scan: PooledScan,
    plan: UNetPlan,
    centre: Array,
    pose: Array,
    shape: Shape,
    warp: torch.Tensor | None = None,
) -> Crop:
    """`pose` turns offsets from the crop's centre into offsets in the patient."""
    steps = pose * plan.spacing_mm
    positions = offsets(shape) @ tensor(steps.T)
    if warp is not None:
        positions += warp
    margin = scan.ct.spacing + (0 if warp is None else MOST_WARP_MM)
    reach = np.abs(steps) @ (np.array(shape[::-1]) - 1) / 2 + margin
    first, last = np.floor(scan.ct.index(centre - reach)), np.ceil(scan.ct.index(centre + reach))
    first = first.clip(0, np.array(scan.ct.values.shape) - 1)
    block = scan.ct.window(first, (np.minimum(last + 1, scan.ct.values.shape) - first).clip(1), 0)
    hu = _sampled(block, positions, centre, outside=AIR_HU)

    masks = torch.zeros(len(plan.structures), *shape)
    for output, name in enumerate(plan.structures):
        # Most structures fill a small part of a crop, and sampling the rest would only give 0.
        if (mask := scan.masks.get(name)) and (part := _part(mask, centre, steps, shape, margin)):
            masks[output][part] = _sampled(mask, positions[part], centre, outside=0)
    return Crop(hu, masks, torch.tensor([name in scan.masks for name in plan.structures]))


def mirrored(crop: Crop, plan: UNetPlan) -> Crop:
    """Left and right change names. A one-sided structure with no partner is then not known."""
    partners = [output if each is None else each for output, each in enumerate(plan.mirrored)]
    has_partner = torch.tensor([each is not None for each in plan.mirrored])
    return Crop(crop.hu.flip(-1), crop.masks[partners].flip(-1), crop.known[partners] & has_partner)


def random_warp(shape: Shape, rng: Rng) -> torch.Tensor:
    coarse = (WARP_MM * rng.standard_normal((3, 4, 4, 4))).clip(-MOST_WARP_MM, MOST_WARP_MM)
    return _spread(tensor(coarse), shape).movedim(0, -1)


def smooth_noise(shape: Shape, knots: int | Shape, rng: Rng) -> torch.Tensor:
    return _spread(tensor(rng.standard_normal(np.broadcast_to(knots, 3)))[None], shape)[0]


def offsets(shape: Shape) -> torch.Tensor:
    """Each voxel's (x, y, z) offset from the middle of the crop, in voxels."""
    z, y, x = torch.meshgrid(*[torch.arange(n) - (n - 1) / 2 for n in shape], indexing="ij")
    return torch.stack([x, y, z], -1)


def tensor(values: Array) -> torch.Tensor:
    """On the default device, so that a GPU cuts its own crops."""
    return torch.as_tensor(np.ascontiguousarray(values, dtype=np.float32))


def _spread(coarse: torch.Tensor, shape: Shape) -> torch.Tensor:
    return F.interpolate(coarse[None], size=shape, mode="trilinear", align_corners=True)[0]


def _sampled(grid: Grid, positions: torch.Tensor, centre: Array, outside: float) -> torch.Tensor:
    """`positions` are offsets from `centre`."""
    extent = np.array(grid.values.shape[::-1]) * grid.spacing
    middle = grid.origin + (extent - grid.spacing) / 2
    lattice = torch.addcmul(tensor((centre - middle) * 2 / extent), positions, tensor(2 / extent))
    values = (tensor(grid.values) - outside)[None, None]
    return F.grid_sample(values, lattice[None], align_corners=False)[0, 0] + outside


def _part(
    mask: Grid, centre: Array, steps: Array, shape: Shape, margin: Array
) -> tuple[slice, ...] | None:
    """The block of a crop that can show this mask, or None if the mask lies outside it."""
    ends = mask.origin - margin, mask.position(np.array(mask.values.shape) - 1) + margin
    corners = np.array(list(itertools.product(*zip(*ends, strict=True)))) - centre
    index = (corners @ np.linalg.inv(steps).T)[:, ::-1] + (np.array(shape) - 1) / 2
    first = np.floor(index.min(0)).astype(int).clip(0)
    stop = np.minimum(np.ceil(index.max(0)).astype(int) + 1, shape)
    return tuple(map(slice, first.tolist(), stop.tolist())) if (stop > first).all() else None
