"""Splits a cohort by patient."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Mapping


def held_out_patients(strata: Mapping[str, Hashable], share: float, seed: int) -> set[str]:
    """About `share` of each stratum's patients, whatever the order of the table's rows.

    A stratum with two or more patients is on both sides.
    """
    members = defaultdict(list)
    for patient, stratum in strata.items():
        members[stratum].append(patient)
    held_out: set[str] = set()
    for patients in members.values():
        patients.sort(key=lambda patient: hashlib.sha256(f"{seed}/{patient}".encode()).digest())
        count = min(max(1, round(share * len(patients))), len(patients) - 1)
        held_out.update(patients[:count])
    return held_out
