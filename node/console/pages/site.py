"""The page on which a clinician states the site of a patient's known cancer."""

from typing import Annotated

from fastapi import APIRouter, Depends, Form, Response

from handlers.clinical.sites import Site
from models.errors import HyoidError
from node.console.access import clinician, for_viewers
from node.console.pages.study import Named, heading_of
from node.console.visit import Visit
from node.storage import study_commands
from node.storage.database.schema import Study
from node.storage.queues.fetches import stated_for
from node.storage.study_commands import NASAL_ENDOSCOPY

router = APIRouter(prefix="/studies/{study_uid}/site", dependencies=[Depends(clinician)])


@router.get("")
def site_form(visit: Visit, row: Named) -> Response:
    visit.audit_once("study viewed", study=(uid := row.status.study_uid))
    with visit.store.database.reading() as session:
        kept, study = stated_for(session, uid), session.get_one(Study, uid)
    stated = kept.indication if kept and kept.patient_digest == study.patient_digest else None
    choices = {"sites": list(Site), "nasal": NASAL_ENDOSCOPY, "stated": stated}
    return visit.page("site.html", **heading_of(visit, row), **choices)


@router.post("")
@for_viewers
def state_site(visit: Visit, row: Named, indication: Annotated[str, Form()] = "") -> Response:
    if indication not in (*Site, NASAL_ENDOSCOPY, "none"):
        raise HyoidError("Choose a site from the list.")
    uid, stated = row.status.study_uid, None if indication == "none" else indication
    study_commands.state_indication(visit.store, [uid], stated)
    return visit.redirect(f"/studies/{uid}", "Saved. The study is queued for reassessment.")
