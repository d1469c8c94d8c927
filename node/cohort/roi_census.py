"""Counts the ROI names that a dry run meets, so that a person can write --roi for them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from handlers.contract.finding import counted
from node.cohort.pseudonyms import without_people
from node.cohort.roi_patterns import EXAMPLE, RoiPatterns
from node.imaging.contours.contour_file import ContourFile, Roi

MANY_PATIENTS = 50
"""With more patients than this, an unmatched name that only one of them has is not listed."""
UNMATCHED = "Matched by no --roi"


class RoiCensus:
    """Counts patients, and not files, as a patient's files repeat each other."""

    def __init__(self, patterns: RoiPatterns) -> None:
        self._patterns, self._patients, self._files = patterns, 0, 0
        self._drawn: dict[str, Counter[str]] = defaultdict(Counter)
        self._empty: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, files: Sequence[ContourFile]) -> None:
        """`files` are all of one patient's."""
        self._patients, self._files = self._patients + bool(files), self._files + len(files)
        is_drawn: dict[tuple[str, str], bool] = defaultdict(bool)
        for file in files:
            for roi in file.rois:
                name = without_people(roi.name, file.header) or "(no name)"
                is_drawn[self._heading(roi), name] |= roi.may_have_area
        for (heading, name), has_contours in is_drawn.items():
            (self._drawn if has_contours else self._empty)[heading][name] += 1

    def describe(self) -> str:
        files, patients = counted(self._files, "file"), counted(self._patients, "patient")
        lines = [f"ROI names in {files} of {patients}, with the patients who have each one drawn"]
        structures = [self._title(name) for name in self._patterns.patterns]
        others = sorted((self._drawn.keys() | self._empty.keys()) - {*structures, UNMATCHED})
        for heading in (*structures, *others, UNMATCHED):
            lines += ["", heading, *(list(self._names(heading)) or [f"{'':>7}  (none)"])]
        if not structures:
            lines += ["", f"Give each structure its names, as in {EXAMPLE}."]
        return "\n".join(lines)

    def _heading(self, roi: Roi) -> str:
        if len(names := self._patterns.structures_of(roi)) > 1:
            return f"Ambiguous, as they match {' and '.join(names)}; their patients are left out"
        if passed_over := self._patterns.passed_over(roi):
            return (
                f"Not taken for {' or '.join(passed_over)}, as they look like a margin, a sum or "
                "an old version; to take one, give its exact name"
            )
        return self._title(names[0]) if names else UNMATCHED

    def _title(self, structure: str) -> str:
        return f"{structure} = {', '.join(self._patterns.patterns[structure])}"

    def _names(self, heading: str) -> Iterator[str]:
        drawn, empty = self._drawn[heading], self._empty[heading]
        names = sorted(drawn + empty, key=lambda name: (-drawn[name], name.casefold(), name))
        is_long = heading == UNMATCHED and self._patients > MANY_PATIENTS
        rare = {name for name in names if is_long and drawn[name] + empty[name] == 1}
        for name in (each for each in names if each not in rare):
            yield f"{drawn[name]:>7}  {name}{f'  (empty in {empty[name]})' if empty[name] else ''}"
        if rare:
            yield f"{'':>7}  and {counted(len(rare), 'name')} that only one patient has"
