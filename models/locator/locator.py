"""Runs the locator and decides what is really there."""

from collections.abc import Iterator
from typing import Self

import numpy as np
import torch
from pydantic import BaseModel
from scipy import ndimage

from models.bundle import WEIGHTS, Bundle
from models.grid import AIR_HU, Array, Grid
from models.locator.anatomy import STRUCTURES, Anatomy, Structure
from models.locator.fitting import LocatorRecipe
from models.locator.limits import Limits
from models.locator.network import STRIDE, LocatorNetwork
from models.weights import load_for_inference

SLAB, OVERLAP = 128, 24
"""A long scan goes through in slabs of this many slices, so memory does not grow with it."""

NOT_FOUND = "not found"
CUT_OFF = "cut off by the edge of the scan"


class LocatorSettings(BaseModel):
    recipe: LocatorRecipe
    limits: Limits
    training_scans: list[str]
    """Hashes of the voxels, so that a scan that it learnt from is never scored as unseen."""


class Locator:
    def __init__(self, network: LocatorNetwork, settings: LocatorSettings) -> None:
        self._network = network
        self.settings = settings

    @classmethod
    def load(cls, bundle: Bundle) -> Self:
        settings = LocatorSettings.model_validate(bundle.manifest.settings)
        network = LocatorNetwork(settings.recipe.channels, len(STRUCTURES))
        load_for_inference(network, bundle.contents[WEIGHTS])
        return cls(network, settings)

    def locate(self, ct: Grid) -> Anatomy:
        """`ct` has the recipe's spacing, and NaN wherever the scan does not reach."""
        limits = self.settings.limits
        candidates = dict(self.candidates(ct))
        whole, missing = {}, {}
        for name in STRUCTURES:
            structure = candidates.get(name)
            if structure is None or structure.volume_ml < limits.size[name].volume_ml[0]:
                missing[name] = NOT_FOUND
            elif _touches_edge(structure, ct):
                missing[name] = CUT_OFF if structure.confidence >= limits.confidence else NOT_FOUND
            elif limits.admit(name, structure):
                whole[name] = structure
            else:
                missing[name] = NOT_FOUND
        if "larynx" in whole and not self._is_in_a_neck(whole, missing, ct):
            del whole["larynx"]
            missing = {"larynx": NOT_FOUND} | missing
        return Anatomy(whole, missing)

    def candidates(self, ct: Grid) -> Iterator[tuple[str, Structure]]:
        """The network's best guess at each structure, plausible or not."""
        filled = ct.with_values(np.nan_to_num(ct.values, nan=AIR_HU))
        tissue = ndimage.find_objects((filled.values > -500).astype(np.uint8))
        if not tissue:
            return
        start, stop = np.array([(side.start, side.stop) for side in tissue[0]]).T
        shape = -(-(stop - start + STRIDE) // STRIDE) * STRIDE
        body = filled.window(start - STRIDE // 2, shape, AIR_HU)
        for name, probability in zip(STRUCTURES, self._probabilities(body.values), strict=True):
            if structure := _largest_part(body.with_values(probability)):
                yield name, structure

    def _is_in_a_neck(self, whole: dict[str, Structure], missing: dict[str, str], ct: Grid) -> bool:
        """A larynx has a mandible above it, unless the scan stops short of one."""
        limits = self.settings.limits
        if "mandible" in whole:
            return limits.admit_pair(whole["larynx"], whole["mandible"])
        (expected,) = ct.sample(limits.expected_mandible(whole["larynx"])[None], np.nan)
        out_of_view = missing["mandible"] == CUT_OFF or bool(np.isnan(expected))
        return out_of_view and limits.admit_alone(whole["larynx"])

    def _probabilities(self, hu: Array) -> Array:
        result = np.empty((len(STRUCTURES), *hu.shape), np.float32)
        for first in range(0, len(hu), SLAB):
            start = max(0, first - OVERLAP)
            slab = self._mirror_averaged(hu[start : first + SLAB + OVERLAP])
            result[:, first : first + SLAB] = slab[:, first - start :][:, :SLAB]
        return result

    @torch.inference_mode()
    def _mirror_averaged(self, hu: Array) -> Array:
        device = next(self._network.parameters()).device
        image = torch.from_numpy(hu).float()[None, None].to(device)
        direct = self._network(image).sigmoid()
        mirrored = self._network(image.flip(-1)).sigmoid().flip(-1)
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
