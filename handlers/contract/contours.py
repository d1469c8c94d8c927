"""The contours of one RTSTRUCT or SEG that came with a study, before they are measured."""

from dataclasses import dataclass

from handlers.contract.outlines import ContourSource
from handlers.geometry.images import Scan
from handlers.geometry.masks import Mask
from models.segmenter.settings import Role


@dataclass(frozen=True, eq=False, repr=False)
class Contoured:
    """One ROI whose name has a role. It has no repr, as the name may hold a person's."""

    name: str
    role: Role
    mask: Mask
    title: str = ""
    """For anatomy: what a picture may call it."""
    may_include_nodes: bool = False
    """It is a tumour volume that does not say whether it is the primary tumour, nodes or both."""


@dataclass(frozen=True, eq=False)
class StudyContours:
    """Masks on the CT series that they were drawn on, which the models may not be reading."""

    source: ContourSource
    scan: Scan
    series: str
    """Names that CT series, such as "series 2"."""
    structures: tuple[Contoured, ...]
    notes: tuple[str, ...] = ()
    """What was left out or filled in. They quote no ROI name."""
    unmeasured: tuple[str, ...] = ()
    """Contours that may be lesions and were left out, each with the cause."""
