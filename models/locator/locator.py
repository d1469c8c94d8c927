"""Runs the locator and decides what is really there."""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage

from models.bundle import WEIGHTS, Bundle
from models.device import within_memory
from models.grid import AIR_HU, Array, Grid
from models.locator.anatomy import STRUCTURES, Anatomy, Structure
from models.locator.limits import Limits
from models.locator.recipe import STRIDE, LocatorRecipe
from models.segmenter.unet.network import OutlineNetwork
from models.weights import load_for_inference

SLAB, OVERLAP = 128, 24
"""A long scan goes through in slabs of this many slices, so memory does not grow with it."""

NOT_FOUND = "not found"
CUT_OFF = "cut off by the edge of the scan"


class LocatorSettings(BaseModel):
    """The settings in a locator's bundle."""

    recipe: LocatorRecipe
    limits: Limits
    training_scans: list[str]
    """Hashes of the voxels, so that a training scan is never scored as a test scan."""


class Locator:
    """The network that finds the larynx and the mandible, with its plausibility checks."""

    def __init__(self, network: OutlineNetwork, settings: LocatorSettings) -> None:
        self._network = network
        self.settings = settings

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        settings = LocatorSettings.model_validate(bundle.manifest.settings)
        network = settings.recipe.network()
        load_for_inference(network, bundle.contents[WEIGHTS])
        return cls(network, settings)

    def locate(self, ct: Grid) -> Anatomy:
        """`ct` must have the recipe's spacing, and NaN wherever the scan does not reach."""
        candidates = dict(self.candidates(ct))
        larynx, mandible = candidates.get("larynx"), candidates.get("mandible")
        faults = {name: self._fault(name, candidates.get(name), ct) for name in STRUCTURES}
        if larynx and faults["larynx"] != CUT_OFF:
            is_plausible = faults["larynx"] is None
            if mandible and faults["mandible"] is None:
                is_plausible = is_plausible or self._is_faint_larynx(larynx, ct)
                is_there = is_plausible and self.settings.limits.admit_pair(larynx, mandible)
            else:
                is_there = is_plausible and self._stands_alone(larynx, mandible, ct)
            faults["larynx"] = None if is_there else NOT_FOUND
        return Anatomy(
            whole={name: candidates[name] for name, fault in faults.items() if fault is None},
            missing={name: fault for name, fault in faults.items() if fault},
        )

    def candidates(self, ct: Grid) -> Iterator[tuple[str, Structure]]:
        """The network's best guess at each structure, plausible or not."""
        filled = ct.with_values(np.nan_to_num(ct.values, nan=AIR_HU))
        tissue = ndimage.find_objects((filled.values > -500).astype(np.uint8))
        if not tissue:
            return
        start, stop = np.array([(side.start, side.stop) for side in tissue[0]]).T
        shape = -(-(stop - start + STRIDE) // STRIDE) * STRIDE
        body = filled.window(start - STRIDE // 2, shape, AIR_HU)
        found = within_memory(partial(self._probabilities, body.values), SLAB, least=STRIDE)
        for name, probability in zip(STRUCTURES, found, strict=True):
            if structure := _largest_part(body.with_values(probability)):
                yield name, structure

    def _fault(self, name: str, structure: Structure | None, ct: Grid) -> str | None:
        limits = self.settings.limits
        if structure is None or structure.volume_ml < limits.size[name].volume_ml[0]:
            return NOT_FOUND
        if _touches_edge(structure, ct):
            return CUT_OFF if structure.confidence >= limits.confidence else NOT_FOUND
        return None if limits.admit(name, structure) else NOT_FOUND

    def _is_faint_larynx(self, larynx: Structure, ct: Grid) -> bool:
        """A faint trace near the end of the scan does not count: the larynx may lie beyond it."""
        limits = self.settings.limits
        below = np.array([[*larynx.centre[:2], larynx.low[2] - limits.faint_larynx_clearance_mm]])
        return limits.admit_faint(larynx) and not np.isnan(ct.sample(below, np.nan)).any()

    def _stands_alone(self, larynx: Structure, mandible: Structure | None, ct: Grid) -> bool:
        """A real larynx has part of a mandible above it, unless the scan may end below that."""
        limits = self.settings.limits
        expected = ct.sample(limits.expected_mandible(larynx), np.nan)
        has_part = mandible is not None and mandible.confidence >= limits.confidence
        return (has_part or bool(np.isnan(expected).any())) and limits.admit_alone(larynx)

    def _probabilities(self, hu: Array, at_once: int) -> Array:
        result = np.empty((len(STRUCTURES), *hu.shape), np.float32)
        for first in range(0, len(hu), at_once):
            start = max(0, first - OVERLAP)
            slab = self._mirror_averaged(hu[start : first + at_once + OVERLAP])
            result[:, first : first + at_once] = slab[:, first - start :][:, :at_once]
        return result

    @torch.inference_mode()
    def _mirror_averaged(self, hu: Array) -> Array:
        device = next(self._network.parameters()).device
        image = torch.from_numpy(hu).float()[None, None].to(device)
        direct = self._network(image)[:, : len(STRUCTURES)].sigmoid()
        mirrored = self._network(image.flip(-1))[:, : len(STRUCTURES)].sigmoid().flip(-1)
        return ((direct + mirrored) / 2)[0].cpu().numpy()


def _largest_part(probability: Grid) -> Structure | None:
    # Labelled at a low threshold, so that a dental artefact does not break a mandible in two.
    parts, count = ndimage.label(probability.values > 0.1, np.ones((3, 3, 3)))
    sizes = np.bincount(parts[probability.values > 0.5], minlength=count + 1)
    if not sizes.any():
        return None
    label = int(sizes.argmax())
    box = ndimage.find_objects(parts)[label - 1]
    start, stop = np.array([(side.start, side.stop) for side in box]).T
    alone = probability.with_values(np.where(parts == label, probability.values, 0))
    return Structure(alone.window(start - 1, stop - start + 2, 0.0))


def _touches_edge(structure: Structure, ct: Grid) -> bool:
    steps = np.concatenate([np.diag(ct.spacing), -np.diag(ct.spacing)])
    neighbours = np.rint(ct.index(structure.voxels[:, None] + steps)).reshape(-1, 3)
    values = ndimage.map_coordinates(ct.values, neighbours.T, order=0, cval=np.nan)
    return bool(np.isnan(values).any())
