"""Turns drawn structures into measured outlines, whether a model or a person drew them."""

from collections.abc import Mapping, Sequence

from handlers.clinical.chart import Chart
from handlers.clinical.sites import Site
from handlers.contract.outlines import Drawn, Outline, Outlines
from handlers.geometry.distances import Surface
from handlers.geometry.images import Scan
from handlers.geometry.lesions import split_lesions
from handlers.geometry.measurements import measure
from models.grid import Array
from models.segmenter.settings import Role


def measured_outlines(
    drawn: Sequence[Drawn],
    absent: Mapping[str, Role],
    scan: Scan,
    site: Site | None,
    chart: Chart,
    computed: Array | None = None,
    keeps_specks: bool = False,
) -> Outlines:
    """`computed` is the lowest and highest patient position that a model looked at."""
    anatomy = [each for each in drawn if each.role == Role.ANATOMY]
    surfaces = {each.name: Surface(each.mask) for each in anatomy}
    structures = []
    for role, title in ((Role.PRIMARY, "Primary tumour"), (Role.NODE, "Node")):
        parts = [
            (each.name, mask, measure(mask, computed, role == Role.NODE))
            for each in drawn
            if each.role == role
            for mask in split_lesions(each.mask, keeps_specks).lesions
        ]
        parts.sort(
            key=lambda p: -(p[2].short_axis.length_mm if role == Role.NODE else p[2].volume_ml)
        )
        for number, (name, mask, size) in enumerate(parts, 1):
            own = Surface(mask)
            apart = {to: own.distance_mm(surface) for to, surface in surfaces.items()}
            side = None
            if scan.anatomy.whole:
                side = "left" if size.centre[0] > scan.anatomy.midline else "right"
            is_alone = role == Role.PRIMARY and len(parts) == 1
            nearest_first = dict(sorted(apart.items(), key=lambda each: each[1]))
            titled = title if is_alone else f"{title} {number}"
            structures.append(Outline(name, titled, role, mask, size, side, None, nearest_first))
    for each in anatomy:
        size = measure(each.mask, computed)
        structures.append(Outline(each.name, each.name, each.role, each.mask, size))
    return Outlines(scan.volume, tuple(structures), absent)
