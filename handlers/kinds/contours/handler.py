"""Measures the contours of one RTSTRUCT or SEG."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from handlers.clinical.sites import Site
from handlers.contract.case import Case
from handlers.contract.contours import Contoured, StudyContours
from handlers.contract.criteria import ADULT, UNTREATED, require_criteria
from handlers.contract.finding import Finding, counted
from handlers.contract.outlines import Drawn, Outline, Outlines
from handlers.contract.task import Target
from handlers.errors import OutOfScopeError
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
        lesions, repeats = distinct_lesions(contours.structures)
        anatomy = _by_title([each for each in contours.structures if each.role == Role.ANATOMY])
        notes = list(contours.notes)
        if repeats:
            notes.append(f"Not counted twice: {counted(repeats, 'contour')} of the same lesions.")
        site, assumed = None, list[str]()
        try:
            site, assumed = _site_for_prompts(case, contours, lesions) if lesions else (None, [])
        except OutOfScopeError as why:
            notes.append(f"{NOT_COMPARED}: {why}.")

        # Anatomy goes in under its title, because that is what pictures and distances will show.
        drawn = [Drawn(each.name, each.role, each.mask) for each in lesions]
        drawn += (Drawn(title, each.role, each.mask) for title, each in anatomy.items())
        outlines = measured_outlines(drawn, {}, contours.scan, site, case.chart, keeps_specks=True)
        structures = tuple(_named(outlines.structures, lesions, anatomy))
        slices = counted(len(contours.scan.volume.origins), "slice")
        finding = Finding(
            question=self.target.question,
            site=site,
            value=replace(
                outlines,
                structures=structures,
                notes=(*outlines.notes, *notes),
                source=contours.source,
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


def _by_title(anatomy: Sequence[Contoured]) -> dict[str, Contoured]:
    titled: dict[str, Contoured] = {}
    for each in anatomy:
        titles = (each.title, *(f"{each.title} ({n})" for n in range(2, len(anatomy) + 1)))
        titled[next(title for title in titles if title not in titled)] = each
    return titled


def _named(
    outlines: Sequence[Outline], lesions: Sequence[Contoured], anatomy: dict[str, Contoured]
) -> Iterator[Outline]:
    """Gives anatomy its author's name back, and does not call a bare GTV the primary tumour."""
    is_unspecified = any(each.may_include_nodes for each in lesions)
    primaries = sum(each.role == Role.PRIMARY for each in outlines)
    for number, each in enumerate(outlines, 1):
        if each.role == Role.ANATOMY:
            yield replace(each, name=anatomy[each.name].name)
        elif each.role == Role.PRIMARY and is_unspecified:
            yield replace(each, title=f"{GROSS_TUMOUR} {number}" if primaries > 1 else GROSS_TUMOUR)
        else:
            yield each
