"""Tells a pathology report from other notes, and divides each into its sections."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto

from handlers.clinical.terms import pattern


class Section(Enum):
    """The kind of section that a line is in."""

    BODY = auto()
    DIAGNOSIS = auto()
    CHECKLIST = auto()
    COMMENT = auto()
    ADDENDUM = auto()
    CORRECTION = auto()
    GROSS = auto()
    FROZEN = auto()
    REQUEST = auto()
    """What the pathologist was told: the clinical history, and the list of specimens."""
    PAST = auto()
    PLAN = auto()
    IMAGING = auto()
    UNREAD = auto()
    """Explanatory notes, a family history, or a diagnosis that has since been replaced."""


_REPORT_HEADINGS = {
    Section.UNREAD: r"(?:original|previous|prior|superseded|outside|referring) (?:final )?"
    r"(?:diagnosis|report)"
    r"|previously reported(?: as)?|explanatory notes?|references?|disclaimer|methodology"
    r"|(?:\w+ ){0,2}definitions?|(?:assay|test) (?:notes?|information)|interpretive \w+",
    Section.REQUEST: r"(?:clinical|patient|relevant|brief)(?: clinical)? (?:history|hx|information"
    r"|dx"
    r"|details|data|diagnosis|notes?|indications?|summary|impression|features)(?: ?[&/a-z]+ \w+)?"
    r"|history|indications?|(?:pre|post)[\w/-]{0,20} ?(?:op\w* )?(?:diagnosis|dx)|operative \w+s"
    r"|(?:specimens?|tissues?) ?(?:\(s\) ?)?(?:received|submitted)|tissues",
    Section.FROZEN: r"(?:intra-?operative|frozen sections?)(?: frozen section| patholog\w+)?"
    r"(?: (?:consult\w*|diagnos[ie]s|report|results?|interpretation)){0,2}",
    Section.GROSS: r"gross(?: anatomic)?(?: description| examination| findings)?"
    r"|macro(?:scop(?:y|ic))?(?: description| examination| findings)?",
    Section.CHECKLIST: r"(?:[\w/]+ ){0,4}(?:synoptic(?: \w+){0,2}|case summary|checklist|data ?set"
    r"|proforma|reporting guide)(?: ?[-(,][^:]{0,70})?|case synopsis|summary of findings",
    Section.CORRECTION: r"(?:amended|corrected|revised) (?:final )?(?:report|diagnosis)"
    r"|(?:reason for )?(?:amendment|correction)(?: \w+)?",
    Section.ADDENDUM: r"(?:addend(?:um|a)|supplement(?:al|ary) report)(?: [\w#/-]+){0,3}"
    r"(?: \([^()]{0,30}\))?",
    Section.DIAGNOSIS: r"(?:final |(?:histo)?patholog\w+ |microscopic |histologic\w* ){0,2}"
    r"diagnos[ie]s(?: ?\([^()]{0,40}\))?|pathologic interpretation"
    r"|conclusions?|summary|final report",
    Section.COMMENT: r"comments?|micro(?:scop(?:y|ic))?(?: description| examination| findings)?"
    r"|histology(?=:?$)|immunohistochemistry|(?:special|ancillary) studies",
}
_NOTE_HEADINGS = {
    Section.UNREAD: r"fam(?:ily)? ?(?:\w+ )?(?:history|hx)|fhx?|differential(?: diagnos[ie]s)?|ddx",
    Section.PAST: r"past (?:\w+ ){0,2}(?:history|hx)|p[ms]hx?|(?:medical|surgical) history"
    r"|comorbidities",
    Section.IMAGING: r"imaging|radiology|(?:CT|MRI?|PET)(?:[ /-][\w/-]+){0,4}(?=:)"
    r"|(?:CT|MRI?|PET)(?:[ /-](?:CT|scan|of|the|neck|head|and|chest|with|contrast|[\d/-]+))*",
    Section.CORRECTION: r"correction|amendment",
    Section.PLAN: r"(?:treatment |management )?plan|recommendations?|consent",
    Section.BODY: r"hpi|history of present\w* \w+|assessment(?: ?(?:and|&|/) ?plan)?|impression"
    r"|a/p|(?:physical )?exam(?:ination)?|diagnosis|(?:histo)?pathology|histology|addendum"
    r"|social history|oncolog\w+ history",
}


def _headings(names: Mapping[Section, str]) -> re.Pattern[str]:
    named = "|".join(f"(?P<{section.name}>{words})" for section, words in names.items())
    return pattern(rf"[\W\d]{{0,4}}(?:{named})(?: ?:| -(?= )|\W{{0,4}}$) ?")


_IN_A_REPORT, _IN_A_NOTE = _headings(_REPORT_HEADINGS), _headings(_NOTE_HEADINGS)
# A heading in the middle of a line, where the line breaks were lost.
_INLINE = re.compile(
    r"(?<=[^A-Za-z] )(?=(?:[A-Z][A-Za-z-]+ )?(?:DIAGNOSIS|Diagnosis|COMMENT|Comment|ADDENDUM"
    r"|Addendum|HISTORY|History|PMH|FH|HPI|Assessment|ASSESSMENT|Plan|PLAN|Pathology):)"
    r"|(?<=[\w.] )(?=(?:FINAL DIAGNOSIS|Final Diagnosis|GROSS DESCRIPTION|Gross Description"
    r"|CLINICAL (?:HISTORY|DATA)|Clinical History|SYNOPTIC (?:REPORT|DATA)|Synoptic Report)\b)"
)
_REPORT_TITLE = re.compile(
    r"surg(?:ical)? path\w*(?! (?:review|show|reveal|was|is|from|demon))\b|(?:patholog|histolog"
    r"|cytolog)\w* (?:\w+ )?report|gross description"
    r"|(?:patholog\w+|microscopic) (?:diagnosis|description)|final diagnosis|synoptic|case summary"
    r"|^\W{0,4}(?:macroscop|microscop|histopatholog|specimens?\b|frozen section)|reporting guide"
    r"|^\W{0,4}supplement(?:al|ary) report"
    r"|[,(] ?(?:[a-z-]+ ){0,3}[a-z]*(?:biopsy|excision|ectomy|resection|dissection)\)?:",
    re.MULTILINE,
)
_FORMAL_LABEL = re.compile(
    r"histologic(?:al)? (?:tumou?r )?(?:type|grade)|p[tn] category|tumou?r (?:site|later|focal)"
    r"|\(p[tn]\)|margin status|number of (?:lymph )?nodes"
)
_NOTE_TITLE = re.compile(
    r"^\W{0,4}(?:hpi|history of present|assessment\b(?! of)|a/p|plan\b|physical exam|subjective"
    r"|hospital course|dear |interval history|review of systems|medications|an(?:a)?esthesia"
    r"|estimated blood|technique|recommendations?:|(?:[\w&/-]+ ){0,4}(?:(?:clinic|progress|office"
    r"|operative|operation|consult|consultation|visit|follow-up|oncology) (?:note|letter|visit)"
    r"|(?:operative|operation) report|discharge summary|tumou?r (?:board|conference)|mdt)"
    r"(?: \w+){0,2} ?(?:[:(,-]|$))|\. (?:plan|assessment|hpi):",
    re.MULTILINE,
)
_NARRATIVE = re.compile(r"\b(?:he|she|his|her|we|mrs?|year-old|y/?o|presents|seen today|s/p)\b")
_HAS_A_REQUEST = re.compile(r"gross description|macroscop|clinical (?:history|details|information)")
_OF_A_VISIT = re.compile(
    r"\b(?:he|she) (?:is|was|has|had|will|\w+s)\b|seen today|(?:reviewed"
    r"|discussed) with (?:the )?patient\b"
)
_SCAN_TITLE = re.compile(
    r"^\W*(?i:(?:exam\w*|study|procedure): ?)?"
    r"(?:CT|MRI?|PET|US|(?i:ultrasound|radiology report))\b",
    re.MULTILINE,
)
_FINDINGS = re.compile(r"Findings:|FINDINGS|Impression:|IMPRESSION")
_RESUMES = pattern(r"\W{0,3}(?:procedure|specimen|histologic(?:al)? type|(?:[A1][.):] ))")
_BACK_TO_THE_PRESENT = re.compile(
    r"(?:^|(?<=\.) )(?=Now\b|Today\b|On exam"
    r"|(?:(?:He|She|The patient|Patient) (?:now )?p|P)resents\b)"
)
_MICROSCOPIC = pattern(r"histologic|(?:perineural|[\w -]{0,8}vascular) invasion:")
_RESULTS = (Section.DIAGNOSIS, Section.CHECKLIST)


def is_pathology_report(lines: list[str]) -> bool:
    """A clinic note that quotes a report is not one."""
    text = "\n".join(dict.fromkeys(lines)).lower()
    if _NOTE_TITLE.search(text):
        return False
    if not (title := _REPORT_TITLE.search(text)):
        return len(set(_FORMAL_LABEL.findall(text))) > 1 and not _NARRATIVE.search(text)
    if _HAS_A_REQUEST.search(text):
        return True
    return not (_NARRATIVE.search(text, 0, title.start()) or _OF_A_VISIT.search(text))


def is_radiology_report(lines: list[str]) -> bool:
    title = "\n".join([line[:80] for line in lines if line][:8])
    return bool(_SCAN_TITLE.search(title)) and any(_FINDINGS.search(line) for line in lines)


def in_sections(lines: list[str], is_report: bool) -> Iterator[tuple[Section, str]]:
    """Each line without its heading. A heading also gives an empty line."""
    headings = _IN_A_REPORT if is_report else _IN_A_NOTE
    split = [part for line in lines for part in (_INLINE.split(line) if ":" in line else [line])]
    found = [headings.match(line) for line in split]
    has_results = any(each and Section[str(each.lastgroup)] in _RESULTS for each in found)
    section = outer = Section.BODY
    is_brief = has_text = False
    for line, heading in zip(split, found, strict=True):
        named = Section[str(heading.lastgroup)] if heading else None
        if heading and named and not _is_within(section, named, heading[0]):
            outer = section if section in _RESULTS else Section.BODY
            # With no heading to end it, an aside would swallow the results that follow.
            is_brief = _is_an_aside(named, outer, has_results) if is_report else True
            section, line = named, line[heading.end() :]
            has_text = bool(line)
            yield section, ""
            if line and not is_report:
                turn = _BACK_TO_THE_PRESENT.search(line) if section == Section.PAST else None
                yield section, line[: turn.start()] if turn else line
                section = Section.BODY
                if turn:
                    yield section, line[turn.end() :]
                continue
        elif is_brief and has_text and (not line or _ends_an_aside(line, section, is_report)):
            section, is_brief = outer, False
        elif section == Section.GROSS and _MICROSCOPIC.match(line):
            section = Section.CHECKLIST
        has_text = has_text or bool(line)
        yield section, line


def _is_within(section: Section, named: Section, heading: str) -> bool:
    """Checklists have their own "Macroscopic" part, and an addendum its own "Diagnosis"."""
    if section == Section.CHECKLIST:
        return bool(re.fullmatch(r"(?i)\W*m[ai]croscopic\W*", heading))
    is_plain = named in (Section.DIAGNOSIS, Section.COMMENT) and "final" not in heading.lower()
    return section == Section.FROZEN and is_plain and named == Section.DIAGNOSIS and ":" in heading


def _is_an_aside(named: Section, outer: Section, has_results: bool) -> bool:
    is_aside = named in (Section.REQUEST, Section.GROSS, Section.FROZEN)
    is_in_a_checklist = outer == Section.CHECKLIST and named == Section.REQUEST
    return (is_aside and not has_results) or is_in_a_checklist


def _ends_an_aside(line: str, section: Section, is_report: bool) -> bool:
    if section == Section.PAST and _BACK_TO_THE_PRESENT.match(line):
        return True
    return bool(_RESUMES.match(line) if is_report else re.match(r"[A-Z][\w /]{1,30}:", line))
