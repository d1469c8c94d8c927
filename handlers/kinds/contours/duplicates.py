"""Keeps one contour of each lesion, as a lesion is often drawn on CT, on PET and in a sum."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from handlers.contract.contours import Contoured
from handlers.errors import NotAssessedError
from handlers.geometry.lesions import split_lesions
from handlers.geometry.masks import Mask
from models.segmenter.settings import Role

SAME_SHARE = 0.3
"""Two contours are of one lesion if this share of the smaller lies in the larger."""
COVERED_SHARE = 0.8
"""A contour is a sum of others if they cover this share of it."""
MOST_PARTS = 200
FROM_OTHER_IMAGES = re.compile(r"pet|suv|mri?(?![a-z])|(?<![a-z])pt|gtv[pn]pt", re.IGNORECASE)


def distinct_lesions(lesions: Sequence[Contoured]) -> tuple[list[Contoured], int, int]:
    """One contour of each lesion; how many were repeats; and how many others cannot be used.

    A contour that was drawn on CT is preferred to one from PET or MRI; then one whose name is not
    another's with a suffix, as an expansion's is; and then the larger. Beside a primary tumour, a
    separate bare GTV cannot be used, as it may be a node or more tumour.
    """
    primaries = [e for e in lesions if e.role == Role.PRIMARY and not e.may_include_nodes]
    nodes = _parts([each for each in lesions if each.role == Role.NODE])
    unspecified = [each for each in lesions if each.may_include_nodes]
    single = [each for each in nodes if not _is_a_sum(each, nodes)]
    kept = [*_without_repeats(primaries), *_without_repeats(single)]
    unspecified = _parts(unspecified)
    further = _without_repeats([e for e in unspecified if not _is_within(e, kept)])
    unusable = 0
    if primaries:
        unusable = sum(not any(_are_same(each, other) for other in kept) for each in further)
    else:
        kept += further
    return kept, len(primaries) + len(nodes) + len(unspecified) - len(kept) - unusable, unusable


def _parts(contours: Sequence[Contoured]) -> list[Contoured]:
    parts: list[Contoured] = []
    for each in contours:
        split = split_lesions(each.mask, keeps_specks=True, most=MOST_PARTS - len(parts))
        if split.surplus:
            raise NotAssessedError(
                f"its lesions are in over {MOST_PARTS} separate parts, the limit"
            )
        parts += (replace(each, mask=mask) for mask in split.lesions)
    return parts


def _without_repeats(contours: Sequence[Contoured]) -> list[Contoured]:
    kept: list[Contoured] = []
    names = set(map(_plain_name, contours))
    stems = tuple(name + separator for name in names for separator in "_- .")

    def preference(each: Contoured) -> tuple[bool, bool, int, str]:
        has_suffix = _plain_name(each).startswith(stems)
        return _is_second_hand(each), has_suffix, -_size(each), each.name

    for each in sorted(contours, key=preference):
        if not any(_are_same(each, other) for other in kept):
            kept.append(each)
    return kept


def _plain_name(contour: Contoured) -> str:
    return re.sub(r"^gtv[\s_.-]+", "gtv", contour.name.casefold())


def _is_a_sum(whole: Contoured, others: Sequence[Contoured]) -> bool:
    """Nodes that touch are one lump in GTVn, and only GTVn1 and GTVn2 tell them apart."""
    smaller = [
        each
        for each in others
        if _is_second_hand(each) <= _is_second_hand(whole)
        and _are_same(each, whole)
        and _size(each) < 0.99 * _size(whole)
    ]
    parts = _without_repeats(smaller)
    return len(parts) > 1 and _is_within(whole, parts)


def _is_within(whole: Contoured, parts: Sequence[Contoured]) -> bool:
    return sum(_shared(whole.mask, each.mask) for each in parts) >= COVERED_SHARE * _size(whole)


def _are_same(one: Contoured, other: Contoured) -> bool:
    shared = _shared(one.mask, other.mask)
    return bool(shared) and shared >= SAME_SHARE * min(_size(one), _size(other))


def _is_second_hand(contour: Contoured) -> bool:
    return bool(FROM_OTHER_IMAGES.search(contour.name))


def _size(contour: Contoured) -> int:
    return int(np.count_nonzero(contour.mask.values))


def _shared(one: Mask, other: Mask) -> int:
    """How many voxels are in both."""
    return int(one.shared_with(other).sum())
