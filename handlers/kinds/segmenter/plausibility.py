"""Notices outlines that cannot be what their names say."""

import numpy as np

from handlers.clinical.sites import Site
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from handlers.geometry.measurements import Measurements
from models.grid import Array

HEAD_AND_NECK_MM = {
    "larynx": np.array([[-130, -130, -100], [130, 140, 220]]),
    "mandible": np.array([[-130, -90, -190], [130, 190, 130]]),
}
"""How far the head and neck reach from a structure's centre, generously, along x, y and z."""
NEAR_SITE = {
    **dict.fromkeys((Site.LARYNX, Site.HYPOPHARYNX), "larynx"),
    **dict.fromkeys((Site.ORAL_CAVITY, Site.OROPHARYNX, Site.NASOPHARYNX), "mandible"),
}
NEAR_SITE_MM = 50.0
"""A primary tumour comes at least this near to the level of its site's located structure."""
MOST_ML, MOST_MM = 600.0, 200.0
TISSUE_HU, LEAST_TISSUE = -400, 0.25
"""An outline may take in an airway, but at least this share of it must be denser than air."""


def is_in_head_or_neck(position: Array, scan: Scan) -> bool | None:
    """None if nothing was located."""
    within = [
        ((reach[0] < position - each.centre) & (position - each.centre < reach[1])).all()
        for name, reach in HEAD_AND_NECK_MM.items()
        if (each := scan.anatomy.whole.get(name))
    ]
    return any(within) if within else None


def is_far_from(site: Site | None, mask: Mask, scan: Scan) -> bool:
    if site not in NEAR_SITE or not (structure := scan.anatomy.whole.get(NEAR_SITE[site])):
        return False
    z = mask.rim[..., 2]
    return bool(max(z.min() - structure.high[2], structure.low[2] - z.max()) > NEAR_SITE_MM)


def why_implausible(mask: Mask, size: Measurements, scan: Scan, is_by_model: bool) -> str:
    """Words that begin a note. Empty if it may be a lesion of the head or neck."""
    if is_in_head_or_neck(size.centre, scan) is False:
        return "Not in the head or neck"
    if not is_by_model:
        return ""
    if size.volume_ml > MOST_ML or size.greatest_mm > MOST_MM:
        return "Too large to be a lesion"
    hu = mask.volume.decode(size.key_slice)[mask.on_slice(size.key_slice)]
    return "Mostly in air" if (hu > TISSUE_HU).mean() < LEAST_TISSUE else ""
