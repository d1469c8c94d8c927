"""The one reader of clinical text."""

from dataclasses import dataclass
from datetime import date

from handlers.clinical.chart import METASTASIS, Fact, Therapy
from handlers.clinical.text.sentences import Mention, Sentences, TooManyMentionsError
from handlers.clinical.text.spread import spread_in
from handlers.clinical.text.tnm import TnmRun, runs_in
from handlers.clinical.text.treatment import treatments_in


@dataclass(frozen=True)
class TextReading:
    runs: list[TnmRun]
    """Every TNM in it, whoever's it is."""
    mentions: list[Mention]


def read_text(text: str, written: date | None = None) -> TextReading:
    """`written` is the day of the note, against which its dates are past or future."""
    sentences = Sentences(text)
    try:
        runs = runs_in(sentences)
        mentions = [*treatments_in(sentences, runs, written), *spread_in(sentences, runs)]
    except TooManyMentionsError:
        unread = ((Fact.TREATMENT, Therapy.UNSPECIFIED), (Fact.SPREAD, METASTASIS))
        runs = []
        mentions = [Mention(fact=f, value=v, is_certain=False, quotation="") for f, v in unread]
    return TextReading(runs, mentions)
