"""Plausibility checks. Without them, the network would find a larynx in any tube of air."""

from typing import Self

import numpy as np
from pydantic import BaseModel

from models.grid import Array
from models.locator.anatomy import STRUCTURES, Structure

Vector = tuple[float, float, float]

POSE_MARGIN_MM = 30.0
"""Planning scans are taken in one pose; a diagnostic scan's neck may be flexed or turned."""


class SizeLimits(BaseModel):
    """The range of a structure's volume and extent."""

    volume_ml: tuple[float, float]
    smallest_mm: Vector
    largest_mm: Vector

    @classmethod
    def around(cls, examples: list[Structure]) -> Self:
        """The lower limits are wide, because a toothless mandible is thin, and found too thin."""
        volumes = [example.volume_ml for example in examples]
        extents = np.array([example.high - example.low for example in examples])
        return cls(
            volume_ml=(round(0.4 * np.percentile(volumes, 5), 1), round(1.6 * max(volumes), 1)),
            smallest_mm=_vector(0.7 * np.percentile(extents, 5, axis=0)),
            largest_mm=_vector(1.5 * extents.max(0)),
        )

    def admit(self, structure: Structure) -> bool:
        least, most = self.volume_ml
        extent = structure.high - structure.low
        return least <= structure.volume_ml <= most and _within(
            extent, self.smallest_mm, self.largest_mm
        )


class Limits(BaseModel):
    """The sizes, relative positions and confidence with which structures are accepted."""

    size: dict[str, SizeLimits]
    larynx_from_mandible_mm: tuple[Vector, Vector]
    confidence: float = 0.75
    lone_larynx_confidence: float = 0.85
    lone_larynx_ml: float = 10.0
    faint_larynx_confidence: float = 0.6
    faint_larynx_ml: float = 0.5
    faint_larynx_clearance_mm: float = 20.0

    @classmethod
    def around(cls, patients: list[dict[str, Structure]]) -> Self:
        both = [patient for patient in patients if len(patient) == len(STRUCTURES)]
        offsets = np.array([p["larynx"].centre - p["mandible"].centre for p in both])
        return cls(
            size={
                name: SizeLimits.around([patient[name] for patient in patients if name in patient])
                for name in STRUCTURES
            },
            larynx_from_mandible_mm=(
                _vector(offsets.min(0) - POSE_MARGIN_MM),
                _vector(offsets.max(0) + POSE_MARGIN_MM),
            ),
        )

    def admit(self, name: str, structure: Structure) -> bool:
        return structure.confidence >= self.confidence and self.size[name].admit(structure)

    def admit_pair(self, larynx: Structure, mandible: Structure) -> bool:
        return _within(larynx.centre - mandible.centre, *self.larynx_from_mandible_mm)

    def admit_alone(self, larynx: Structure) -> bool:
        """Without a whole mandible to confirm it, a larynx must be large and certain."""
        is_sure = larynx.confidence >= self.lone_larynx_confidence
        return is_sure and larynx.volume_ml >= self.lone_larynx_ml

    def admit_faint(self, larynx: Structure) -> bool:
        """For a larynx beside a whole mandible. Some training contours have only its top."""
        is_sure = larynx.confidence >= self.faint_larynx_confidence
        return is_sure and self.faint_larynx_ml <= larynx.volume_ml <= self.lone_larynx_ml

    def expected_mandible(self, larynx: Structure) -> Array:
        """The mandible's usual centre, and its highest possible centre (in an extended neck)."""
        usual = np.mean(self.larynx_from_mandible_mm, axis=0)
        farthest = (*usual[:2], self.larynx_from_mandible_mm[0][2])
        return larynx.centre - np.array([usual, farthest])


def _within(value: Array, low: Vector, high: Vector) -> bool:
    return bool(((value >= low) & (value <= high)).all())


def _vector(values: Array) -> Vector:
    x, y, z = (round(float(value), 1) for value in values)
    return x, y, z
