"""Training crops for the locator: necks in any pose and field of view, and no neck at all."""

from dataclasses import replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from models.grid import AIR_HU, Array
from models.segmenter.unet.crops import (
    Crop,
    Rng,
    Shape,
    cut,
    mirrored,
    offsets,
    place_for,
    random_pose,
    random_warp,
    smooth_noise,
    tensor,
)
from models.segmenter.unet.plan import UNetPlan
from models.segmenter.unet.pool import ScanPool
from models.segmenter.unet.scanners import as_another_scan

# Several sizes, so that the network cannot read its place in the crop off the padding.
CROP_SHAPES = ((48, 48, 48), (48, 48, 48), (56, 48, 48), (48, 56, 48), (64, 56, 56))


def crops_for_locating(pool: ScanPool, plan: UNetPlan, step: int, rng: Rng) -> list[Crop]:
    shape = CROP_SHAPES[step % len(CROP_SHAPES)]
    names = "larynx", plan.structures[step % len(plan.structures)]
    crops = [_of_a_neck(pool, name, plan, shape, rng) for name in names]
    crops.append(_elsewhere(pool, plan, shape, rng))
    return [
        as_another_scan(_flat(each, rng) if rng.random() < 0.1 else each, rng) for each in crops
    ]


def _of_a_neck(pool: ScanPool, name: str | None, plan: UNetPlan, shape: Shape, rng: Rng) -> Crop:
    scan = pool.draw(rng, name)
    centre, pose = place_for(scan, name, plan, shape, rng), random_pose(rng, rng.choice((0.3, 1)))
    warp = random_warp(shape, rng) if rng.random() < 0.4 else None
    crop = cut(scan, plan, centre, pose, shape, warp)
    return mirrored(crop, plan) if rng.random() < 0.5 else crop


def _elsewhere(pool: ScanPool, plan: UNetPlan, shape: Shape, rng: Rng) -> Crop:
    """A crop that may have no neck in it, because every scan of the cohort has one."""
    kind = rng.random()
    if kind < 0.25:
        return _without_anatomy(_abstract_body(shape, rng), plan)
    if kind < 0.65:
        return _of_a_neck(pool, None, plan, shape, rng)
    # Real tissue in a pose that no neck has stands in for the pelvis, abdomen and limbs.
    tipped = Rotation.from_euler(
        "zxz", [rng.uniform(0, 360), rng.uniform(110, 180), rng.uniform(0, 360)], degrees=True
    )
    scan, pose = replace(pool.draw(rng), masks={}), tipped.as_matrix() * rng.uniform(0.45, 1.3, 3)
    centre = place_for(scan, None, plan, shape, rng)
    return _without_anatomy(cut(scan, plan, centre, pose, shape).hu, plan)


def _without_anatomy(hu: torch.Tensor, plan: UNetPlan) -> Crop:
    count = len(plan.structures)
    return Crop(hu, torch.zeros(count, *hu.shape), torch.ones(count, dtype=torch.bool))


def _flat(crop: Crop, rng: Rng) -> Crop:
    """Shape alone, with no texture."""
    flat = torch.where(crop.hu > 200, rng.uniform(500, 1000), 40.0)
    return replace(crop, hu=torch.where(crop.hu < -400, AIR_HU, flat))


def _abstract_body(shape: Shape, rng: Rng) -> torch.Tensor:
    """A cylinder of tissue with tubes, shells and pockets of air and bone, like a limb or bowel."""
    places = offsets(shape) + rng.uniform(0, 0.67) * random_warp(shape, rng)

    def distance(radii: Array, spread: float) -> torch.Tensor:
        return ((places - tensor(rng.normal(0, spread, 3))) / tensor(radii)).norm(dim=-1)

    body = distance(np.array([*rng.uniform(12, 32, 2), 1000]), 3) < 1
    hu = torch.where(smooth_noise(shape, 12, rng) > rng.uniform(0, 3), -100.0, rng.uniform(0, 60))
    for _ in range(rng.integers(1, 7)):
        if rng.random() < 0.6:
            part = distance(np.array([*rng.uniform(1.5, 6, 2), rng.choice((6, 30, 1000))]), 6) < 1
            hu[part] = float(rng.choice((AIR_HU, rng.uniform(150, 1200))))
        else:
            from_centre = distance(rng.uniform(6, 24, 3), 8)
            shell = ((from_centre - 1).abs() < 0.1) & (smooth_noise(shape, 3, rng) > 0)
            hu[shell] = rng.uniform(250, 1200)
    return torch.where(body, hu, AIR_HU)
