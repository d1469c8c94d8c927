"""Splits a note into sentences under their headings, and defines what is found in them."""

import re
from bisect import bisect_right
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto

from handlers.clinical.chart import Fact
from handlers.clinical.terms import pattern

REACH = 240
"""How many characters are read on each side of a mention, however long its sentence is."""
MOST_MENTIONS = 3000
"""The limit for one text. More would take many seconds to read."""
LONG_SENTENCE = 200
"""A mention counts once more for each such length of its sentence, which takes longer to read."""
LEAST_LETTERS, LEAST_FOREIGN_WORDS = 12, 2


class TooManyMentionsError(Exception):
    """The text has more than MOST_MENTIONS mentions."""


class Heading(Enum):
    """The kind of section of a note that a sentence is in."""

    PLAN = auto()
    HISTORY = auto()
    FAMILY = auto()
    OTHER = auto()


SENTENCE_END = re.compile(
    r"(?<!\bvs)(?<!\bDr)(?<!\bMr)(?<!\bMrs)(?<!\be\.g)(?<!\bi\.e)[.!?;](?=\s)|\n"
)
# A line that was wrapped goes on in lower case, or ends in a word that no sentence ends in.
_WRAPPED_TO = re.compile(r"[ \t]*(?![yr]{0,2}[cp][TNM]|s/p|h/o)[a-z]{2}(?![^\n]{0,30}:)")
_WRAPPED_FROM = re.compile(
    r"(?:\b(?:of|for|in|to|and|or|with|the|a|an|by|any|metastatic|distant)|,)\s*$", re.IGNORECASE
)
_TITLE = re.compile(r"[\W\d]{0,5}([A-Za-z][A-Za-z /&'-]{1,40}?)\s*(?::|$)")
_HEADINGS = {
    Heading.FAMILY: pattern(r"fam(?:ily)? ?(?:\w+ )?(?:history|hx)|fhx?"),
    Heading.PLAN: pattern(
        r"(?:(?:treatment|management|proposed|mdt|board) )?"
        r"(?:plan|recommendations?|options|decision|outcome|next steps|actions?|goals?)"
        r"(?: discussed| considered)?|planned \w+"
    ),
    Heading.HISTORY: pattern(
        r"(?:past|prior|previous|current) (?:\w+ )?(?:history|hx|treatments?|therap\w+|surger\w+)",
        r"(?:surgical|oncolog\w+|treatment|cancer|radiation) (?:history|hx|summary)|p[ms]hx?",
        r"(?:procedures?|operations?|treatments?) (?:performed|received|given|to date)",
    ),
}
_ENGLISH = frozenset(re.findall(r"\w+", "the of and with is was for to has had are he she no on"))
_FOREIGN = frozenset(
    re.findall(
        r"\w+",
        "der und mit bei nach nicht keine eine einer wurde ist des les une avec pour pas est dans "
        "sans après los las una con por que del fue della che sono dopo het een van niet met voor "
        "não com uma och att inte och jest nie ve bir ile",
    )
)


@dataclass(frozen=True)
class Span:
    """A mention, with the rest of its sentence on each side."""

    before: str
    text: str
    after: str
    previous: str = ""
    following: str = ""
    """The sentences before and after the mention's own."""
    heading: Heading = Heading.OTHER

    @property
    def sentence(self) -> str:
        return self.before + self.text + self.after

    @property
    def quotation(self) -> str:
        return " ".join(self.sentence.split())


@dataclass(frozen=True, kw_only=True)
class Mention:
    """Words which say, or may say, that the patient has been treated or has distant spread."""

    fact: Fact
    value: str
    is_certain: bool = True
    quotation: str = ""
    happened_by: date | None = None
    """The latest day on which it happened, if its sentence gives a date."""
    names_the_site: bool = False
    """Its sentence speaks of the head and neck."""
    follows_another_cancer: bool = False
    """The sentence before it speaks of another cancer."""
    is_neoadjuvant: bool = False


class Sentences:
    """A text divided into sentences. A wrapped line does not end its sentence."""

    def __init__(self, text: str) -> None:
        self.text, self._unwrapped = text, text.replace("\n", " ")
        self._starts = [
            0,
            *(end.end() for end in SENTENCE_END.finditer(text) if not self._is_wrap(end)),
        ]
        self._starts.append(len(text))
        self._headings: list[Heading] = []
        self._mentions = 0

    def span(self, start: int, end: int) -> Span:
        first, last = bisect_right(self._starts, start) - 1, bisect_right(self._starts, end - 1) - 1
        length = min(self._starts[last + 1] - self._starts[first], 2 * REACH)
        self._mentions += 1 + length // LONG_SENTENCE
        if self._mentions > MOST_MENTIONS:
            raise TooManyMentionsError
        return Span(
            before=self._unwrapped[max(self._starts[first], start - REACH) : start],
            text=self._unwrapped[start:end],
            after=self._unwrapped[end : min(self._starts[last + 1], end + REACH)],
            previous=self._sentence(first - 1)[-REACH:].replace("\n", " "),
            following=self._sentence(last + 1)[:REACH].replace("\n", " "),
            heading=self._heading(first),
        )

    def _sentence(self, number: int) -> str:
        is_there = 0 <= number < len(self._starts) - 1
        return self.text[self._starts[number] : self._starts[number + 1]] if is_there else ""

    def _is_wrap(self, end: re.Match[str]) -> bool:
        line_end = self.text[max(0, end.start() - 14) : end.start()].rstrip(" ")
        if end[0] != "\n" or line_end.endswith((".", ":", "\n")):
            return False
        return bool(_WRAPPED_TO.match(self.text, end.end()) or _WRAPPED_FROM.search(line_end))

    def _heading(self, number: int) -> Heading:
        """A plan, or a heading on its own line, lasts until the next. Others last one line."""
        if not self._headings:
            heading, lasts = Heading.OTHER, True
            for sentence in map(self._sentence, range(len(self._starts) - 1)):
                if title := _TITLE.match(sentence.strip()):
                    kinds = (k for k, names in _HEADINGS.items() if names.fullmatch(title[1]))
                    named, is_alone = next(kinds, Heading.OTHER), title.end() == len(title.string)
                    if named != Heading.OTHER or (is_alone and _is_a_title(title)):
                        heading, lasts = named, is_alone or named == Heading.PLAN
                    elif title[0].endswith(":") and not sentence.lstrip()[0].isdigit():
                        heading = Heading.OTHER
                self._headings.append(heading)
                if not lasts and "\n" in sentence:
                    heading = Heading.OTHER
        return self._headings[number]


def _is_a_title(title: re.Match[str]) -> bool:
    return title[0].endswith(":") or title[1].isupper()


def is_english(text: str) -> bool:
    """False only for text that is plainly in another language or script, or is not text."""
    letters = "".join(re.findall(r"[^\W\d_]|[\0\ufffd]", text))
    latin = len(re.findall(r"[A-Za-z]", letters))
    if len(letters) >= LEAST_LETTERS and latin < 0.7 * len(letters):
        return False
    words = re.findall(r"\w+", text.lower())
    foreign = [each for each in words if each in _FOREIGN]
    english = sum(each in _ENGLISH for each in words)
    return len(set(foreign)) < LEAST_FOREIGN_WORDS or len(foreign) <= english
