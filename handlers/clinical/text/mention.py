"""What the reader of text gives."""

from dataclasses import dataclass
from datetime import date

from handlers.clinical.chart import Fact


@dataclass(frozen=True, kw_only=True)
class Mention:
    """Words which say, or may say, that the patient has been treated or has distant spread."""

    fact: Fact
    value: str
    is_certain: bool
    quotation: str
    happened_by: date | None = None
    """From a date in its sentence."""
    names_the_site: bool = False
    """Its sentence speaks of the head and neck."""
    follows_another_cancer: bool = False
    """The sentence before it speaks of another cancer."""
    is_neoadjuvant: bool = False
