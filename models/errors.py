"""The error whose message is shown to users unchanged."""

from collections.abc import Sequence


class HyoidError(Exception):
    """Its message names the cause and, where there is one, the fix. It never names a patient."""


FAULTS_SHOWN = 15


def listed(faults: Sequence[str]) -> str:
    """The first faults as indented lines, for the end of an error message."""
    more = f"\n  and {len(faults) - FAULTS_SHOWN} more" if len(faults) > FAULTS_SHOWN else ""
    return "".join(f"\n  {line}" for line in faults[:FAULTS_SHOWN]) + more
