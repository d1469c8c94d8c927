"""Training crops for the locator: other poses, scanners and fields of view, and no neck at all."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional as F

from models.grid import AIR_HU, Array, Grid
from models.locator.anatomy import STRUCTURES

Shape = tuple[int, int, int]
Rng = np.random.Generator


@dataclass(frozen=True)
class ContouredScan:
    """A CT and its contours on one grid. A structure with no mask may still be in the scan."""

    patient_id: str
    ct: Grid
    masks: dict[str, Array]

    @cached_property
    def centres(self) -> dict[str, Array]:
        return {name: self.ct.position(np.argwhere(m).mean(0)) for name, m in self.masks.items()}

    @cached_property
    def tissue_positions(self) -> Array:
        return self.ct.position(np.argwhere(self.ct.values[::4, ::4, ::4] > -500) * 4)


@dataclass
class Crop:
    """One training sample: a block of HU, with a mask for each structure."""

    hu: torch.Tensor
    masks: torch.Tensor
    known: torch.Tensor
    """For each structure, whether its mask is known, and so counts in the loss."""


class CropSampler:
    """Cuts random, augmented crops from contoured scans."""

    def __init__(self, scans: list[ContouredScan], spacing_mm: tuple[float, float, float]) -> None:
        self._scans = scans
        self._having = {name: [s for s in scans if name in s.masks] for name in STRUCTURES}
        self._spacing = np.array(spacing_mm)

    def around(self, structure: str, shape: Shape, rng: Rng) -> Crop:
        scan = self._pick(self._having[structure], rng)
        reach = 0.3 * np.array(shape[::-1]) * self._spacing
        centre = scan.centres[structure] + rng.uniform(-reach, reach)
        return _degrade(self._cut(scan, centre, _plausible_pose(rng), shape, rng), rng)

    def elsewhere(self, shape: Shape, rng: Rng) -> Crop:
        """A crop that may have no neck in it, because every scan of the cohort has one."""
        kind = rng.random()
        if kind < 0.25:
            return _degrade(_without_anatomy(_abstract_body(shape, rng)), rng)
        scan = self._pick(self._scans, rng)
        centre = scan.tissue_positions[rng.integers(len(scan.tissue_positions))]
        if kind < 0.65:
            return _degrade(self._cut(scan, centre, _plausible_pose(rng), shape, rng), rng)
        # Real tissue in a pose that no neck has stands in for the pelvis, abdomen and limbs.
        tipped = Rotation.from_euler(
            "zxz", [rng.uniform(0, 360), rng.uniform(110, 180), rng.uniform(0, 360)], degrees=True
        )
        pose = tipped.as_matrix() * rng.uniform(0.45, 1.3, 3)
        return _degrade(_without_anatomy(self._cut(scan, centre, pose, shape, rng).hu), rng)

    @staticmethod
    def _pick(scans: list[ContouredScan], rng: Rng) -> ContouredScan:
        return scans[rng.integers(len(scans))]

    def _cut(self, scan: ContouredScan, centre: Array, pose: Array, shape: Shape, rng: Rng) -> Crop:
        offsets = _offsets(shape) * _tensor(self._spacing)
        if rng.random() < 0.4:
            warp = torch.stack([_smooth_noise(shape, 4, rng) for _ in range(3)], -1)
            offsets = offsets + 3.0 * warp
        positions = offsets @ _tensor(pose).T + _tensor(centre - scan.ct.origin)
        last_voxel = (np.array(scan.ct.values.shape[::-1]) - 1) * scan.ct.spacing
        lattice = (positions / _tensor(last_voxel) * 2 - 1)[None]

        def resample(values: Array) -> torch.Tensor:
            return F.grid_sample(_tensor(values)[None, None], lattice, align_corners=True)[0, 0]

        masks = [
            resample(scan.masks[name]) if name in scan.masks else torch.zeros(shape)
            for name in STRUCTURES
        ]
        return Crop(
            hu=resample(scan.ct.values.astype(np.float32) - AIR_HU) + AIR_HU,
            masks=(torch.stack(masks) > 0.5).float(),
            known=torch.tensor([name in scan.masks for name in STRUCTURES]),
        )


def _plausible_pose(rng: Rng) -> Array:
    strength = 1.0 if rng.random() < 0.5 else 0.3
    pitch_roll_yaw = rng.uniform(-1, 1, 3) * (28, 14, 22) * strength
    scale = np.exp((rng.uniform(-0.18, 0.18) + rng.uniform(-0.08, 0.08, 3)) * strength)
    scale[0] *= rng.choice((-1, 1))
    return Rotation.from_euler("xyz", pitch_roll_yaw, degrees=True).as_matrix() * scale


def _without_anatomy(hu: torch.Tensor) -> Crop:
    count = len(STRUCTURES)
    return Crop(hu, torch.zeros(count, *hu.shape), torch.ones(count, dtype=torch.bool))


def _abstract_body(shape: Shape, rng: Rng) -> torch.Tensor:
    """A cylinder of tissue with tubes, shells and pockets of air and bone, like a limb or bowel."""
    offsets = _offsets(shape)
    offsets += rng.uniform(0, 2) * torch.stack([_smooth_noise(shape, 4, rng) for _ in range(3)], -1)

    def distance(radii: Array, spread: float) -> torch.Tensor:
        return ((offsets - _tensor(rng.normal(0, spread, 3))) / _tensor(radii)).norm(dim=-1)

    body = distance(np.array([*rng.uniform(12, 32, 2), 1000]), 3) < 1
    hu = torch.where(_smooth_noise(shape, 12, rng) > rng.uniform(0, 3), -100.0, rng.uniform(0, 60))
    for _ in range(rng.integers(1, 7)):
        if rng.random() < 0.6:
            part = distance(np.array([*rng.uniform(1.5, 6, 2), rng.choice((6, 30, 1000))]), 6) < 1
            hu[part] = float(rng.choice((AIR_HU, rng.uniform(150, 1200))))
        else:
            from_centre = distance(rng.uniform(6, 24, 3), 8)
            shell = ((from_centre - 1).abs() < 0.1) & (_smooth_noise(shape, 3, rng) > 0)
            hu[shell] = rng.uniform(250, 1200)
    return torch.where(body, hu, AIR_HU)


def _degrade(crop: Crop, rng: Rng) -> Crop:
    hu = _as_another_scanner(crop.hu, rng)
    scanned = _field_of_view((hu.shape[0], hu.shape[1], hu.shape[2]), rng)
    return Crop(torch.where(scanned, hu, AIR_HU), crop.masks * scanned, crop.known)


def _as_another_scanner(hu: torch.Tensor, rng: Rng) -> torch.Tensor:
    shape = (hu.shape[0], hu.shape[1], hu.shape[2])
    soft_tissue = (hu > -20) & (hu < 120)
    if rng.random() < 0.1:  # shape alone, with no texture
        flat = torch.where(hu > 200, rng.uniform(500, 1000), 40.0)
        hu = torch.where(hu < -400, AIR_HU, flat)
    if rng.random() < 0.3:  # contrast medium: upright vessels and patchy enhancement
        vessels = _smooth_noise(shape, (3, 18, 18), rng) > 1.0
        glow = 25 * _smooth_noise(shape, 8, rng).abs() + rng.uniform(80, 300) * vessels
        hu = hu + soft_tissue * glow
    if rng.random() < 0.5:  # tube voltage and bone density
        hu = torch.where(hu > 100, 100 + (hu - 100) * rng.uniform(0.65, 1.4), hu)
        hu = hu + rng.normal(0, 12)
    if rng.random() < 0.4:  # thick slices, and in-plane averaging of a fine matrix
        for axis, most in enumerate((0.33, 0.15, 0.15)):
            share = rng.uniform(0, most)
            hu = (1 - 2 * share) * hu + share * (hu.roll(1, axis) + hu.roll(-1, axis))
    if rng.random() < 0.4:
        hu = hu + rng.uniform(0, 50) * _tensor(rng.standard_normal(shape, dtype=np.float32))
    return hu


def _field_of_view(shape: Shape, rng: Rng) -> torch.Tensor:
    x, y, z = _offsets(shape).unbind(-1)
    scanned = torch.ones(shape, dtype=torch.bool)
    tilt = rng.uniform(-0.4, 0.4) if rng.random() < 0.3 else 0.0
    for direction in (-1, 1):
        if rng.random() < 0.15:
            scanned &= direction * (z + tilt * y) < rng.uniform(-0.05, 0.45) * shape[0]
    if rng.random() < 0.15:
        scanned &= torch.hypot(x - rng.normal(0, 3), y - rng.normal(0, 3)) < rng.uniform(20, 32)
    return scanned


def _offsets(shape: Shape) -> torch.Tensor:
    """Each voxel's (x, y, z) offset from the middle of the crop, in voxels."""
    z, y, x = torch.meshgrid(*[torch.arange(n) - (n - 1) / 2 for n in shape], indexing="ij")
    return torch.stack([x, y, z], -1)


def _smooth_noise(shape: Shape, knots: int | Shape, rng: Rng) -> torch.Tensor:
    coarse = _tensor(rng.standard_normal(np.broadcast_to(knots, 3)))
    return F.interpolate(coarse[None, None], size=shape, mode="trilinear", align_corners=True)[0, 0]


def _tensor(values: Array) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(values, dtype=np.float32))
