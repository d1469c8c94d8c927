"""Shares the minutes of a whole command among reading, learning and the test."""

import logging
import time

log = logging.getLogger(__name__)

LEAST_SHARE = 0.25
"""Of the budget. Learning gets this much even if the command must then run over."""
WITH_OUTLINES = 1.3
"""The test is timed with a network that outlines nothing. Measuring outlines adds to that."""
REPORT_SECONDS, SECONDS_A_STRUCTURE = 3.0, 1.0
"""For writing the bundle, and for the intervals and plots of its report."""


def minutes_to_learn(budget: float, began_at: float, test_seconds: float, structures: int) -> float:
    """`began_at` is the monotonic time at which the command began."""
    spent = (time.monotonic() - began_at) / 60
    kept = (WITH_OUTLINES * test_seconds + REPORT_SECONDS + SECONDS_A_STRUCTURE * structures) / 60
    left, least = budget - spent - kept, LEAST_SHARE * budget
    if left < least:
        log.warning(
            "--minutes %g is too short: starting and reading the cohort took %.2g minutes, and the "
            "test needs about %.2g. The network will learn for %.2g, so the command will take "
            "about %.2g. Give more minutes.",
            *(budget, spent, kept, least, spent + least + kept),
        )
    return max(left, least)
