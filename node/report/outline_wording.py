"""The words for outlines. The summary, the pictures, the console and the command line share them.

A picture may show a structure's `title`, and never its `name`, which a person may have typed.
"""

from collections.abc import Sequence
from itertools import accumulate

from handlers.contract.finding import counted
from models.segmenter.settings import Role
from node.base.printable import printable
from node.report.outline_entry import KeyImage, OutlinesEntry, StructureEntry

MOST_SHOWN = {Role.PRIMARY: 3, Role.NODE: 5}
"""How many lesions get a key image, and a row on the summary page."""
MOST_NEIGHBOURS, LONGEST_NAME, LONGEST_LIST = 3, 48, 150
NAME_ENDING = 6
"""A shortened name keeps this many of its last characters, as they often give the side."""
LESION_NOUNS = {Role.PRIMARY: "primary tumour", Role.NODE: "node"}
AXES, NEAREST = "Long × short", "Nearest"  # noqa: RUF001
CUT_OFF = "≥ marks an outline that reaches the edge of what was read, so it may be larger."


def plain(text: str) -> str:
    """A name from a file, on one short line and with no control characters."""
    line = " ".join(printable(text).split())
    if len(line) <= LONGEST_NAME:
        return line
    return f"{line[: LONGEST_NAME - NAME_ENDING - 1]}…{line[-NAME_ENDING:]}"


def mm(length: float) -> str:
    return f"{length:.1f} mm"


def _at_least(structure: StructureEntry) -> str:
    return "≥ " if structure.is_cut_off else ""


def axes(structure: StructureEntry) -> str:
    long, short = structure.long_axis_mm, structure.short_axis_mm
    return f"{_at_least(structure)}{long:.1f} × {mm(short)}"  # noqa: RUF001


def craniocaudal(structure: StructureEntry) -> str:
    return _at_least(structure) + mm(structure.craniocaudal_mm)


def volume(structure: StructureEntry) -> str:
    ml = structure.volume_ml
    return f"{_at_least(structure)}{ml:.1f} mL" if ml >= 1 else f"{_at_least(structure)}{ml:.2g} mL"


def title(structure: StructureEntry) -> str:
    return plain(structure.title) + (" (implausible)" if structure.is_implausible else "")


def heading(structure: StructureEntry) -> str:
    """Such as "Node 2, left"."""
    return ", ".join(filter(None, (title(structure), structure.side)))


def image_of(key: KeyImage) -> str:
    if key.instance_number is None:
        return f"z = {mm(key.z_mm)}"
    return f"image {key.instance_number}" + (f", frame {key.frame}" if key.frame else "")


def midline(structure: StructureEntry) -> str:
    return {True: "crosses", False: "not crossed", None: "unknown"}[structure.crosses_midline]


def neighbours(structure: StructureEntry, most: int = MOST_NEIGHBOURS) -> list[str]:
    """The nearest structures. The distance comes first, so that a long name cannot cut it off."""
    gaps = list(structure.distances_mm.items())
    lines = [f"{mm(gap) + ' from' if gap else 'touches'} {plain(to)}" for to, gap in gaps[:most]]
    if unlisted := sum(not gap for _, gap in gaps[most:]):
        lines[-1] = f"touches {unlisted + 1} more structures"
    return lines


def nearest(structure: StructureEntry) -> str:
    return ", ".join(neighbours(structure))


def greatest(structure: StructureEntry) -> str:
    """Empty unless the lesion is longer in an oblique direction than the other sizes show."""
    shown = max(structure.long_axis_mm, structure.craniocaudal_mm)
    length = _at_least(structure) + mm(structure.greatest_mm)
    return f"greatest dimension {length}" if structure.greatest_mm > shown else ""


def cells(structure: StructureEntry) -> dict[str, str]:
    """A lesion's row in the table, by the heading of each column."""
    return {
        "Lesion": title(structure),
        "Side": structure.side or "unknown",
        AXES: axes(structure),
        "Craniocaudal": craniocaudal(structure),
        "Volume": volume(structure),
        "Image": image_of(structure.key_image).removeprefix("image "),
        "Midline": midline(structure),
        NEAREST: nearest(structure),
    }


def table(lesions: Sequence[StructureEntry]) -> list[dict[str, str]]:
    """Without any column that is empty."""
    rows = list(map(cells, lesions))
    return [{k: v for k, v in row.items() if any(each[k] for each in rows)} for row in rows]


def anatomy_table(anatomy: Sequence[StructureEntry]) -> list[dict[str, str]]:
    return [
        {"Structure": plain(each.title), "Side": each.side or "unknown", "Volume": volume(each)}
        for each in anatomy
    ]


def lesion_line(structure: StructureEntry) -> str:
    parts = [
        axes(structure),
        f"craniocaudal {craniocaudal(structure)}",
        greatest(structure),
        volume(structure),
        image_of(structure.key_image),
        "crosses the midline" if structure.crosses_midline else "",
        nearest(structure),
    ]
    return f"{heading(structure)}: {', '.join(filter(None, parts))}"


def lesion_in_a_sentence(structure: StructureEntry) -> str:
    sizes = f"{axes(structure)} axially, {craniocaudal(structure)} craniocaudally"
    parts = heading(structure), sizes, volume(structure)
    return ", ".join(parts) + (", crosses the midline" if structure.crosses_midline else "")


def shown_lesions(entry: OutlinesEntry) -> list[StructureEntry]:
    return [each for role, most in MOST_SHOWN.items() for each in entry.of(role)[:most]]


def lesions_left_out(entry: OutlinesEntry) -> str:
    more = [
        counted(len(entry.of(role)) - most, f"more {noun}")
        for (role, most), noun in zip(MOST_SHOWN.items(), ("tumour outline", "node"), strict=True)
        if len(entry.of(role)) > most
    ]
    return f"Not listed here: {' and '.join(more)}. See the structured report." if more else ""


def headline(entry: OutlinesEntry) -> str:
    """The finding in a few words."""
    primaries, nodes = entry.counted(Role.PRIMARY), entry.counted(Role.NODE)
    parts = [f"{heading(each)}, {axes(each)}" for each in primaries[:1]]
    counts = {
        "smaller tumour outline": len(primaries[1:]),
        "node": len(nodes),
        "implausible outline": len(entry.lesions) - len(primaries) - len(nodes),
    }
    parts += [counted(count, noun) for noun, count in counts.items() if count]
    if not parts and entry.anatomy:
        parts.append(f"{counted(len(entry.anatomy), 'anatomical structure')} outlined")
    if entry.unmeasured:
        parts.append("some lesions were not measured or not counted")
    return "; ".join(parts) or "Nothing was outlined"


def node_count(entry: OutlinesEntry) -> str:
    if not (nodes := entry.counted(Role.NODE)):
        return ""
    sides = [
        side if count == len(nodes) else f"{count} {side}"
        for side in ("left", "right", "midline")
        if (count := sum(each.side == side for each in nodes))
    ]
    where = f" ({', '.join(sides)})" if sides else ""
    short = _at_least(nodes[0]) + mm(nodes[0].short_axis_mm)
    largest = "largest short axis" if len(nodes) > 1 else "short axis"
    return f"{counted(len(nodes), 'node')} outlined{where}, {largest} {short}"


def absence(entry: OutlinesEntry) -> str:
    """A lesion that was not outlined must never pass for one that is not there."""
    if entry.unmeasured:
        return entry.unmeasured
    if entry.source:  # one contour may hold both the tumour and nodes
        lacking = [] if entry.lesions else list(LESION_NOUNS)
    else:
        sought = {*entry.not_outlined.values(), *(each.role for each in entry.lesions)}
        lacking = [role for role in LESION_NOUNS if role in sought and not entry.counted(role)]
    if lacking:
        what = " or ".join(LESION_NOUNS[role] for role in lacking)
        return f"No {what} was outlined. That does not mean that there is none."
    return "" if entry.structures else "This does not mean that the scan is normal."


def anatomy_outlined(entry: OutlinesEntry) -> str:
    """Never "normal anatomy", which would read as a finding."""
    found = [plain(each.title) for each in entry.anatomy]
    return f"Anatomy outlined: {_some(found)}." if found else ""


def anatomy_not_outlined(entry: OutlinesEntry) -> str:
    missed = [plain(name) for name, role in entry.not_outlined.items() if role == Role.ANATOMY]
    return f"Not outlined: {_some(missed)}." if missed and entry.source is None else ""


def credit(entry: OutlinesEntry) -> str:
    return f"Contours from {entry.source.credit}." if entry.source else ""


def _some(names: Sequence[str]) -> str:
    count = sum(end <= LONGEST_LIST for end in accumulate(len(name) + 2 for name in names))
    more = f", and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(names[:count]) + more
