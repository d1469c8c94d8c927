"""The facts about a cancer that a clinical brief shows, whether coded or read from text."""

from dataclasses import dataclass
from enum import StrEnum


class FactName(StrEnum):
    """Each value is written as in a cohort table, as the comments show."""

    SITE = "site"  # a Site
    SIDE = "side"  # left, right, midline, bilateral
    HISTOLOGY = "histology"  # as measures.parse gives it
    GRADE = "grade"  # G1 to G4
    HPV = "hpv"  # positive, negative
    CORD_MOBILITY = "cord_mobility"  # normal, impaired, fixed
    T = "t"  # T4a
    N = "n"  # N2b
    M = "m"  # M0
    STAGE = "stage"  # IVA
    SIZE_MM = "size_mm"  # the primary tumour's greatest dimension
    DEPTH_MM = "depth_mm"
    MARGIN = "margin"  # negative, close, positive
    POSITIVE_NODES = "positive_nodes"
    EXAMINED_NODES = "examined_nodes"
    EXTRANODAL_EXTENSION = "extranodal_extension"  # positive, negative
    PERINEURAL_INVASION = "perineural_invasion"  # positive, negative
    LYMPHOVASCULAR_INVASION = "lymphovascular_invasion"  # positive, negative
    CARTILAGE_INVASION = "cartilage_invasion"  # positive, negative


OF_THE_STAGE = (FactName.T, FactName.N, FactName.M, FactName.STAGE)
OF_A_RESECTION = (
    *(FactName.SIZE_MM, FactName.DEPTH_MM, FactName.MARGIN, FactName.CARTILAGE_INVASION),
    *(FactName.POSITIVE_NODES, FactName.EXAMINED_NODES, FactName.EXTRANODAL_EXTENSION),
    *(FactName.PERINEURAL_INVASION, FactName.LYMPHOVASCULAR_INVASION),
)
"""A biopsy samples too little to settle these."""


@dataclass(frozen=True, kw_only=True)
class TextFact:
    """What one text says about one fact of the head-and-neck cancer."""

    name: FactName
    value: str | float | None
    """None if the text speaks of the fact, but leaves it in doubt or contradicts itself."""
    quotation: str = ""
    """The text's own words. They are for people who may read the note, and never for a report."""
    is_synoptic: bool = False
    """It is the answer to a checklist's question in a pathology report, and not prose."""
    pathologic: bool = False
    """For T, N, M and the stage group: it has the prefix p."""
    after_treatment: bool = False
    """For those four: it has the prefix y or r."""
    ajcc_edition: int | None = None
    is_p16: bool = False
    """For HPV: the test was p16."""
    detail: str = ""
    """Fixed words that a report may add, such as a subsite or the side of a fixed cord."""


@dataclass(frozen=True)
class TextFacts:
    """All that one text says about the cancer. It has at most one entry for each fact."""

    facts: tuple[TextFact, ...] = ()
    is_pathology_report: bool = False
    is_resection: bool = False
    """It reports an operation's specimen, and not only a biopsy."""
    is_preliminary: bool = False
    """Its own words say that it is preliminary, or that it has only a frozen section."""
