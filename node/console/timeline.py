"""What happened to a study, from its entries in the audit log."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any

from handlers.contract.finding import counted
from node.config.destinations import FETCHED

VIEWS = ("study viewed", "survival viewed")
HEADINGS = {
    "received": "Received from {ae_title}",
    "record read": "Chart read: {status}",
    "analysed": "Analysed: {outcome}",
    "set aside": "Analysis failed",
    "result stored": "Results stored by {destination}",
    "notice stored": "Withdrawal notice stored by {destination}",
    "committed": "Storage committed by {destination}",
    "not committed": "Storage not committed by {destination}",
    "withheld": "Withheld from {destination}",
    "left out": "Left out for {destination}",
    "withdrawn": "Withdrawal of {what} queued for {destination}",
    "deleted": "Withdrawn {what} deleted in {destination}",
    "indication stated": "Site stated",
    "agreed": "Agreed with model {version}",
    "disagreed": "Disagreed with model {version}",
    "expired": "Images and chart data deleted",
    "forgotten": "Images forgotten",
}


@dataclass(frozen=True)
class TimelineStep:
    """One line of a study's timeline."""

    at: float
    heading: str
    detail: str


def steps_of(entries: Sequence[dict[str, Any]]) -> list[TimelineStep]:
    """The steps, newest first. Repeated events, such as one for each file, become one step."""
    steps, events = [], (each for each in entries if each["event"] not in VIEWS)
    for (event, heading, detail), run in groupby(events, _in_words):
        times = [_time_of(each) for each in run]
        if event in ("result stored", "notice stored"):
            detail = "; ".join(filter(None, (counted(len(times), "file"), detail)))
        elif len(times) > 1:
            heading += f" ({len(times)} times)"
        steps.append(TimelineStep(times[-1], heading, detail))
    return steps[::-1]


def viewers_of(entries: Sequence[dict[str, Any]]) -> dict[str, float]:
    """When each user last viewed the study."""
    return {each["by"]: _time_of(each) for each in entries if each["event"] in VIEWS}


def _in_words(entry: dict[str, Any]) -> tuple[str, str, str]:
    event, title = entry["event"], entry.get("called_ae_title", FETCHED)
    details = (
        f"sent to {title}" if title != FETCHED else "",
        ", ".join(entry.get("models", ())),
        entry.get("by") and f"by {entry['by']}",
        entry.get("reason"),
        entry.get("unchecked"),
    )
    if entry.get("outcome") == "reported":  # nothing has been sent at that point
        entry = entry | {"outcome": "results made"}
    heading = HEADINGS.get(event, event.capitalize()).format_map(
        defaultdict(str, {"what": "results"} | entry)
    )
    return event, heading, ": ".join(filter(None, details))


def _time_of(entry: dict[str, Any]) -> float:
    return datetime.fromisoformat(entry["time"]).timestamp()
