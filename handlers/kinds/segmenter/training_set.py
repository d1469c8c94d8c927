"""Chooses which rows of a contoured cohort a network learns from, and which test it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from handlers.clinical.sites import Site
from handlers.contract.criteria import ADULT, ADULT_YEARS, CONTRAST
from handlers.geometry.midline import LEFT, RIGHT
from handlers.kinds.common.contoured import PreparedCohort, ScanFacts
from handlers.kinds.common.protocol import LeftOut
from handlers.kinds.common.sides import side_named_in, sided_pairs
from handlers.kinds.segmenter.outlining import BOTH_SIDES_MM
from models.checkpoint import Checkpoint
from models.errors import HyoidError
from models.segmenter.unet.scans import ContouredScan, ScanSummary
from models.splits import held_out_patients

TEST_SHARE, MOST_TESTED = 0.1, 25
"""Both hold for each structure. An approval needs 10, and each more makes the test slower."""
OFF_CENTRE_MM, USUALLY = 10.0, 0.9


def usable_rows(
    prepared: PreparedCohort, sites: Collection[Site] = (), needs_contrast: bool = False
) -> tuple[list[int], LeftOut]:
    """Leaves out those that serving would refuse. The order is that of the patients' IDs."""
    cohort = prepared.cohort
    _require_sides_as_named([prepared.facts[row] for row in cohort.rows])
    rows, left_out = [], {reason: list(rows) for reason, rows in cohort.left_out.items()}
    for row in cohort.rows:
        if reason := _why_left_out(prepared.facts[row], cohort.site(row), sites, needs_contrast):
            left_out.setdefault(reason, []).append(row)
        else:
            rows.append(row)
    return sorted(rows, key=cohort.patient_id), left_out


def _why_left_out(
    facts: ScanFacts, site: Site | None, sites: Collection[Site], needs_contrast: bool
) -> str:
    if reason := why_not_for(site, facts.age, sites):
        return reason
    if needs_contrast and facts.has_contrast is False:
        return CONTRAST.if_contradicted
    if facts.lacks_slices:
        return "slices are missing through a contour"
    return swapped_sides(facts.leftward_mm)


def why_not_for(site: Site | None, age: float | None, sites: Collection[Site]) -> str:
    """Why a model of these sites is not for this patient. Otherwise it is ""."""
    if sites and site and site not in sites:
        return f"the site is {site}, and the model is only for {', '.join(sites)}"
    return ADULT.if_contradicted if age is not None and age < ADULT_YEARS else ""


def swapped_sides(leftward_mm: Mapping[str, float]) -> str:
    """Names a pair of structures that lie the wrong way round. Otherwise it is ""."""
    for left, right in sided_pairs(leftward_mm):
        if leftward_mm[right] - leftward_mm[left] > BOTH_SIDES_MM:
            return f"{left} lies to the right of {right}"
    return ""


def _require_sides_as_named(facts: Sequence[ScanFacts]) -> None:
    for name in dict.fromkeys(name for each in facts for name in each.leftward_mm):
        found = _usual_side(name, facts)
        if {side_named_in(name)[1], found} == {LEFT, RIGHT}:
            raise HyoidError(
                f"{name} lies on the patient's {found} in nearly every scan. Either its name is "
                "wrong, or the files are mirrored. Check one of them in a viewer."
            )


def _usual_side(name: str, facts: Sequence[ScanFacts]) -> str | None:
    offsets = np.array([each.leftward_mm[name] for each in facts if name in each.leftward_mm])
    if (offsets > OFF_CENTRE_MM).mean() >= USUALLY:
        return LEFT
    return RIGHT if (offsets < -OFF_CENTRE_MM).mean() >= USUALLY else None


def rows_with(name: str, prepared: PreparedCohort, rows: Sequence[int]) -> list[int]:
    """Those in which the structure is present."""
    return [row for row in rows if name in prepared.facts[row].leftward_mm]


def held_out_rows(
    prepared: PreparedCohort, rows: Sequence[int], structures: Collection[str], seed: int
) -> list[int]:
    """A share of all patients and of those with each structure, but never all with a structure."""
    having = [rows_with(name, prepared, rows) for name in structures]
    held_out: set[int] = set()
    for group in (rows, *having):
        by_id = {prepared.cohort.patient_id(row): row for row in group}
        share = min(TEST_SHARE, MOST_TESTED / len(group))
        held_out.update(by_id[e] for e in held_out_patients(dict.fromkeys(by_id), share, seed))
    for group in having:
        if held_out.issuperset(group):
            held_out.remove(group[0])
    return sorted(held_out)


@dataclass(frozen=True)
class TrainingScans(Sequence[ContouredScan]):
    """The scans that a network learns from. Each is read from the cache when it is indexed."""

    prepared: PreparedCohort
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        return self.prepared.scan(self.rows[index])

    @property
    def facts(self) -> list[ScanFacts]:
        return [self.prepared.facts[row] for row in self.rows]

    @property
    def summaries(self) -> list[ScanSummary]:
        return [each.summary for each in self.facts]

    def number_with(self, name: str) -> int:
        return len(rows_with(name, self.prepared, self.rows))

    def mirrored(self, structures: Collection[str]) -> dict[str, str | None]:
        """Each structure's name in a mirror image. A one-sided one without a partner has none.

        The contours show whether it is one-sided too, as a name may say so in another language.
        """
        partners = {a: b for pair in sided_pairs(structures) for a, b in (pair, pair[::-1])}
        return {
            name: partners.get(name)
            or (None if side_named_in(name)[1] or _usual_side(name, self.facts) else name)
            for name in structures
        }

    def checkpoint(self, path: Path, *settings: object) -> Checkpoint:
        """It is resumed only by a run with the same scans, contours and settings."""
        run = repr((settings, [self.prepared.version(row) for row in self.rows]))
        return Checkpoint(path, hashlib.sha256(run.encode()).hexdigest())
