"""Writes the manual's pages about study states and reason codes from the tables in the code.

python scripts/lifecycle_pages.py
"""

import inspect
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from node.storage import lifecycle
from node.storage.lifecycle import TRANSITIONS, StudyState, Transition
from node.storage.reasons import Code

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = "<!-- Written by scripts/lifecycle_pages.py. Change the code, and run the script. -->"

MEANINGS = {
    "receiving": "Images may still arrive, no worker is free, or the analysis is deferred.",
    "analysing": "A worker is running the models, or an attempt has failed and will be repeated.",
    "sending": "A destination has not yet stored its results, or has not yet committed to them.",
    "waiting": "Hyoid is waiting for the EHR to answer, or for a diagnosis in the chart.",
    "delivered": "Every destination that may see the results has them.",
    "held": "Nothing is sent: no destination may see the results, or the patient is in doubt.",
    "skipped": "The study has no images that a model can use.",
    "failed": "Every attempt at the analysis has failed.",
    "withdrawn": "A person has withdrawn the results. Nothing is sent until `hyoid reassess`.",
}
SECTIONS = {
    Code.QUEUED: "Not analysed yet",
    Code.EHR_OUTAGE: "Waiting for the chart",
    Code.ANALYSIS_ERROR: "Failed",
    Code.IMAGES_DISAGREE: "Held",
    Code.IMAGES_REJECTED: "Skipped",
    Code.NO_APPROVED_MODEL: "Withheld from a destination",
    Code.SENDING: "Not delivered yet",
    Code.RECHECK_UNREACHABLE: "Rechecking the patient's identity",
    Code.MISFILED: "Results that were sent earlier",
    Code.WITHDRAWN_ON_REQUEST: "Why results were withdrawn",
    Code.STOPPED: "Other remarks",
}
"""By the first code of each."""

BOX_WIDTH, BOX_HEIGHT = 110, 36
BOXES = {
    "receiving": (90, 160),
    "analysing": (290, 160),
    "sending": (520, 40),
    "delivered": (720, 40),
    "waiting": (520, 100),
    "held": (520, 160),
    "skipped": (520, 220),
    "failed": (520, 280),
    "withdrawn": (720, 280),
}
ARROWS = [
    ("receiving", "claim", "analysing", "M145 152H235", (190, 144)),
    ("analysing", "defer", "receiving", "M235 168H145", (190, 186)),
    ("analysing", "conclude", "sending", "M345 160H380V40H465", (422, 33)),
    ("analysing", "conclude", "waiting", "M380 100H465", (422, 93)),
    ("analysing", "conclude", "held", "M380 160H465", (422, 153)),
    ("analysing", "conclude", "skipped", "M380 160V220H465", (422, 213)),
    ("analysing", "give_up", "failed", "M380 220V280H465", (422, 273)),
    ("sending", "deliver", "delivered", "M575 40H665", (620, 33)),
    ("waiting", "poll", "held", "M520 118V142", (540, 135)),
    ("sending", "hold", "held", "M575 52H610V160H575", (630, 110)),
    ("delivered", "withdraw", "withdrawn", "M720 58V262", (755, 165)),
    ("failed", "retry", "receiving", "M520 298V325H90V178", (290, 318)),
]
"""The usual moves. Each has its path in the picture, and the place of its label."""

LIFECYCLE = """\
# Study states

{generated}

Every study that Hyoid has received is in one of nine states. `hyoid status` and the console show
the state with its [reasons](reasons.md).

![The usual transitions between the states of a study](../images/lifecycle.svg)

The diagram shows the usual paths. In addition, a new image or `hyoid reassess` takes a study from
any state back to `receiving`, and `hyoid withdraw` takes it from any state to `withdrawn`.

## States

| state | meaning |
|---|---|
{states}

A study that is queued again keeps its last outcome. If the worker finds nothing new, the study
returns to the state that it had before. For that reason, a withdrawn study stays withdrawn when a
PACS routes it again.

## Transitions

Each transition is a function of the same name in `node/storage/lifecycle.py`, the only module that
writes a study's state. If a transition is asked for in a state that is not listed here, it is
ignored, and the log says so. A new image is accepted in every state.

| transition | when it happens | from | to |
|---|---|---|---|
{transitions}

Two things can happen while a worker analyses a study:

- If more images arrive, the worker's results are dropped, and the study is analysed again.
- If the worker's claim runs out, the study is `receiving` until another worker claims it. If no
  other worker has, the first worker may still finish.
"""
REASONS = """\
# Reason codes

{generated}

Each study has a [state](lifecycle.md), and reasons that explain it. `hyoid status` and the console
show each reason's sentence, followed by what to do.

For scripts, each study in `hyoid status --json` has these keys. Test the codes, because the
sentences may change from one release to the next.

| key | value |
|---|---|
| `reason` | the sentences, as one text |
| `remedy` | what to do, as one text. It is empty if no action is needed |
| `codes` | the list of codes, the most urgent first |
| `reasons` | one object for each reason, with its `code` and its parameters |

Words in *italics* below are parameters. No reason holds a patient's name or ID. A reason that was
recorded before reasons had codes keeps its original words, and any advice in them, as `uncoded`.
{sections}"""


def pages() -> dict[Path, str]:
    states = "\n".join(f"| `{state}` | {MEANINGS[state]} |" for state in StudyState)
    transitions = "\n".join(row for each in Transition for row in transition_rows(each))
    return {
        DOCS / "reference/lifecycle.md": LIFECYCLE.format(
            generated=GENERATED, states=states, transitions=transitions
        ),
        DOCS / "reference/reasons.md": REASONS.format(
            generated=GENERATED, sections="".join(reason_lines())
        ),
        DOCS / "images/lifecycle.svg": "\n".join(diagram()) + "\n",
    }


def transition_rows(transition: Transition) -> Iterator[str]:
    """One row for each group of states that lead to the same states."""
    name, groups = transition.name.lower(), defaultdict(list)
    for source in (each for each in StudyState if each in TRANSITIONS[transition]):
        targets = TRANSITIONS[transition][source]
        is_shared = list(TRANSITIONS[transition].values()).count(targets) > 1
        stays = targets == {source} and not is_shared
        groups["no change" if stays else listed(targets)].append(source)
    when = (inspect.getdoc(getattr(lifecycle, name)) or "").splitlines()[0]
    first_cells = f"`{name}` | {when}"
    for targets_cell, sources in groups.items():
        yield f"| {first_cells} | {listed(sources)} | {targets_cell} |"
        first_cells = " | "


def listed(states: Collection[StudyState]) -> str:
    if len(states) == len(StudyState):
        return "any state"
    return ", ".join(each for each in StudyState if each in states)


def reason_lines() -> Iterator[str]:
    for code in Code:
        if code in SECTIONS:
            yield f"\n## {SECTIONS[code]}\n\n| code | sentence | what to do |\n|---|---|---|\n"
        sentence = re.sub(r"\{(\w+)\}", r"*\1*", code.sentence)
        yield f"| `{code.key}` | {sentence} | {code.remedy} |\n"


def diagram() -> Iterator[str]:
    yield (
        '<svg xmlns="http://www.w3.org/2000/svg" width="810" height="345" viewBox="0 0 810 345" '
        'font-family="sans-serif" font-size="13" text-anchor="middle">\n'
        '<marker id="head" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" '
        'orient="auto"><path d="M0 0L8 4L0 8Z" fill="#444"/></marker>\n'
        '<rect width="810" height="345" fill="white"/>'
    )
    yield arrow("M90 70V142", "arrive", 115, 105)
    for source, name, target, path, (x, y) in ARROWS:
        if target not in TRANSITIONS[Transition[name.upper()]][StudyState(source)]:
            raise ValueError(
                f"The diagram is wrong: {name} does not lead from {source} to {target}."
            )
        yield arrow(path, name, x, y)
    for state in StudyState:
        x, y = BOXES[state]
        yield (
            f'<rect x="{x - BOX_WIDTH // 2}" y="{y - BOX_HEIGHT // 2}" width="{BOX_WIDTH}" '
            f'height="{BOX_HEIGHT}" rx="8" fill="#e8eef7" stroke="#35568a"/>'
            f'<text x="{x}" y="{y + 5}" font-size="15">{state}</text>'
        )
    yield "</svg>"


def arrow(path: str, label: str, x: int, y: int) -> str:
    return (
        f'<path d="{path}" fill="none" stroke="#444" stroke-width="1.3" marker-end="url(#head)"/>'
        f'<text x="{x}" y="{y}" fill="#444">{label}</text>'
    )


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content)
