"""The console's buttons for `hyoid retry`, `hyoid reassess` and `hyoid withdraw`."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response
from sqlalchemy import select

from models.errors import HyoidError
from node.console.access import administrator
from node.console.pages.study import Named, heading_of
from node.console.visit import Visit
from node.delivery import withdrawal
from node.storage import study_commands
from node.storage.queues import outbox

LONGEST_REASON = 500

router = APIRouter(prefix="/studies/{study_uid}", dependencies=[Depends(administrator)])


@router.post("/retry")
def retry(visit: Visit, row: Named) -> Response:
    uid = row.status.study_uid
    retried, page = study_commands.retry(visit.store, [uid]), f"/studies/{uid}"
    if retried.studies:
        return visit.redirect(page, "The study is queued for analysis.")
    if retried.result_sets:
        visit.audit("retry asked", study=uid)
        return visit.redirect(page, "Its results are being sent again.")
    return visit.redirect(page, "Nothing has failed, and nothing waits to be sent.", "warning")


@router.get("/reassess")
def reassessment(visit: Visit, row: Named) -> Response:
    visit.audit_once("study viewed", study=row.status.study_uid)
    return visit.page("reassess.html", **heading_of(visit, row))


@router.post("/reassess")
def reassess(visit: Visit, row: Named) -> Response:
    study_commands.reassess(visit.store, [uid := row.status.study_uid])
    return visit.redirect(
        f"/studies/{uid}",
        "The study is queued. A destination gets new results only if they differ.",
    )


@router.get("/withdraw")
def withdrawal_form(visit: Visit, row: Named) -> Response:
    uid = row.status.study_uid
    visit.audit_once("study viewed", study=uid)
    estimates = outbox.results_in(uid).where(outbox.IS_SENT_OR_PENDING, outbox.IS_ESTIMATE)
    with visit.store.database.reading() as session:
        has_survival = session.scalar(select(estimates.exists()))
    return visit.page(
        "withdraw.html",
        **heading_of(visit, row),
        listed=withdrawal.of_studies(visit.store, [uid], False, "", is_dry=True),
        has_survival=has_survival,
        longest_reason=LONGEST_REASON,
    )


@router.post("/withdraw")
def withdraw(
    visit: Visit,
    row: Named,
    reason: Annotated[str, Form()] = "",
    survival_only: Annotated[bool, Form()] = False,
) -> Response:
    if not 0 < len(reason := reason.strip()) <= LONGEST_REASON:
        raise HyoidError(f"Give a reason, of {LONGEST_REASON} characters at most.")
    uid = row.status.study_uid
    if not withdrawal.of_studies(visit.store, [uid], survival_only, reason, is_dry=False):
        message = "No such results had been sent to a PACS. Any that were waiting are cancelled."
        return visit.redirect(f"/studies/{uid}", message)
    what = "The survival estimate is" if survival_only else "The results are"
    message = f"{what} withdrawn here, and a notice is queued for each destination."
    return visit.redirect(f"/studies/{uid}/withdraw", message)


@router.post("/deleted")
def note_deletion(visit: Visit, row: Named) -> Response:
    withdrawal.note_deletion(visit.config, visit.store, uid := row.status.study_uid)
    return visit.redirect(f"/studies/{uid}/withdraw", "Recorded: the withdrawn series are deleted.")
