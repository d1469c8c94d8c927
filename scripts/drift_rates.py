"""Simulates streams of studies, to see how often and how soon the drift test raises an alert."""

import numpy as np

from node.monitoring.drift import Comparison, volume_drift

USUAL = np.array([0.6, 0.3, 0.1, 0])
NEW = np.array([0, 0, 0, 1])
STREAMS, EVALUATED, BEFORE, AFTER = 400, 30, 20, 100
VOLUME_SPREAD = 0.3
"""The standard deviation of the logarithm of a structure's volume."""


def studies_until_alert(rng: np.random.Generator, share: float) -> float:
    def drawn(count: int, shares: np.ndarray) -> list[str]:
        return list(rng.choice(list("abcd"), count, p=shares))

    reference = drawn(EVALUATED, USUAL)
    live = drawn(BEFORE, USUAL) + drawn(AFTER, (1 - share) * USUAL + share * NEW)
    counts = range(1, AFTER + 1)
    return next((n for n in counts if Comparison.of(reference, live[: BEFORE + n]).rise()), np.inf)


def studies_until_volume_alert(rng: np.random.Generator, factor: float) -> float:
    reference = rng.lognormal(3, VOLUME_SPREAD, EVALUATED).tolist()
    live = rng.lognormal(3, VOLUME_SPREAD, BEFORE + AFTER)
    live[BEFORE:] *= factor
    counts = range(1, AFTER + 1)
    return next(
        (n for n in counts if volume_drift(reference, live[: BEFORE + n].tolist())[1]), np.inf
    )


def summary(delays: list[float]) -> str:
    raised = f"raised in {np.isfinite(delays).sum()} of {STREAMS}"
    return f"{raised}; median studies until then {np.median(delays)}"


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    for new_share in (0, 0.25, 0.5, 1):
        found = [studies_until_alert(generator, new_share) for _ in range(STREAMS)]
        print(f"{new_share:.0%} changed: {summary(found)}")
    generator = np.random.default_rng(0)
    for times in (1, 0.75, 0.5):
        found = [studies_until_volume_alert(generator, times) for _ in range(STREAMS)]
        print(f"volumes times {times}: {summary(found)}")
