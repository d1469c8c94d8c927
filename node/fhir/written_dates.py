"""Reads a date straight from a resource's JSON, where validating the resource would be too slow."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from node.fhir.resources import Moment


def parsed(written: Any) -> Moment:
    """What `earliest_moment` and `latest_moment` take. None if it is not a FHIR date."""
    if not isinstance(written, str) or not re.match(r"(19|20)\d\d(-|$)", written):
        return None
    if re.fullmatch(r"\d{4}(-(0[1-9]|1[0-2]))?", written):
        return written
    with suppress(ValueError):
        return datetime.fromisoformat(written) if "T" in written else date.fromisoformat(written)
    return None
