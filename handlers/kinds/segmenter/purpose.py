"""Decides which outlines a trained segmenter reports, and for which patients it runs."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from handlers.clinical.sites import Site
from handlers.kinds.common.contoured import StatedPurpose
from models.segmenter.settings import Role

DISEASE = re.compile(
    r"[gcpi]tv|tum(ou?|eu|[oö])r|l[eéä]sion|cancer|carcinom|neoplas|metasta|malignan|primar|target"
    r"|recur|lymphkn|((?<![a-z])(mass|lk|mets?)|lns?)(?![a-z]|.*(level|neck))|"
    r"(?<![a-z])(lymph)?nod(es?|al)(?![a-z]|.*level)",
    re.IGNORECASE,
)
"""Names of a tumour, or of a volume that is drawn only around one."""


@dataclass(frozen=True)
class SegmenterPurpose:
    """What the manifest states, with safe values for what it leaves out."""

    roles: dict[str, Role]
    """Of the structures that are reported."""
    sites: tuple[Site, ...]
    note: str = ""
    """Says what was assumed, and how to change it."""

    @classmethod
    def of(cls, stated: StatedPurpose, cohort_sites: Collection[Site | None]) -> Self:
        """A network that learnt a tumour paints one on any neck, whatever role it is given.

        So it runs only for a stated cancer, unless the manifest itself calls the mask anatomy.
        """
        labels = [each for each in stated.labels if each.name in stated.listed or not stated.listed]
        roles = {each.name: each.role for each in labels}
        if stated.sites:
            return cls(roles, stated.sites)
        is_vouched_for = stated.sites is not None and stated.listed
        diseased = [e.name for e in labels if e.role != Role.ANATOMY or DISEASE.search(e.name)]
        if is_vouched_for or not diseased:
            return cls(roles, ())
        sites = tuple(each for each in Site if each in cohort_sites or None in cohort_sites)
        which = "head-and-neck cancer" if None in cohort_sites else f"cancer ({', '.join(sites)})"
        note = (
            f"These look like tumours or target volumes: {', '.join(diseased)}. So the model runs "
            f"only for a patient with a stated {which}. It reports each outline as anatomy. To "
            "have a tumour or nodes measured as such, train with a --manifest that has the "
            'cancers that the model is for, as in sites = ["oropharynx"], and the roles under '
            "[labels]."
        )
        return cls(dict.fromkeys(roles, Role.ANATOMY), sites, note)
