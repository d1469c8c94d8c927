"""One study's page: its state, findings, pictures and timeline, and users' feedback."""

import json
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from handlers.catalogue import ALL_TASKS
from handlers.clinical.tnm import with_usual_stages
from models.errors import HyoidError
from node.console import pictures, timeline
from node.console.access import for_viewers, survival_reader
from node.console.listing import StudyRow, rows_of
from node.console.results import StudyFindings, earlier_feedback, results_of
from node.console.standing import is_in_doubt
from node.console.templating import headline
from node.console.visit import Visit, Visitor
from node.report import brief_wording
from node.report.study_entry import FindingEntry
from node.report.survival_report import OF_GROUPS
from node.report.wording import STAMPS
from node.storage import audit, feedback
from node.storage.database.schema import ResultSet, SetState, Study
from node.storage.feedback import JudgedFinding

router = APIRouter(prefix="/studies/{study_uid}")


def _row(visit: Visit, study_uid: str) -> StudyRow:
    for row in rows_of(visit.store, [study_uid]):
        return row
    raise HTTPException(404, "No study has that UID.")


Named = Annotated[StudyRow, Depends(_row)]


@router.get("")
def study_page(visit: Visit, row: Named) -> Response:
    uid, key = row.status.study_uid, visit.store.key
    visit.audit("study viewed", study=uid)
    shared, entries = _shared(visit, row), audit.of_study(visit.store, uid)
    with visit.store.database.reading() as session:
        study, results = session.get_one(Study, uid), _results(visit, session, row)
        galleries = list(pictures.galleries_of(session, key, study)) if results else []
        given = feedback.by_study(session, key, [uid])[uid]
    paragraph = ""
    if results and not is_in_doubt(row.status):
        paragraph = results.paragraph(visit.config.report, shared["retired"])
    return visit.page(
        "study.html",
        paragraph=paragraph,
        earlier_feedback=earlier_feedback(given, results, row.label),
        last_list=visit.session.kept.get("last list", "/studies"),
        **shared,
        results=results,
        galleries=galleries,
        steps=timeline.steps_of(entries),
        viewers=timeline.viewers_of(entries),
        questions={name: task.question.wording for name, task in ALL_TASKS.items()},
        with_usual_stages=with_usual_stages,
        brief_words=brief_wording,
        longest_note=feedback.LONGEST_NOTE,
    )


@router.get("/live")
def live(visit: Visit, row: Named, edition: str = "", remedies: bool = True) -> Response:
    """Refreshes only the state, so that findings never change while somebody is reading them."""
    visit.audit_once("study viewed", study=row.status.study_uid)
    now = heading_of(visit, row) | {"remedies": remedies}
    return visit.fragment("study-state.html", **now | {"is_stale": edition != now["edition"]})


@router.get("/pictures/{name}.png")
def picture(visit: Visit, row: Named, name: str) -> Response:
    uid, png = row.status.study_uid, None
    visit.audit_once("study viewed", study=uid)
    with visit.store.database.reading() as session:
        if _results(visit, session, row):
            png = pictures.png_named(session, visit.store.key, session.get_one(Study, uid), name)
    if png is None:
        raise HTTPException(404, "That picture was replaced, withdrawn or deleted.")
    return Response(png, media_type="image/png")


@router.get("/survival", dependencies=[Depends(survival_reader)])
def survival(visit: Visit, row: Named) -> Response:
    uid = row.status.study_uid
    visit.audit("survival viewed", study=uid)
    reports = select(ResultSet).filter_by(study_uid=uid).where(ResultSet.cancer_digest.is_not(None))
    with visit.store.database.reading() as session:
        results = _results(visit, session, row)
        latest = session.scalar(reports.order_by(ResultSet.id.desc()).limit(1))
    is_withdrawn = bool(latest and latest.state == SetState.WITHDRAWN)
    return visit.page(
        "survival.html",
        **_shared(visit, row),
        estimates=results.entry.prognoses if results else [],
        refusals=results.without_estimate if results else [],
        is_withdrawn=is_withdrawn or bool(results and results.is_withdrawn),
        of_groups=OF_GROUPS,
    )


@router.post("/opinion")
@for_viewers
def give_feedback(
    visit: Visit,
    row: Named,
    finding: Annotated[str, Form()],
    verdict: Annotated[Literal["agree", "disagree"], Form()],
    note: Annotated[str, Form()] = "",
    right_answer: Annotated[str, Form()] = "",
) -> Response:
    uid, store = row.status.study_uid, visit.store
    with store.database.writing() as session:
        results = _results(visit, session, row)
        standing = results.standing if results else []
        seen = next((each for each in standing if each.digest == finding), None)
        if seen is None:
            your_note = f" Your note was: {note}" if note.strip() else ""
            raise HyoidError(
                "That finding was changed or withdrawn after you opened the page, so your feedback "
                f"was not recorded.{your_note}"
            )
        told, user, agrees = seen.told, visit.user.name, verdict == "agree"
        _require_a_fitting_answer(told, agrees, right_answer)
        judged = JudgedFinding(
            question=told.question,
            answer=headline(told),
            model=told.model,
            patient_digest=row.label.patient_digest if row.label else None,
            right_answer=right_answer,
        )
        feedback.give(session, store.key, uid, told.version, finding, user, agrees, note, judged)
    return visit.redirect(f"/studies/{uid}#model-{told.version}")


def _require_a_fitting_answer(told: FindingEntry, agrees: bool, right_answer: str) -> None:
    if not right_answer:
        return
    if right_answer not in with_usual_stages(told.probabilities):
        raise HyoidError("Choose the right answer from the list.")
    if agrees and right_answer not in (told.possible or [told.label]):
        raise HyoidError(f"Hyoid did not say {right_answer}. Press Disagree, or clear your answer.")
    if not agrees and right_answer == told.answer:
        raise HyoidError(f"Hyoid also said {right_answer}. Press Agree, or choose another answer.")


def heading_of(visit: Visitor, row: StudyRow) -> dict[str, Any]:
    """The values that study-base.html needs."""
    with visit.store.database.reading() as session:
        edition = _edition(visit, session, row)
    return {"row": row, "edition": edition, "is_stale": False}


def _results(visit: Visitor, session: Session, row: StudyRow) -> StudyFindings | None:
    uid = row.status.study_uid
    return results_of(session, visit.store.key, {uid: row.label}).get(uid) if row.label else None


def _shared(visit: Visitor, row: StudyRow) -> dict[str, Any]:
    return heading_of(visit, row) | {"retired": visit.retired_versions(), "stamps": STAMPS}


def _edition(visit: Visitor, session: Session, row: StudyRow) -> str:
    """A digest that changes when the page must be loaded again, such as after a new result."""
    study = session.get_one(Study, row.status.study_uid)
    states = select(ResultSet.state).filter_by(study_uid=study.uid).order_by(ResultSet.id)
    sets = session.scalars(states).all()
    shown = (study.assessed_at, study.outcome, sets, row.label and row.label.patient_digest)
    return visit.store.key.digest(json.dumps(shown).encode(), "edition")[:16]
