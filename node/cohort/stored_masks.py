"""Masks as a built cohort stores them: voxels under the structure's name, and nothing else.

No RTSTRUCT or SEG is kept, so neither is any of its free text or private attributes.
"""

import zlib
from collections.abc import Mapping

import numpy as np
from safetensors.numpy import load, save

from handlers.geometry.masks import Mask
from handlers.geometry.volume import Volume


def packed(masks: Mapping[str, Mask]) -> bytes:
    arrays = {}
    for name, mask in masks.items():
        arrays[f"{name}/start"] = np.array(mask.start, np.int64)
        arrays[f"{name}/values"] = np.ascontiguousarray(mask.values)
    return zlib.compress(save(arrays))


def unpacked(content: bytes, volume: Volume) -> dict[str, Mask]:
    arrays, masks = load(zlib.decompress(content)), {}
    for name in {key.partition("/")[0] for key in arrays}:
        k, row, column = arrays[f"{name}/start"].tolist()
        masks[name] = Mask(volume, (k, row, column), arrays[f"{name}/values"])
    return masks
