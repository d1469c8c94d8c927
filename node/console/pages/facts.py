"""The page on which a clinician confirms, corrects or enters the facts of a study's patient."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from sqlalchemy.orm import Session

from handlers.clinical.chart import Chart, ChartSection, ChartStatus
from models.errors import HyoidError
from node.analysis.chart_reader import audited_as_written
from node.console.access import clinician, for_viewers
from node.console.fact_form import EDITIONS, FactRow, decisions, rows_for
from node.console.listing import StudyRow
from node.console.pages.study import Named, heading_of
from node.console.visit import Visit, Visitor
from node.imaging.identity import Identity
from node.storage import audit, confirmations, lifecycle
from node.storage.database.schema import Outcome, Study
from node.storage.holdings import current_header

CHANGED = (
    "Nothing was saved, because the chart or a confirmed value changed after you opened this page. "
    "It now shows the new values. Check them, and save again."
)

router = APIRouter(prefix="/studies/{study_uid}/facts", dependencies=[Depends(clinician)])


async def _form(request: Request) -> dict[str, str]:
    return {name: str(value) for name, value in (await request.form()).items()}


@router.get("")
def facts_page(visit: Visit, row: Named) -> Response:
    visit.audit("study viewed", study=row.status.study_uid)
    chart = _chart_of(visit, row.status.study_uid)
    with visit.store.database.reading() as session:
        rows = _rows(visit, session, chart)
    return _page(visit, row, chart, rows)


@router.post("")
@for_viewers
def save(visit: Visit, row: Named, form: Annotated[dict[str, str], Depends(_form)]) -> Response:
    uid, key = row.status.study_uid, visit.store.key
    chart, rows = _chart_of(visit, uid), []
    try:
        with visit.store.database.writing() as session:
            rows = _rows(visit, session, chart)
            if form.get("shown") != _digest(visit, chart, rows):
                form = {}
                raise HyoidError(CHANGED)
            if not (decided := decisions(rows, form, chart.birth_date)):
                raise HyoidError("Nothing was saved. Tick or change at least one value.")
            values = {slot: each.confirmation for slot, each in decided.items()}
            confirmations.replace(session, key, chart, uid, visit.user.name, values)
            done = ", ".join(each.wording for each in decided.values())
            audit.record(session, key, "facts reviewed", study=uid, reason=done, by=audit.account())
            notice = _reassess(visit, session, session.get_one(Study, uid))
    except HyoidError as error:
        return _page(visit, row, chart, rows, form, str(error))
    return visit.redirect(f"/studies/{uid}", f"Saved: {done}. {notice}")


def _reassess(visit: Visitor, session: Session, study: Study) -> str:
    """Only an administrator may have a withdrawn study sent again."""
    if study.outcome == Outcome.WITHDRAWN:
        return "This study was withdrawn, so it is not reassessed."
    lifecycle.reassess(study)
    audit.record(
        session, visit.store.key, "reassessment asked", study=study.uid, by=audit.account()
    )
    return "The study is queued for reassessment."


def _chart_of(visit: Visitor, study_uid: str) -> Chart:
    """The whole chart, matched as in an analysis, and with no confirmation applied."""
    with visit.store.database.reading() as session:
        is_held = session.get_one(Study, study_uid).outcome == Outcome.HELD
    if is_held or (header := current_header(visit.store, study_uid)) is None:
        raise HyoidError(
            "This study is held, has not been analysed, or no longer has its images. "
            "Use another study of the patient, or send this one again."
        )
    read = visit.console.read_chart
    told = {"by": audit.account(), "purpose": "review"}
    chart = audited_as_written(read, visit.store, study_uid, **told)(Identity.of(header))
    if chart.status != ChartStatus.MATCHED:
        raise HyoidError(f"No value can be confirmed, because {chart.detail}.")
    if chart.is_in_outage or ChartSection.NOTES in chart.faults:
        raise HyoidError("The chart could not all be read, so nothing can be confirmed. Try again.")
    if chart.has_several_sites:
        raise HyoidError("The chart has cancers at two sites, so its values must be coded.")
    return chart


def _rows(visit: Visitor, session: Session, chart: Chart) -> list[FactRow]:
    return rows_for(chart, confirmations.of_patient(session, visit.store.key, chart))


def _digest(visit: Visitor, chart: Chart, rows: Sequence[FactRow]) -> str:
    return visit.store.key.digest(repr((chart.patient_key, rows)).encode(), "facts shown")


def _page(
    visit: Visitor,
    row: StudyRow,
    chart: Chart,
    rows: Sequence[FactRow],
    typed: Mapping[str, str] | None = None,
    error: str = "",
) -> Response:
    return visit.page(
        "facts.html",
        400 if error else 200,
        **heading_of(visit, row),
        rows=rows,
        shown=_digest(visit, chart, rows),
        typed=typed or {},
        error=error,
        editions=EDITIONS,
        today=date.today(),
    )
