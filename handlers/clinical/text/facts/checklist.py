"""Finds the labels of the CAP, ICCR and RCPath checklists in a line, as laboratories word them."""

import re
from enum import Enum

from handlers.clinical.terms import pattern

_TUMOUR = r"tumou?r"
_NODES = r"(?:regional )?(?:lymph )?nodes?(?:\(s\))?"
_NUMBER = r"(?:total )?(?:number(?:ed)?|no\.?|#)(?: of)?"
_WITH_TUMOUR = rf"(?:involved|positive|with (?:{_TUMOUR}|metasta\w+|carcinoma))"
_CATEGORY = r"(?:category|stage|classification)(?:, pathologic)?"


class Item(Enum):
    """A question on a checklist, with the pattern of its wordings."""

    OTHER = (
        r"specimen (?:size|integrity|dimensions?)|received|additional [\w ]{4,30}?"
        rf"|{_TUMOUR} (?:focality|description|thickness|necrosis|border|bed margin orientation)"
        r"|(?:(?:closest|involved) |specify )(?:specimen )?margins?(?:\(s\))?[\w ,]{0,30}?"
        r"|distance (?:of|from|to) [\w ()]{4,60}?|(?:worst )?pattern of invasi[\w ]{2,10}?"
        r"|(?:size|laterality|location|site|level)(?:\(s\))? of (?:the )?(?:largest|lymph|involved"
        r"|positive|nod|metast)[\w ]{0,40}?|nodal site[\w ()]{0,20}?|largest [\w ]{4,40}?"
        r"|treatment effect|neoadjuvant therapy|bone invasion|distant site[\w ()]{0,30}?"
        r"|transglottic(?: extension)?|extent of (?:perineural|extranodal|ene)[\w ]{0,12}?"
    )
    PROCEDURE = r"(?:operative |surgical )?procedures?|specimen(?: type|s|\(s\))?|operation"
    SPECIMEN_SIDE = r"specimen laterality"
    SIDE = rf"(?:{_TUMOUR} )?(?:laterality|side)"
    SITE = (
        rf"(?:primary )?(?:{_TUMOUR} |primary |anatomic(?:al)? )?(?:sub)?site(?:\(s\)| of \w+)?"
        rf"|{_TUMOUR} location(?:/segment)?"
    )
    GRADE = rf"(?:{_TUMOUR} )?(?:histologic(?:al)? )?(?:{_TUMOUR} )?(?:grade|differentiation)"
    HISTOLOGY = (
        rf"(?:{_TUMOUR} )?histologic(?:al)? (?:{_TUMOUR} )?type(?: of {_TUMOUR}|/\w+)?"
        rf"|{_TUMOUR} type"
    )
    SIZE = (
        rf"(?:(?:maximum|maximal|greatest|invasive|primary) )?{_TUMOUR} (?:size|dimensions?"
        rf"|diameter)|size of (?:the )?(?:primary )?{_TUMOUR}"
    )
    BARE_SIZE = r"size|(?:maximum|greatest) (?:diameter|dimension)"
    DEPTH = rf"(?:{_TUMOUR} |maximum )?depth of invasion|doi|invasion depth|depth(?=:| \()"
    EXTENT = (
        rf"(?:microscopic )?{_TUMOUR} (?:extent|extension|invasion)|extent of (?:invasion"
        rf"|{_TUMOUR})"
        rf"|structures involved(?: by {_TUMOUR})?"
    )
    CARTILAGE = r"(?:thyroid |cricoid |laryngeal )?cartilage (?:invasion|involvement)"
    PERINEURAL = (
        r"(?:intra ?-?)?peri-?neural (?:invasion|infiltration)|pni|(?:nerve|neural) invasion"
        r"|perineural(?=:)"
    )
    LYMPHOVASCULAR = (
        r"(?:lymph(?:o|atic)?[ -]?(?:and ?/ ?or |/ ?)?vascular|angio-?lymphatic"
        r"|venous ?/ ?lymphatic"
        r"|vascular(?: ?/ ?lymphatic)?|lymphatic)(?: \([^()]{0,25}\))?(?: space)? invasion|lvs?i"
        r"|vascular(?=:)"
    )
    EXTRANODAL = (
        r"(?:lymph nodes, ?)?extra-?(?:nodal|capsular) (?:extension|spread)"
        rf"(?: of (?:nodal {_TUMOUR}|lymph node metastases)| status)?|ene|ec[es]"
    )
    IN_SITU_MARGIN = (
        rf"(?:specimen |{_TUMOUR} bed )?margins?(?: status)? for (?:non-?invasive|in.situ"
        r"|high.grade"
        r"|dysplasia|carcinoma in)[\w /-]{0,40}?|(?:carcinoma )?in.situ(?:[ /][\w /-]{0,25}?)?"
    )
    BED_MARGIN = (
        rf"(?:{_TUMOUR} bed|separately submitted)(?: \([\w ]{{0,25}}\))? margins?(?: status)?"
        r"(?: for invasive \w+)?"
    )
    MARGIN = (
        r"(?:specimen |surgical |resection |excision |final |overall ){0,2}margin(?:s|\(s\))?"
        r"(?: status| involvement)?(?:(?: for|,| -) invasive(?: \w+)?)?"
        rf"|(?:positive margins?|margins? (?:involved|positive)|{_TUMOUR} at margins?)(?=[:?])"
    )
    POSITIVE_NODES = (
        rf"{_NUMBER}(?: {_NODES})? {_WITH_TUMOUR}(?: {_NODES})?"
        rf"|(?:total )?(?:{_NODES} {_WITH_TUMOUR}"
        rf"|(?:positive|involved) {_NODES})"
    )
    EXAMINED_NODES = (
        rf"(?:{_NUMBER}(?: {_NODES})?|(?:total )?{_NODES}) (?:examined|identified|retrieved|found)"
        rf"|total (?:number of )?{_NODES}"
    )
    T = (
        rf"primary {_TUMOUR}(?= ?\(p?T\))|(?:pathologic(?:al)? "
        rf"|[yr]{{0,2}}[cp])?T[ -]{_CATEGORY}|y?(?-i:pT|PT)"
    )
    N = rf"{_NODES}(?= ?\(p?N\))|(?:pathologic(?:al)? |[yr]{{0,2}}[cp])?N[ -]{_CATEGORY}|y?pN"
    M = (
        r"distant metastas[ie]s(?= ?\(p?M\))"
        rf"|(?:pathologic(?:al)? |[yr]{{0,2}}[cp])?M[ -]{_CATEGORY}|pM"
    )
    NODE_STATUS = rf"{_NODES}(?: status|,? {_WITH_TUMOUR} ?/ ?(?:total|examined))?"
    DESCRIPTORS = r"tnm descriptors?|modified classification"
    STAGE = (
        r"(?:ajcc |uicc |final |overall |pathologic(?:al)? |p?tnm ){0,3}"
        r"(?:stag(?:e|ing)(?: classification| group(?:ing)?)?|p?tnm(?: classification)?)"
    )
    P16 = r"(?:hpv status by )?p16(?:ink4a)?(?: (?:by|ihc|immuno\w+|status|expression|result)){0,3}"
    HPV = (
        r"(?:(?:high.risk|hr)[ -])?(?:hpv|human papilloma ?virus(?: \(hpv\))?)(?:[ -](?:by|status"
        r"|dna|m?rna|e6/e7|ish|pcr|in.situ hybridi[sz]ation|testing|result)){0,4}"
    )


_LABEL = pattern(
    r"(?<![\w/(-])(?=[a-z#])(?:"
    + "|".join(f"(?P<{label.name}>{label.value})" for label in Item)
    + r")(?: ?\([^()]{0,70}\)){0,2}(?: ?[:=?] ?|  +| - |;?$)"
)
_UNSEPARATED = pattern(
    r"[-+ ]{0,3}(?:"
    + "|".join(f"(?P<{label.name}>{label.value})" for label in Item if label != Item.OTHER)
    + r")(?: ?\([^()]{0,70}\)){0,2} (?=(?-i:[A-Z][a-z]|G\d|y?p[TNM])|\d|present$|absent$|not \w+$)"
)
_BULLET = re.compile(r"[-+ ]{0,3}(?:\(?\w{1,2}[.)] ?)?")
_LONGEST_LABEL = 130
# These words are labels only at the start of a phrase: "Deep margin: clear" is about one margin.
_PLAIN_WORDS = pattern(
    r"margins?\b|site|side|size|grade|stage|(?:lymph )?nodes?|laterality|in.situ"
)
_GOES_ON = pattern(r"\b(?:no|or|and|of|for|with|without|to|the|prior|previous|clinical) $")
_QUALIFIER = pattern(
    r"\b(?:deep|mucosal|bone|tissue|closest|\w+ior|lateral|medial|peripheral|node|nodal"
    r"|dissection|neck|biopsy|deposit|donor) $"
)


def is_a_label(words: str) -> bool:
    """Whether a table's cell is a label and nothing else."""
    return len(words) < _LONGEST_LABEL and ":" not in words and bool(_LABEL.fullmatch(words))


def labels_in(line: str, is_in_a_checklist: bool) -> list[tuple[Item, int, int]]:
    """Each label, where it starts and where its answer starts."""
    bullet = _BULLET.match(line)
    first = bullet.end() if bullet else 0
    may_have_several = ":" in line or "  " in line or "=" in line
    candidates = _candidates(line) if may_have_several else [_LABEL.match(line, first)]
    found = [
        (Item[str(each.lastgroup)], each.start(), each.end())
        for each in candidates
        if each and (each.start() <= first or _starts_a_phrase(each, line))
    ]
    is_unlabelled = not found or found[0][1] > first
    if is_in_a_checklist and is_unlabelled and (lead := _UNSEPARATED.match(line)):
        rest = [each for each in found if each[1] >= lead.end()]
        return [(Item[str(lead.lastgroup)], 0, lead.end()), *rest]
    return found


def _candidates(line: str) -> list[re.Match[str] | None]:
    """Searches only the words before each separator, because the pattern is slow."""
    found: list[re.Match[str] | None] = []
    start = 0
    for separator in re.finditer(r"[:=] ?|  +| - |$", line):
        if separator.end() > start:
            label = _LABEL.search(
                line, max(start, separator.start() - _LONGEST_LABEL), separator.end()
            )
            found.append(label)
            start = separator.end() if label or ":" in separator[0] else start
    return found


def _starts_a_phrase(label: re.Match[str], line: str) -> bool:
    before, words = line[max(0, label.start() - 24) : label.start()], label[0]
    if not (":" in words or "=" in words or "  " in words):
        return False
    if before.endswith((". ", "; ", ": ", ", ", "  ")):
        return ":" in words or "=" in words or not words.isupper()
    if ":" not in words or _GOES_ON.search(before[-10:]):
        return False
    return not (_PLAIN_WORDS.match(words) and (words[0].islower() or _QUALIFIER.search(before)))
