"""Measures the contours of one RTSTRUCT or SEG."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.contours import Contoured, StudyContours
from handlers.contract.criteria import ADULT, UNTREATED, require_criteria
from handlers.contract.finding import Finding, counted
from handlers.contract.outlines import Drawn, Outlines
from handlers.contract.task import Target
from handlers.errors import OutOfScopeError
from handlers.kinds.common.sides import side_named_in
from handlers.kinds.contours.duplicates import distinct_lesions
from handlers.kinds.segmenter.outlining import measured_outlines
from models.segmenter.settings import Role

NOT_HYOIDS = (
    "Hyoid measured these contours. It did not draw or check them, and does not detect or "
    "exclude cancer."
)
NO_PERFORMANCE = "Nothing is predicted. The sizes are only as accurate as the contours."
GROSS_TUMOUR = "Gross tumour"
NOT_COMPARED = "Sizes are not compared with T and N thresholds"


@dataclass(frozen=True)
class ContoursHandler:
    """A `Handler` that is asked once for each RTSTRUCT or SEG."""

    target: Target

    def assess(self, case: Case) -> Sequence[Finding[Outlines]]:
        """Gives no finding if nothing with a role was drawn."""
        if (contours := case.read_contours()) is None:
            return []
        lesions, repeats, unusable = distinct_lesions(contours.structures)
        notes, unmeasured = list(contours.notes), list(contours.unmeasured)
        if unusable:
            unmeasured.append(f"{counted(unusable, 'separate GTV')} that may be tumour or node")
        if repeats:
            notes.append(f"Not counted twice: {counted(repeats, 'contour')} of the same lesions.")
        site, assumed = None, list[str]()
        try:
            site, assumed = _site_for_prompts(case, contours, lesions) if lesions else (None, [])
        except OutOfScopeError as why:
            notes.append(f"{NOT_COMPARED}: {why}.")

        anatomy = [each for each in contours.structures if each.role == Role.ANATOMY]
        aliased = _by_alias([*lesions, *anatomy])
        drawn = [
            Drawn(alias, e.role, e.mask, GROSS_TUMOUR if e.may_include_nodes else e.title)
            for alias, e in aliased.items()
        ]
        outlines = measured_outlines(drawn, {}, contours.scan, site, case.chart, keeps_specks=True)
        structures = tuple(
            replace(
                e, name=aliased[e.name].name, may_include_nodes=aliased[e.name].may_include_nodes
            )
            for e in outlines.structures
        )
        slices = counted(len(contours.scan.volume.origins), "slice")
        finding = Finding(
            question=self.target.question,
            site=site,
            value=replace(
                outlines,
                structures=structures,
                not_outlined={},
                notes=(*outlines.notes, *notes),
                source=contours.source,
                unmeasured=f"Not measured: {'; '.join(unmeasured)}." if unmeasured else "",
                # What was left out may be larger, so only a disagreement still holds.
                comparison=outlines.comparison if outlines.disagrees or not unmeasured else "",
            ),
            inputs=f"{contours.source.credit}; measured on CT {contours.series} ({slices}).",
            assumptions=tuple(assumed),
            performance=NO_PERFORMANCE,
            remarks=(NOT_HYOIDS,),
        )
        return [finding]


def _site_for_prompts(
    case: Case, contours: StudyContours, lesions: Sequence[Contoured]
) -> tuple[Site | None, list[str]]:
    """Raises OutOfScopeError if the thresholds do not apply. The sizes are true all the same."""
    if any(each.may_include_nodes for each in lesions):
        raise OutOfScopeError(
            "a tumour contour does not say whether it is the primary tumour, nodes or both"
        )
    if not contours.scan.anatomy.whole:
        raise OutOfScopeError("no neck was located in these images")
    return require_criteria(case, list(Site), (ADULT, UNTREATED))


def _by_alias(structures: Sequence[Contoured]) -> dict[str, Contoured]:
    """Names that are safe in a note, which a picture may show. Each keeps its side."""
    aliased: dict[str, Contoured] = {}
    for each in structures:
        alias = each.title
        if each.role != Role.ANATOMY:
            noun = "node" if each.role == Role.NODE else "tumour"
            alias = " ".join(filter(None, ("A", side_named_in(each.name)[1], noun, "contour")))
        numbered = itertools.chain([alias], (f"{alias} ({n})" for n in itertools.count(2)))
        aliased[next(name for name in numbered if name not in aliased)] = each
    return aliased
