"""Reads what a patient's notes say, and decides which of it is about the head-and-neck cancer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from handlers.clinical.chart import (
    ChartEntry,
    ChartSection,
    DocumentedStage,
    KnownFact,
    Note,
    Statement,
)
from handlers.clinical.facts import FactName
from handlers.clinical.known_facts import origin_of
from handlers.clinical.sites import Site
from handlers.clinical.text.facts.reader import facts_in
from handlers.clinical.text.reader import read_text
from handlers.clinical.text.tnm import TnmRun, current_stage
from node.fhir.entries.cancers import BEFORE_DIAGNOSIS, Diagnoses
from node.fhir.entries.chart_resources import AN_ENTRY_OF


@dataclass
class NoteContents:
    """The statements and facts of all the notes, and the newest dated note's stage."""

    statements: list[Statement] = field(default_factory=list)
    stages: list[DocumentedStage] = field(default_factory=list)
    facts: list[KnownFact] = field(default_factory=list)
    has_set_aside: bool = False


def read_notes(notes: list[Note], diagnoses: Diagnoses, sites: set[Site]) -> NoteContents:
    """`notes` has the newest first."""
    contents = NoteContents()
    for note in notes:
        written = note.available_at
        reading = read_text(note.text, written.date() if written else None)
        origin = ChartEntry(source=note.source, available_at=written)
        for mention in dict.fromkeys(reading.mentions):
            if found := diagnoses.statement_of(mention, AN_ENTRY_OF[ChartSection.NOTES], origin):
                contents.statements.append(found)
        if diagnoses.has_one_site and not diagnoses.is_before(note.dated):
            facts = list(_facts(note, diagnoses, sites))
            if _is_of_another_site(facts, sites):
                contents.has_set_aside = True
            else:
                contents.facts += facts
        if contents.stages or not (written and diagnoses.has_one_site):
            continue
        if run := current_stage(reading.runs, sites, not diagnoses.is_the_only_cancer_at(written)):
            contents.stages += _stages(run, origin)
    return contents


def _stages(run: TnmRun, origin: ChartEntry) -> Iterator[DocumentedStage]:
    for part, value in run.categories.items():
        yield DocumentedStage(
            part=part,
            value=value,
            pathologic=run.is_pathologic,
            after_treatment=run.is_after_treatment,
            from_note=True,
            quotation=run.span.quotation,
            **vars(origin),
        )


def _facts(note: Note, diagnoses: Diagnoses, sites: set[Site]) -> Iterator[KnownFact]:
    written = note.available_at.date() if note.available_at else None
    is_before_the_work_up = diagnoses.is_before(note.dated, BEFORE_DIAGNOSIS)
    may_be_anothers = is_before_the_work_up or not diagnoses.is_of_the_tumour(set(), note.dated)
    found = facts_in(note.text, written, sites, may_be_anothers)
    origin = replace(origin_of(note), firmness=-1) if found.is_preliminary else origin_of(note)
    is_report = found.is_pathology_report and note.may_be_a_report
    for each in found.facts:
        yield KnownFact(
            from_text=True,
            from_pathology=is_report,
            is_resection=is_report and found.is_resection,
            **vars(each),
            **vars(origin),
        )


def _is_of_another_site(facts: list[KnownFact], sites: set[Site]) -> bool:
    """It is about a second primary, or else the code is wrong."""
    named = {each.value for each in facts if each.name == FactName.SITE} - {None, Site.OTHER}
    exact = sites - {Site.OTHER}
    return bool(named and exact and not named & exact)
