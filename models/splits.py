"""Splits a cohort by patient. The order of the table's rows makes no difference."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date

from models.errors import HyoidError

TEST_SHARE = 0.15
VALIDATION_SHARE = CALIBRATION_SHARE = 0.12
"""Shares of the patients who are not in the test set. Each is about a tenth of the cohort."""

Strata = Mapping[str, Hashable]


@dataclass(frozen=True)
class Split:
    """The IDs of the patients in each part of a cohort."""

    training: frozenset[str]
    validation: frozenset[str]
    """Used to choose the epoch, the settings, the temperature and the threshold."""
    calibration: frozenset[str]
    """Used only for the conformal sets, whose coverage would not hold otherwise."""
    test: frozenset[str]


def split_around(test: Collection[str], strata: Strata, seed: int) -> Split:
    """Divides the patients who are not in `test` into training, validation and calibration."""
    rest = {patient: stratum for patient, stratum in strata.items() if patient not in test}
    validation = held_out_patients(rest, VALIDATION_SHARE, seed)
    rest = {patient: stratum for patient, stratum in rest.items() if patient not in validation}
    calibration = held_out_patients(rest, CALIBRATION_SHARE / (1 - VALIDATION_SHARE), seed, least=0)
    training = frozenset(rest.keys() - calibration)
    return Split(training, frozenset(validation), frozenset(calibration), frozenset(test))


def held_out_patients(strata: Strata, share: float, seed: int, least: int = 1) -> set[str]:
    """Chooses about `share` of each stratum's patients, but never a whole stratum."""
    held_out: set[str] = set()
    for patients in _shuffled_strata(strata, seed):
        held_out.update(
            patients[: min(max(least, round(share * len(patients))), len(patients) - 1)]
        )
    return held_out


def folds_by_patient(strata: Strata, folds: int, seed: int) -> list[set[str]]:
    # With the split's own seed, every fold would get the same few validation patients.
    dealt = [patient for patients in _shuffled_strata(strata, seed + 1) for patient in patients]
    if len(dealt) < folds:
        raise HyoidError(f"{folds} folds need at least as many patients; there are {len(dealt)}.")
    return [set(dealt[fold::folds]) for fold in range(folds)]


def folds_by_site(sites: Mapping[str, str], folds: int, seed: int) -> list[set[str]]:
    """Puts whole hospitals into folds that are as equal in size as possible."""
    groups = _shuffled_strata(sites, seed)
    if len(groups) < folds:
        raise HyoidError(
            f"This split needs at least {folds} values of site_id; there are {len(groups)}."
        )
    parts: list[set[str]] = [set() for _ in range(folds)]
    for patients in sorted(groups, key=len, reverse=True):
        min(parts, key=len).update(patients)
    return parts


def held_out_sites(sites: Mapping[str, str]) -> set[str]:
    """The patients of the smallest hospitals, up to the test share. The largest always trains."""
    groups = sorted(_shuffled_strata(sites, 0), key=len)
    if len(groups) < 2:
        raise HyoidError("A split by site needs at least two values of site_id.")
    held_out: set[str] = set()
    for patients in groups[:-1]:
        if len(held_out) < TEST_SHARE * len(sites):
            held_out.update(patients)
    return held_out


def latest_patients(dates: Mapping[str, date]) -> set[str]:
    """The most recent patients, up to the test share. One day's patients stay together."""
    days = sorted(dates.values())
    first_tested = days[-max(1, round(TEST_SHARE * len(days)))]
    if first_tested == days[0]:
        raise HyoidError("A split by date needs earlier and later values of study_date.")
    return {patient for patient, day in dates.items() if day >= first_tested}


def _shuffled_strata(strata: Strata, seed: int) -> list[list[str]]:
    members = defaultdict(list)
    for patient in _shuffled(strata, seed):
        members[strata[patient]].append(patient)
    return [members[stratum] for stratum in sorted(members, key=str)]


def _shuffled(patients: Iterable[str], seed: int) -> list[str]:
    return sorted(patients, key=lambda each: hashlib.sha256(f"{seed}/{each}".encode()).digest())
