"""Which patients a model is tested on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from models import splits
from models.classifier.patient import TrainingPatient
from models.errors import HyoidError
from models.splits import Split

FEWEST_IN_A_CLASS = 3
CLASSES_SHOWN = 20
COLUMNS = {"patient": (), "site": ("site_id",), "date": ("study_date",)}
"""What each kind of split needs of every row."""


@dataclass(frozen=True)
class SplitPlan:
    """The splits that are trained and tested: one, or one for each fold."""

    tested: list[Split]
    final: Split
    """The split that the bundle is trained on. After cross-validation it has no test patients."""
    description: str

    @property
    def is_cross_validated(self) -> bool:
        return len(self.tested) > 1

    def test_patients(self, patients: Sequence[TrainingPatient]) -> list[TrainingPatient]:
        """Fold by fold."""
        return [each for split in self.tested for each in patients if each.id in split.test]


def require_enough(labels: Sequence[str]) -> None:
    counts = Counter(labels)
    if len(counts) < 2 or min(counts.values()) < FEWEST_IN_A_CLASS:
        found = ", ".join(f"{label}: {n}" for label, n in sorted(counts.items())[:CLASSES_SHOWN])
        raise HyoidError(
            f"Training needs two or more classes, each with at least {FEWEST_IN_A_CLASS} "
            f"usable patients. There are: {found or 'none'}."
        )


def split_plan_for(
    patients: Sequence[TrainingPatient], by: str, folds: int | None, seed: int
) -> SplitPlan:
    """However the test is chosen, a patient is wholly on one side."""
    strata = {each.id: each.label for each in patients}
    require_enough(list(strata.values()))
    sites = {each.id: each.site_id or "" for each in patients}
    if by == "date":
        dates = {each.id: each.study_date for each in patients if each.study_date}
        tests = [splits.latest_patients(dates)]
    elif by == "site":
        tests = (
            splits.folds_by_site(sites, folds, seed) if folds else [splits.held_out_sites(sites)]
        )
    elif folds:
        tests = splits.folds_by_patient(strata, folds, seed)
    else:
        tests = [splits.held_out_patients(strata, splits.TEST_SHARE, seed)]

    for test in tests:
        left = Counter(label for patient, label in strata.items() if patient not in test)
        if short := sorted(label for label in set(strata.values()) if left[label] < 2):
            raise HyoidError(
                f"This split leaves fewer than 2 patients to learn from in: {', '.join(short)}."
            )
    tested = [splits.split_around(test, strata, seed) for test in tests]
    if folds:
        final = splits.split_around((), strata, seed)
        return SplitPlan(tested, final, f"{folds}-fold cross-validation, split by {by}")
    return SplitPlan(tested, tested[0], f"a held-out test, split by {by}")
