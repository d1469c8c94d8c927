"""Sets what a text mentions against the patient's diagnoses, to tell whose treatment it was."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from handlers.clinical.chart import METASTASIS, ChartSection, DocumentedStage, Fact, Note, Statement
from handlers.clinical.sites import Site
from handlers.clinical.text.mention import Mention
from handlers.clinical.text.reader import TextReading, read_text
from handlers.clinical.text.tnm import current_stage
from node.fhir.cancers import Diagnoses
from node.fhir.chart_resources import AN_ENTRY_OF
from node.fhir.resources import latest_moment


def statement_of(
    mention: Mention,
    told_by: str,
    diagnoses: Diagnoses,
    is_established: bool = True,
    *,
    source: str,
    available_at: datetime | None,
    happened_at: datetime | None = None,
) -> Statement | None:
    """None for one that is too old to be about this cancer, and may well be about another."""
    stated = latest_moment(mention.happened_by)
    if stated and (not available_at or stated < available_at):
        happened_at = stated
    is_certain = mention.is_certain and is_established
    if mention.fact == Fact.SPREAD:
        is_set_aside = not is_certain or mention.value != METASTASIS
    else:
        is_the_only_cancer = not (diagnoses.has_another_cancer or mention.follows_another_cancer)
        is_certain &= mention.names_the_site or is_the_only_cancer
        is_set_aside = not (is_certain or mention.names_the_site)
    if is_set_aside and diagnoses.is_before(happened_at or available_at):
        return None
    return Statement(
        fact=mention.fact,
        value=mention.value,
        told_by=told_by,
        is_certain=is_certain,
        is_neoadjuvant=mention.is_neoadjuvant,
        quotation=mention.quotation,
        source=source,
        available_at=available_at,
        happened_at=happened_at,
    )


class ReadNotes:
    """`notes` come newest first."""

    def __init__(self, notes: Sequence[Note], diagnoses: Diagnoses) -> None:
        self._diagnoses = diagnoses
        self._read: list[tuple[Note, TextReading]] = [
            (note, read_text(note.text, note.available_at and note.available_at.date()))
            for note in notes
        ]

    def statements(self) -> Iterator[Statement]:
        told_by = AN_ENTRY_OF[ChartSection.NOTES]
        for note, reading in self._read:
            for mention in dict.fromkeys(reading.mentions):
                if statement := statement_of(
                    mention,
                    told_by,
                    self._diagnoses,
                    source=note.source,
                    available_at=note.available_at,
                ):
                    yield statement

    def stages(self, sites: set[Site]) -> Iterator[DocumentedStage]:
        """From the newest dated note that states one."""
        for note, reading in self._read:
            is_alone = self._diagnoses.is_the_only_cancer_at(note.available_at)
            run = current_stage(reading.runs, sites, not is_alone)
            if run and note.available_at and self._diagnoses.has_one_site:
                for part, value in run.categories.items():
                    yield DocumentedStage(
                        part=part,
                        value=value,
                        pathologic=run.is_pathologic,
                        after_treatment=run.is_after_treatment,
                        from_note=True,
                        quotation=run.span.quotation,
                        available_at=note.available_at,
                        source=note.source,
                    )
                return
