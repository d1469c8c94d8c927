"""Chooses the levels that a brief shows of a CT. They go by anatomy: no tumour is looked for."""

from dataclasses import dataclass

import numpy as np

from handlers.clinical.sites import Site
from handlers.geometry.images import Scan
from models.grid import Array
from models.locator.anatomy import Structure

LARYNX_FIELD_MM, FACE_FIELD_MM = 120.0, 160.0
BELOW_THE_CHIN_MM = 40.0
"""About where the larynx is, or was."""
AIRWAY_BEFORE_CONDYLES_MM = 25.0
"""The pharynx lies about this far in front of the back of the mandible."""

# Each level is a name, and a height as a share of the structure's own.
_MID_LARYNX, _LOWER_MANDIBLE = ("Mid-larynx level", 0.5), ("Lower mandible level", 0.32)
_IN_THE_LARYNX = {
    "supraglottis": ("Upper larynx level", 0.75),
    "subglottis": ("Lower larynx level", 0.2),
}
_BY_THE_MANDIBLE = {
    Site.ORAL_CAVITY: (_LOWER_MANDIBLE, ("Body of the mandible", 0.22)),
    Site.NASOPHARYNX: (("Just below the condyles", 0.88), ("Level of the condyles", 1.0)),
}
ABOVE_THE_LARYNX_MM = {Site.NASOPHARYNX: 95.0}
USUALLY_ABOVE_THE_LARYNX_MM = 55.0


@dataclass(frozen=True)
class KeyLevel:
    """The middle of one axial picture."""

    title: str
    centre: Array
    field_mm: float


def key_levels(scan: Scan, site: Site | None, subsite: str) -> tuple[KeyLevel, KeyLevel] | None:
    """The levels for a soft-tissue and for a bone window. None if the scan does not reach them."""
    larynx, mandible = (scan.anatomy.whole.get(name) for name in ("larynx", "mandible"))
    if site in (Site.LARYNX, Site.HYPOPHARYNX) and larynx:
        soft, bone = (
            _level(larynx, *each, larynx.centre[1] + 12, LARYNX_FIELD_MM)
            for each in (_IN_THE_LARYNX.get(subsite, _MID_LARYNX), _MID_LARYNX)
        )
    elif site in (Site.LARYNX, Site.HYPOPHARYNX) and mandible:
        centre = mandible.centre[0], _airway(mandible), mandible.low[2] - BELOW_THE_CHIN_MM
        title = f"{BELOW_THE_CHIN_MM:.0f} mm below the mandible"
        soft = bone = KeyLevel(title, np.array(centre), FACE_FIELD_MM)
    elif mandible:
        y = _airway(mandible) - (15 if site == Site.ORAL_CAVITY else 0)
        heights = _BY_THE_MANDIBLE.get(site or Site.OTHER, (_LOWER_MANDIBLE, _LOWER_MANDIBLE))
        soft, bone = (_level(mandible, *each, y, FACE_FIELD_MM) for each in heights)
    elif larynx:
        above = ABOVE_THE_LARYNX_MM.get(site or Site.OTHER, USUALLY_ABOVE_THE_LARYNX_MM)
        place = larynx.centre + np.array([0, 0, above])
        soft = bone = KeyLevel(f"{above:.0f} mm above the larynx", place, FACE_FIELD_MM)
    else:
        return None
    return (soft, bone) if scan.volume.covers(np.array([soft.centre, bone.centre])).all() else None


def _level(structure: Structure, title: str, share: float, y: float, field_mm: float) -> KeyLevel:
    z = structure.low[2] + share * (structure.high[2] - structure.low[2])
    return KeyLevel(title, np.array([structure.centre[0], y, z]), field_mm)


def _airway(mandible: Structure) -> float:
    return float(mandible.high[1] - AIRWAY_BEFORE_CONDYLES_MM)
