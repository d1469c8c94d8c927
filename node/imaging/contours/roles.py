"""Decides from an ROI's name whether it is a primary tumour, a node or normal anatomy."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from models.segmenter.settings import Role
from node.config.contours import ContoursSection
from node.imaging.contours.contour_file import Roi
from node.imaging.contours.organs import organ_title

PLANNING = re.compile(
    r"[cpi]tv|igtv|prv|\+\s*\d|\d\s*[mc]m(?![a-z])|margin"
    r"|^(z(?![aeiouyw])|_|body|external|skin|couch|table)"
    r"|(?<![a-z])(opt(?!ic)|(ring|shell|exp|expand\w*|crop\w*|eval|avoid\w*|bolus)(?![a-z]))"
)
"""Volumes that are made for planning. TG-263 starts their names with z or an underscore."""
PLANNING_TYPES = {
    *("PTV", "CTV", "TREATED_VOLUME", "IRRAD_VOLUME", "DOSE_REGION", "CONTROL", "AVOIDANCE"),
    *("EXTERNAL", "SUPPORT", "FIXATION", "BOLUS"),
}

_START, _GAP = r"gtv[\s_.-]*(\d+[\s_.-]*)?", r"[\s_.-]"
_IMAGES = "ct|pt|pet|mri?"
_LEVEL = "(i{1,3}|iv|vi{0,2})[ab]?"
_QUALIFIER = rf"l|r|lt|rt|left|right|{_IMAGES}|{_LEVEL}"
_PRIMARY = "p|t|nx|prim|primary|tumou?r"
_NODE = "n|nd|ln|lns|nodes?|nodal"
"""In nasopharyngeal cancer, GTVnx is the primary tumour and GTVnd is the nodes."""
DEFAULTS = {
    Role.PRIMARY: re.compile(rf"{_START}({_PRIMARY})(l|r|{_IMAGES})?(?![a-z])(?P<rest>.*)"),
    Role.NODE: re.compile(rf"{_START}({_NODE})(l|r|{_IMAGES})?({_LEVEL})?(?![a-z])(?P<rest>.*)"),
}
BARE_GTV = re.compile(rf"gtv(\d|{_GAP}|(l|r|lt|rt|left|right|total|all|{_IMAGES})(?![a-z]))*")
NOT_THE_LESION = re.compile(
    rf"[+&/~]|-\s*(?!\d|({_QUALIFIER})(?![a-z]))\S|gtv|pre(?!l)"
    r"|post.?(op|chemo|ind|rt|tx)|resid|recur|resect|excis|former|prior|(?<![a-z])"
    r"(old|dnu|not|bed|minus|sub|plus|and|test|virtual)(?![a-z])"
)
"""After GTVp or GTVn, these mark a sum, a difference, a part, or a tumour of another time."""
ANOTHER_VERSION = re.compile(
    r"(?<![a-z])([ck]op(y|ie|ia)|alt|backup|bak|orig|prev(?!ert)|obsolete|draft|wrong|delete)"
    r"|(?<![a-z])(te?mp|dnu)(?![a-z])|old(?![a-z])(?<!fold)|pre.?op|post.?(op|chemo)|\(\d\)"
)
"""A training set does not take these, as they would be joined with the final version."""
MARGIN = re.compile(r"_(0[3-9]|1\d|20)$")
"""TG-263's millimetres of expansion. Nodes are often numbered in this way, and tumours are not."""

PRIMARY_CODES = {("SCT", "86049000"), ("SCT", "372087000"), ("SRT", "M-80003")}
"""Primary neoplasm, and primary malignant neoplasm."""
TUMOUR_CODES = {("SCT", "108369006"), ("SRT", "M-8FFFF")}
ABNORMAL_CODES = {("SCT", "49755003"), ("SRT", "M-01000")}
LYMPH_NODE_CODES = {
    *(("SCT", "59441001"), ("SRT", "T-C4000")),
    *(("SCT", "81105003"), ("SRT", "T-C4200")),
}

HARMLESS_WORD = re.compile(r"l|r|lt|rt|left|right|sup|mid|inf|ant|post|med|lat|[a-z]?\d{1,2}")


@dataclass(frozen=True)
class Meaning:
    """What an ROI's name stands for."""

    role: Role
    title: str = ""
    """For anatomy. A picture may show it, so it has no free text from the file."""
    may_include_nodes: bool = False
    """It is a tumour volume that does not say whether it is the primary tumour, nodes or both."""


def meaning_of(roi: Roi, settings: ContoursSection) -> Meaning | None:
    """None for an ROI that is not measured. The hospital's patterns come before the defaults."""
    name = roi.name.casefold()
    if _matching(name, settings.ignore):
        return None
    is_derived = bool(PLANNING.search(name))
    may_be_lesion = not is_derived and roi.interpreted_type not in PLANNING_TYPES
    matches = [
        (pattern, role)
        for role, patterns in (
            (Role.PRIMARY, settings.primary),
            (Role.NODE, settings.node),
            (Role.ANATOMY, settings.anatomy),
        )
        for pattern in _matching(name, patterns)
    ]
    if matches:
        # The most exact pattern wins, so "GTV*" and "GTV_N*" can stand side by side.
        pattern, role = max(matches, key=lambda each: len(re.sub(r"[*?]", "", each[0])))
        if role != Role.ANATOMY:
            return Meaning(role) if may_be_lesion else None
        if pattern.casefold() == name or not (is_derived or "gtv" in name):
            return Meaning(role, organ_title(name) or _title(pattern, name))
    if not settings.use_defaults:
        return None
    name = name.partition("^")[0].strip()  # TG-263 lets any text follow a caret
    if title := organ_title(name):
        return Meaning(Role.ANATOMY, title)
    return _lesion(name, roi) if may_be_lesion else None


def is_an_unread_gtv(roi: Roi, settings: ContoursSection) -> bool:
    """Whether an ROI that has no role may be a lesion all the same."""
    name = roi.name.casefold()
    if _matching(name, settings.ignore) or PLANNING.search(name) or MARGIN.search(name):
        return False
    is_gtv = "gtv" in name or roi.interpreted_type == "GTV"
    return is_gtv and roi.may_have_area and roi.interpreted_type not in PLANNING_TYPES


def _lesion(name: str, roi: Roi) -> Meaning | None:
    if BARE_GTV.fullmatch(name):
        return _coded(roi) or Meaning(Role.PRIMARY, may_include_nodes=True)
    for role, other in ((Role.PRIMARY, _NODE), (Role.NODE, _PRIMARY)):
        if found := DEFAULTS[role].fullmatch(name):
            names_both = re.search(rf"(?<![a-z])({other})(?![a-z0-9])", found["rest"])
            is_margin = role == Role.PRIMARY and MARGIN.search(found["rest"])
            if names_both or is_margin or NOT_THE_LESION.search(found["rest"]):
                return None
            return Meaning(role)
    return None if "gtv" in name else _coded(roi)


def _coded(roi: Roi) -> Meaning | None:
    if roi.codes & LYMPH_NODE_CODES:  # alone, the code may be for a whole nodal level
        return Meaning(Role.NODE) if roi.codes & (ABNORMAL_CODES | TUMOUR_CODES) else None
    if roi.codes & PRIMARY_CODES:
        return Meaning(Role.PRIMARY)
    return Meaning(Role.PRIMARY, may_include_nodes=True) if roi.codes & TUMOUR_CODES else None


def _matching(name: str, patterns: list[str]) -> list[str]:
    return [each for each in patterns if fnmatchcase(name, each.casefold().replace("[", "[[]"))]


def _title(pattern: str, name: str) -> str:
    """The pattern's own words, and from the name only a side, a direction or a small number."""
    words = re.sub(r"[*?_]", " ", pattern).split() or ["Structure"]
    known = set(re.findall(r"[^\W_]+", pattern.casefold()))
    more = [
        w for w in re.findall(r"[^\W_]+", name) if w not in known and HARMLESS_WORD.fullmatch(w)
    ]
    return " ".join([*words, *(each.upper() if len(each) < 3 else each for each in more[:2])])
