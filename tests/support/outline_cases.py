"""Results with outlines that are harder to show than the phantom's: many, or from contours."""

from dataclasses import replace
from datetime import date

import numpy as np
from outlined import outlined_exam, outlined_result

from handlers.clinical.sites import Site
from handlers.contract.case import NOT_READ
from handlers.contract.outlines import ContourSource, Drawn
from handlers.geometry.masks import Mask
from handlers.kinds.segmenter.outlining import measured_outlines
from models.segmenter.settings import Role

SOURCE = ContourSource(
    modality="RTSTRUCT",
    series_uid="1.2.3.4",
    sop_class_uid="1.2.840.10008.5.1.4.1.1.481.3",
    sop_instance_uid="1.2.3.4.5",
    frame_of_reference_uid="1.2.3",
    credit="RTSTRUCT series 4 of 2026-03-02, made with Eclipse",
    made_on=date(2026, 3, 2),
)


def ellipsoid(volume, centre, radii):
    """A mask on any slices, however they are turned."""
    k = np.flatnonzero(np.abs(volume.heights - np.dot(centre, volume.normal)) <= max(radii))
    rows, columns = np.indices(volume.slice_shape)[..., None]
    in_slice = rows * volume.row_step + columns * volume.column_step
    inside = [
        np.linalg.norm((in_slice + volume.origins[j] - centre) / radii, axis=-1) < 1 for j in k
    ]
    return Mask.of(volume, np.array(inside), (k[0], 0, 0))


def with_outlines(result, value=None, **changes):
    """Replaces the first finding's value, or some of its fields."""
    answer, *rest = result.answers
    finding = replace(answer.finding, value=replace(value or answer.finding.value, **changes))
    return replace(result, answers=(replace(answer, finding=finding), *rest))


def crowded_result(nodes=25, anatomy=0, name="structure {}"):
    """The phantom's primary, with that many nodes and anatomical structures."""
    scan, result = outlined_exam().scan, outlined_result(names=("GTVp",))
    (primary,) = result.answers[0].finding.value.structures
    drawn = [Drawn("GTVp", Role.PRIMARY, primary.mask)]
    for n in range(nodes):
        centre, radius = ((-45, 45)[n % 2], 15 + n // 2 % 3 * 22, 20 - n // 6 * 22), 8 - n / 7
        drawn.append(Drawn("GTVn", Role.NODE, ellipsoid(scan.volume, centre, (radius,) * 3)))
    for n in range(anatomy):
        centre = (n % 5 * 22 - 44, n // 5 % 5 * 22 - 20, n // 25 * 40 - 40)
        mask = ellipsoid(scan.volume, centre, (8, 7, 12))
        drawn.append(Drawn(name.format(n + 1), Role.ANATOMY, mask))
    return with_outlines(result, measured_outlines(drawn, {}, scan, Site.OROPHARYNX, NOT_READ))
