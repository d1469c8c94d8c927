"""Turns drawn structures into measured outlines, whether a model or a person drew them."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from handlers.clinical.chart import Chart
from handlers.clinical.sites import Site
from handlers.clinical.size_prompts import LesionSize, SizePrompts, size_prompts
from handlers.contract.finding import counted
from handlers.contract.outlines import Drawn, Outline, Outlines
from handlers.errors import NotAssessedError
from handlers.geometry.distances import Surface
from handlers.geometry.images import Scan
from handlers.geometry.lesions import MOST_LESIONS, SPECK_ML, split_lesions
from handlers.geometry.masks import Mask
from handlers.geometry.measurements import measure, volume_and_centre
from handlers.geometry.midline import LEFT, RIGHT, Laterality, Midline
from handlers.kinds.common.sides import side_named_in
from handlers.kinds.segmenter.plausibility import is_far_from, is_in_head_or_neck, why_implausible
from models.grid import Array
from models.segmenter.settings import Role

TITLES = {Role.PRIMARY: "Primary tumour", Role.NODE: "Node"}
LEAST_ERROR_MM = 1.0
BOTH_SIDES_MM = 20.0
"""A structure that is named for one side does not reach this far into both."""
NAMES_IN_A_NOTE = 5
MANY_IMPLAUSIBLE = 5
LOOKS_FAULTY = (
    "The model may have failed on this scan: many of its outlines are implausible or left out. "
    "No size is compared with T or N."
)


def measured_outlines(
    drawn: Sequence[Drawn],
    absent: Mapping[str, Role],
    scan: Scan,
    site: Site | None,
    chart: Chart,
    computed: Array | None = None,
    keeps_specks: bool = False,
) -> Outlines:
    """Raises NotAssessedError if a model has left and right the wrong way round.

    `computed` is the lowest and highest patient position that a model looked at. `keeps_specks`
    is for a person's contours, which are taken as they are. `site` must be None where T and N do
    not apply, as after treatment: `require_criteria` decides that.
    """
    outliner = _Outliner(scan, computed, is_by_model=not keeps_specks)
    of_role = {role: [each for each in drawn if each.role == role] for role in Role}
    outliner.check_sides(drawn)
    lesions = [each for role in TITLES for each in outliner.lesions(role, of_role[role], site)]
    anatomy = _with_unique_titles(map(outliner.anatomy, of_role[Role.ANATOMY]), lesions)
    structures = (*_with_distances(lesions, anatomy), *anatomy)
    notes = [*outliner.notes, *_notes_on_lesions(lesions), *_notes_on_the_scan(structures)]

    implausible = sum(each.is_implausible for each in lesions)
    looks_faulty = not keeps_specks and (
        not outliner.is_complete or implausible >= MANY_IMPLAUSIBLE
    )
    prompts = SizePrompts()
    if site and scan.anatomy.whole and not looks_faulty:
        prompts = size_prompts(site, chart, *(_sizes(lesions, role) for role in TITLES))
    measured = {each.name for each in structures}
    only_specks = {each.name: each.role for each in drawn if each.name not in measured}
    return Outlines(
        volume=scan.volume,
        structures=structures,
        not_outlined={**absent, **(only_specks if outliner.is_complete else {})},
        prompts=prompts.prompts,
        comparison=prompts.comparison,
        disagrees=prompts.disagrees,
        lower_limits=prompts.lower_limits,
        notes=tuple(notes),
        unmeasured=LOOKS_FAULTY if looks_faulty else "",
    )


class _Outliner:
    """Measures structures on one scan, and collects what a reader must be told about them."""

    def __init__(self, scan: Scan, computed: Array | None, is_by_model: bool) -> None:
        self._scan, self._computed, self._is_by_model = scan, computed, is_by_model
        self._midline = Midline(scan)
        self.notes: list[str] = []
        self.is_complete = True
        """No lesion was left out for being one too many."""

    def check_sides(self, drawn: Sequence[Drawn]) -> None:
        """Checks each name against the midline. A pair shows a swap even where there is none."""
        pairs: dict[str, dict[str, tuple[str, float]]] = {}
        for each in drawn:
            stem, named = side_named_in(each.name)
            volume_ml, centre = volume_and_centre(each.mask)
            if not named or volume_ml < SPECK_ML:
                continue
            found = self._laterality(each.mask, centre)
            if {named, found.side} == {LEFT, RIGHT}:
                self._swapped(f"{each.name} lies on the patient's {found.side}")
                continue
            pairs.setdefault(stem, {})[named] = each.name, centre[0]
            if found.lesser_reach_mm > BOTH_SIDES_MM:
                self.notes.append(
                    f"{each.name} lies on both sides, although its name says {named}."
                )
        for pair in pairs.values():
            if len(pair) == 2 and pair[RIGHT][1] - pair[LEFT][1] > BOTH_SIDES_MM:
                self._swapped(f"{pair[LEFT][0]} lies to the right of {pair[RIGHT][0]}")

    def _swapped(self, fault: str) -> None:
        if self._is_by_model:
            raise NotAssessedError(f"the model may have mirrored left and right: {fault}")
        self.notes.append(f"{fault}. Check its name.")

    def anatomy(self, drawn: Drawn) -> Outline:
        size = measure(drawn.mask, self._computed)
        found = self._laterality(drawn.mask, size.centre)
        name, title = drawn.name, drawn.title or drawn.name
        return Outline(name, title, drawn.role, drawn.mask, size, found.side, found.crosses)

    def lesions(self, role: Role, drawn: Sequence[Drawn], site: Site | None) -> list[Outline]:
        """Each connected part of these structures, ranked and titled."""
        measured = []
        for name, mask in self._parts(role, drawn):
            size = measure(mask, self._computed)
            fault = why_implausible(mask, size, self._scan, self._is_by_model)
            is_guessed = self._is_by_model and role == Role.PRIMARY
            if not fault and is_guessed and is_far_from(site, mask, self._scan):
                fault = "Far from the site of the known cancer"
            rank = size.short_axis.length_mm if role == Role.NODE else size.volume_ml
            measured.append(((bool(fault), -rank), name, mask, size, fault))
        measured.sort(key=lambda each: each[0])
        faulty: dict[str, list[Outline]] = {}
        outlines, noun = [], next((each.title for each in drawn if each.title), TITLES[role])
        for number, (_, name, mask, size, fault) in enumerate(measured, 1):
            is_alone = role == Role.PRIMARY and len(measured) == 1
            title = noun if is_alone else f"{noun} {number}"
            found = self._laterality(mask, size.centre)
            crosses = None if size.is_cut_off and not found.crosses else found.crosses
            outlines.append(
                Outline(name, title, role, mask, size, found.side, crosses, {}, bool(fault))
            )
            if fault:
                faulty.setdefault(fault, []).append(outlines[-1])
        for fault, those in faulty.items():
            self.notes.append(f"{fault}, so not counted or set against T and N: {_listed(those)}.")
        return outlines

    def _parts(self, role: Role, drawn: Sequence[Drawn]) -> list[tuple[str, Mask]]:
        splits = [(each.name, split_lesions(each.mask, not self._is_by_model)) for each in drawn]
        parts = [(name, mask) for name, split in splits for mask in split.lesions]
        parts.sort(key=lambda part: -volume_and_centre(part[1])[0])
        of_what = "the nodes" if role == Role.NODE else "the tumour"
        if specks := sum(split.specks for _, split in splits):
            self.notes.append(
                f"Left out of {of_what}: {counted(specks, 'speck')}, too small to measure."
            )
        if surplus := sum(split.surplus for _, split in splits) + len(parts[MOST_LESIONS:]):
            self.is_complete = False
            self.notes.append(
                f"Left out of {of_what}: {counted(surplus, 'more part')}, as only the "
                f"{MOST_LESIONS} largest are measured. So many parts suggest faulty outlines."
            )
        return parts[:MOST_LESIONS]

    def _laterality(self, mask: Mask, centre: Array) -> Laterality:
        """Names such as "left atrium" do not go by the midline, so it is used only in the neck."""
        if is_in_head_or_neck(centre, self._scan) is False:
            return Laterality()
        return self._midline.laterality(mask, centre)


def _with_unique_titles(anatomy: Iterable[Outline], lesions: Sequence[Outline]) -> list[Outline]:
    """A person may give two contours one name."""
    taken, titled = {each.title for each in lesions}, []
    for each in anatomy:
        titles = itertools.chain([each.title], (f"{each.title} ({n})" for n in itertools.count(2)))
        titled.append(replace(each, title=next(t for t in titles if t not in taken)))
        taken.add(titled[-1].title)
    return titled


def _with_distances(lesions: Sequence[Outline], anatomy: Sequence[Outline]) -> Iterator[Outline]:
    own = [Surface(each.mask) for each in lesions]
    # One structure's surface at a time, as a body's has millions of points.
    columns = [
        [surface.distance_mm(each) for each in own]
        for surface in (Surface(each.mask) for each in anatomy)
    ]
    for row, lesion in enumerate(lesions):
        apart = sorted(
            (column[row], each.title) for column, each in zip(columns, anatomy, strict=True)
        )
        yield replace(lesion, distances_mm={title: mm for mm, title in apart})


def _notes_on_lesions(lesions: Sequence[Outline]) -> Iterator[str]:
    real = [each for each in lesions if not each.is_implausible]
    if sum(each.role == Role.PRIMARY for each in real) > 1:
        yield "Separate parts of the tumour are measured apart. Together they may be larger."
    if any(each.role == Role.NODE for each in real):
        yield "Touching nodes count as one mass. An outlined node is not known to be malignant."
    pairs = itertools.combinations(real, 2)
    twice = [
        each
        for a, b in pairs
        if a.role == b.role and a.mask.shared_with(b.mask).any()
        for each in (a, b)
    ]
    if twice:
        yield f"These overlap, and may be one lesion that was outlined twice: {_listed(twice)}."
    if unsided := [each for each in real if each.side is None]:
        yield f"No side is given where the midline is in doubt: {_listed(unsided)}."


def _notes_on_the_scan(structures: Sequence[Outline]) -> Iterator[str]:
    if cut_off := [each for each in structures if each.size.is_cut_off]:
        yield f"Cut off by the edge of the scan or region, so may be larger: {_listed(cut_off)}."
    if broken := [each for each in structures if each.mask.lacks_slices]:
        yield f"Slices are missing, so the size is uncertain: {_listed(broken)}."


def _listed(outlines: Sequence[Outline]) -> str:
    titles = list(dict.fromkeys(each.title for each in outlines))
    more = len(titles) - NAMES_IN_A_NOTE
    return ", ".join(titles[:NAMES_IN_A_NOTE]) + (f" and {more} more" if more > 0 else "")


def _sizes(lesions: Sequence[Outline], role: Role) -> list[LesionSize]:
    """A length within a slice is good to a pixel, and one across slices only to their spacing."""
    sizes = []
    for each in lesions:
        if each.role == role and not each.is_implausible:
            size, error = each.size, max(each.size.pixel_mm, LEAST_ERROR_MM)
            greatest = size.greatest_mm
            least = max(size.long_axis.length_mm - error, greatest - max(error, size.slice_mm))
            most = greatest + max(error, size.slice_mm / 2)
            sizes.append(LesionSize(each.title, greatest, least, most, size.is_cut_off))
    return sizes
