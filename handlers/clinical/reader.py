"""The one reader of clinical text."""

from dataclasses import dataclass
from datetime import date

from handlers.clinical.mention import Mention
from handlers.clinical.sentences import Sentences
from handlers.clinical.spread_text import spread_in
from handlers.clinical.tnm_text import Run, runs_in
from handlers.clinical.treatment_text import treatments_in


@dataclass(frozen=True)
class TextReading:
    runs: list[Run]
    """Every TNM in it, whoever's it is."""
    mentions: list[Mention]


def read_text(text: str, written: date | None = None) -> TextReading:
    """`written` is the day of the note, against which its dates are past or future."""
    sentences = Sentences(text)
    runs = runs_in(sentences)
    return TextReading(
        runs, [*treatments_in(sentences, runs, written), *spread_in(sentences, runs)]
    )
