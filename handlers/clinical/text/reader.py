"""Reads one clinical text. Notes, and the names of diagnoses, all go through here."""

from dataclasses import dataclass
from datetime import date

from handlers.clinical.chart import METASTASIS, Fact, Therapy
from handlers.clinical.text.sentences import Mention, Sentences, TooManyMentionsError
from handlers.clinical.text.spread import spread_in
from handlers.clinical.text.tnm import TnmRun, runs_in
from handlers.clinical.text.treatment import treatments_in


@dataclass(frozen=True)
class TextReading:
    """Every TNM in a text, whichever tumour it is of, and the mentions of treatment or spread."""

    runs: list[TnmRun]
    mentions: list[Mention]


def read_text(text: str, written: date | None = None) -> TextReading:
    """`written` is the date of the note, which decides whether its dates are past or future."""
    sentences = Sentences(text)
    try:
        runs = runs_in(sentences)
        mentions = [*treatments_in(sentences, runs, written), *spread_in(sentences, runs)]
    except TooManyMentionsError:  # an unread text leaves both facts in doubt
        unread = ((Fact.TREATMENT, Therapy.UNSPECIFIED), (Fact.SPREAD, METASTASIS))
        runs = []
        mentions = [Mention(fact=f, value=v, is_certain=False) for f, v in unread]
    return TextReading(runs, mentions)
