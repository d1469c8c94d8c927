"""Divides a text into passages: the answers to a checklist's questions, and sentences of prose."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from handlers.clinical.terms import pattern
from handlers.clinical.text.facts import corrections
from handlers.clinical.text.facts.checklist import Item, labels_in
from handlers.clinical.text.facts.sections import Section
from handlers.clinical.text.sentences import REACH, SENTENCE_END, Span


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A sentence, or a label's answer, with its place in the text."""

    text: str
    section: Section
    label: Item | None = None
    question: str = ""
    """The label as it is written."""
    specimen: str = ""
    """The heading of the specimen that it describes, such as "B. Left neck, dissection"."""
    part: int = 0
    """Changes with each specimen, and with each checklist."""
    paragraph: int = 0
    is_in_a_report: bool = False
    is_correction: bool = False
    is_imaging: bool = False

    @property
    def is_synoptic(self) -> bool:
        is_final = self.section not in (Section.GROSS, Section.FROZEN)
        return self.label is not None and self.is_in_a_report and is_final

    @property
    def is_added(self) -> bool:
        """It was written after the report itself."""
        return self.section == Section.ADDENDUM or self.is_correction

    @property
    def whole(self) -> str:
        return f"{self.question}: {self.text}" if self.question else self.text

    def but(self, **changes: object) -> "Passage":
        """Like `dataclasses.replace`, but faster, as a long text has thousands of passages."""
        changed = object.__new__(Passage)
        vars(changed).update(vars(self), **changes)
        return changed

    def span(self, found: re.Match[str]) -> Span:
        start, end = found.span()
        before = self.text[max(0, start - REACH) : start]
        return Span(before=before, text=found[0], after=self.text[end : end + REACH])


_MARKER = r"(?:(?i:part|specimen) \w{1,2} ?[.):-]|\(?(?:[A-Z]|\d\d?) ?[.):](?!\d))"
_PROCEDURE = (
    r"biops(?:y|ies)|excision|ectomy|resection|dissection|\bFNA\b|aspirat\w+|\blevels? [IV\d]"
)
_SPECIMEN = re.compile(rf"-? ?(?P<marker>{_MARKER})? ?(?P<name>[^:]{{3,160}}?)(?:: ?| - |$)")
_NAMES_A_SPECIMEN = pattern(
    _PROCEDURE, r"margin|\bnodes?\b|neck|tongue|laryn|tonsil|mouth|skin|thyroid|tissue|cord\b"
)
_ENDS_IN_A_PROCEDURE = pattern(r", (?:[\w-]+ ){0,2}\w*(?:biopsy|excision|ectomy|section)$")
_IS_A_RESULT = pattern(
    r"carcinoma|\bSCC\b|identified|negative|positive|free|present|invasion|benign|involv|\bno\b",
    r"\b(?:is|are|was|see|shows?|clear)\b|\d ?[cm]m\b|\d/\d|closest|distance",
)
_BARE_ANSWER = pattern(
    r"\W*(?:present|absent|not identified|yes|no|left|right|\d+|G[1-4X]\b.*)\W*$"
)
_SUBHEADING = pattern(r"\W*invasive (?:carcinoma|tumou?r):?")
_DEFINITION = pattern(r"\W{0,3}[yr]?[cp]?[TNM][0-4Xil]s?[a-d]? ?[:(-] ?[a-z]{2}")
_HEADERS = (
    Item.OTHER,
    Item.MARGIN,
    Item.NODE_STATUS,
    Item.STAGE,
    Item.PROCEDURE,
    Item.EXTENT,
)
_SELF_EXPLAINING = (Item.MARGIN, Item.T, Item.N, Item.M, Item.HISTOLOGY, Item.GRADE)
_ONCE_A_TUMOUR = (Item.PROCEDURE, Item.SITE, Item.HISTOLOGY)
_CHECKLIST_TITLE = re.compile(
    r"(?![^:]*(?:INVA|INVOL|EXTEN))[A-Z ,]{0,20}(?:THYROID|SKIN|LUNG|LARYNX|PHARYNX|CAVITY)"
    r"[A-Z ]*(?::|$)"
)


_RELEVANT = re.compile(
    r"carcinom|cancer|tumou?r|scc|oma\b|margin|node|invasi|cord|vocal|p16|hpv|stag|mass\b|lesion"
    r"|cartilag|\b(?:ca|pni|lvs?i|ene|ec[es]|doi|t?v[cf]s?|lns?|npc|r[01]|g[1-3]|pn[01])\b"
    r"|[tn][0-4]|\d ?[cm]m"
    r"|diff|extra|\d/\d|ulcer|laryn|neural|primary|malignan|grade|mohs|smear|ectomy|excis|biops"
    r"|polyp|size|dimension|depth|nerve|vessel|metasta|mets\b"
)


def is_relevant(text: str) -> bool:
    """Whether it has any word that a fact could be read from."""
    return bool(_RELEVANT.search(text.lower()))


def passages_in(lines: list[tuple[Section, str]], is_report: bool) -> Iterator[Passage]:
    return _Splitter(is_report).split(lines)


def _is_a_list_item(line: str, following: str) -> bool:
    """In a list of findings, "- Perineural invasion" is not a question for the next to answer."""
    is_answered = not following.startswith("- ") or _BARE_ANSWER.match(following)
    return line.startswith("- ") and ":" not in line and not is_answered


class _Splitter:
    """Keeps track of the specimen and the checklist that each line is in."""

    def __init__(self, is_report: bool) -> None:
        self._place = Passage(text="", section=Section.BODY, is_in_a_report=is_report)
        self._asked: set[Item] = set()
        self._waiting: Passage | None = None
        """A label whose answer may be on the next line."""
        self._is_in_columns = False
        self._labels_in = cache(labels_in)

    def split(self, lines: list[tuple[Section, str]]) -> Iterator[Passage]:
        for number, (section, line) in enumerate(lines):
            if section != self._place.section:
                self._new_part("", section)
            if line:
                following = lines[number + 1][1] if number + 1 < len(lines) else ""
                yield from self._line(line, following)
            elif not self._waiting:
                self._place = self._place.but(paragraph=number)

    def _new_part(self, specimen: str, section: Section) -> None:
        is_correction = section == Section.CORRECTION
        self._place = replace(
            self._place,
            section=section,
            specimen=specimen,
            part=self._place.part + 1,
            is_correction=is_correction,
        )
        self._asked, self._waiting, self._is_in_columns = set(), None, False

    def _line(self, line: str, following: str) -> Iterator[Passage]:
        place = self._place
        if corrections.is_announced(line):
            line = corrections.without_old_values(line)
            self._place = replace(place, is_correction=True)
        elif place.is_correction:
            line = corrections.without_old_values(line)
        is_a_form = place.is_in_a_report and (place.section == Section.CHECKLIST or self._asked)
        labels = self._labels_in(line, bool(is_a_form))
        if labels and _is_a_list_item(line, following):
            labels = [each for each in labels if each[2] < len(line)]
        is_numbered = len(self._asked) > 2 and line[0].isdigit()
        is_labelled = bool(labels) and labels[0][1] <= (4 if is_numbered else 2)
        if self._waiting and self._waiting.label == Item.MARGIN and _SUBHEADING.fullmatch(line):
            return
        if place.is_in_a_report and not is_labelled and (end := self._heading_end(line)):
            self._new_part(line[:end].strip(" :-"), place.section)
            yield replace(self._place, text="")
            line = line[end:]
            labels = labels_in(line, False)
        lead = line[: labels[0][1]] if labels else line
        if re.search(r"\w{2}|^\W*\d\W*$", lead) and not (labels and len(lead) < 5):
            waiting, self._waiting = self._waiting, None
            if (
                waiting
                and not labels
                and _BARE_ANSWER.match(lead)
                and _BARE_ANSWER.match(following)
            ):
                lead = "indeterminate"  # the form's options, without the marks that chose one
            is_unsure = self._is_in_columns and waiting and waiting.label not in _SELF_EXPLAINING
            yield from self._sentences(lead, None if is_unsure else waiting)
        ends = [start for _, start, _ in labels[1:]] + [len(line)]
        for (label, start, answer), end in zip(labels, ends, strict=False):
            yield from self._entry(label, line[start:answer].strip(" :=-+?"), line[answer:end])

    def _entry(self, label: Item, question: str, answer: str) -> Iterator[Passage]:
        waiting = self._waiting
        if waiting and waiting.label == Item.SIZE and label == Item.BARE_SIZE:
            label, question, waiting = Item.SIZE, f"{waiting.question}: {question}", None
        elif waiting and label == Item.BARE_SIZE:
            label = Item.OTHER
        elif label in _ONCE_A_TUMOUR and label in self._asked and len(self._asked) > 3:
            self._new_part("", self._place.section)
        self._asked.add(label)
        entry = self._place.but(label=label, question=question)
        if re.search(r"[\w+-]", answer):
            self._waiting, self._is_in_columns = None, False
            yield from self._sentences(answer, entry)
        else:
            # After two questions in a row, the next line may answer either of them.
            is_second = waiting and waiting.label not in (*_HEADERS, label)
            self._is_in_columns = bool(waiting) and (self._is_in_columns or bool(is_second))
            self._waiting = entry

    def _sentences(self, text: str, entry: Passage | None) -> Iterator[Passage]:
        """The first sentence is the answer to `entry`. A category's definition is one sentence."""
        ends = (
            [] if _DEFINITION.match(text) else [each.end() for each in SENTENCE_END.finditer(text)]
        )
        if entry:
            ends = [end for end in ends if text[end - 1] != ";" or entry.label == Item.STAGE]
        for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
            sentence = " ".join(text[start:end].split())
            if sentence and (entry or self._place.is_in_a_report or is_relevant(sentence)):
                yield (entry or self._place).but(text=sentence)
                entry = None

    def _heading_end(self, line: str) -> int:
        """Where the specimen's heading ends, or 0 if the line does not start with one."""
        if title := _CHECKLIST_TITLE.match(line):
            return 0 if self._waiting else title.end()
        if not (found := _SPECIMEN.match(line)):
            return 0
        if found["marker"] and _ENDS_IN_A_PROCEDURE.search(found["name"]):
            return found.end()
        if _IS_A_RESULT.search(found["name"]):
            return 0
        if found["marker"]:
            return found.end() if _NAMES_A_SPECIMEN.search(found["name"]) else 0
        is_named = re.search(rf"(?i){_PROCEDURE}", found["name"]) and not self._waiting
        is_a_heading = ":" in found[0] or ("," in found[0] and not found[0].endswith("."))
        is_a_level = re.match(r"(?i)\W*(?:left |right )?levels?\b", line)
        is_free = self._place.section != Section.CHECKLIST and not is_a_level
        return found.end() if is_named and is_a_heading and is_free else 0
