"""Reads what one note or pathology report says about the head-and-neck cancer."""

from collections.abc import Collection
from datetime import date

from handlers.clinical.facts import FactName, TextFact, TextFacts
from handlers.clinical.sites import Site
from handlers.clinical.text.reader import TextReading, read_text
from handlers.clinical.text.tnm import current_stage


def facts_in(
    text: str,
    written: date | None = None,
    sites: Collection[Site] = (),
    has_another_cancer: bool = False,
    *,
    reading: TextReading | None = None,
) -> TextFacts:
    """`sites` are those of the coded cancers. `reading` is `read_text`'s, if it was called."""
    run = current_stage((reading or read_text(text, written)).runs, sites, has_another_cancer)
    if run is None:
        return TextFacts()
    return TextFacts(
        tuple(
            TextFact(
                name=FactName(part),
                value=value,
                quotation=run.span.quotation,
                pathologic=run.is_pathologic,
                after_treatment=run.is_after_treatment,
            )
            for part, value in run.categories.items()
        )
    )
