"""A patient's page, and the tumour-board list that is made from pasted patient IDs."""

import secrets
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Form, HTTPException, Response

from models.errors import HyoidError
from node.console import pasted_ids
from node.console.access import clinician, for_viewers
from node.console.pages.studies import STILL_INDEXING
from node.console.pages.study import Named
from node.console.pasted_ids import PastedList
from node.console.patient_lookups import PatientLookup
from node.console.patient_sheet import sheet_of
from node.console.visit import Visit, Visitor
from node.imaging.identity import Identity
from node.registry.installed import Registry
from node.registry.model_info import BRIEF, ModelInfo, ModelState
from node.report import brief_wording
from node.report.wording import BRIEF_STAMPS
from node.storage import audit, identities
from node.storage.holdings import current_header

LISTS_KEPT = 20
LIST_ENDED = "That list has expired. Paste the IDs again."

router = APIRouter(prefix="/patients")
# A typed ID reaches any chart in the EHR. A viewer sees only the patients whose studies came here.
FOR_CLINICIANS = [Depends(clinician)]


@router.get("", dependencies=FOR_CLINICIANS)
def ask_for_ids(visit: Visit) -> Response:
    return _form(visit)


@router.post("", dependencies=FOR_CLINICIANS)
@for_viewers
def make_list(visit: Visit, text: Annotated[str, Form()] = "") -> Response:
    """The list stays in the login session. Its address holds only a random key."""
    try:
        pasted = pasted_ids.read_pasted(text)
    except HyoidError as error:
        return _form(visit, 400, text, error=error)
    key, kept = secrets.token_hex(4), list(_lists(visit).items())[1 - LISTS_KEPT :]
    visit.session.kept["patient lists"] = dict([*kept, (key, pasted)])
    return visit.redirect(f"/patients/lists/{key}")


@router.get("/live")
def live() -> Response:
    """An open page polls this, so that it leaves the screen when its session ends."""
    return Response(status_code=204)


@router.get("/lists/{key}", dependencies=FOR_CLINICIANS)
def patient_list(visit: Visit, key: str) -> Response:
    if (pasted := _lists(visit).get(key)) is None:
        return visit.redirect("/patients", LIST_ENDED, "warning")
    is_indexing = identities.read_some(visit.store)
    lookups = visit.console.patients.by_ids(pasted.patient_ids)
    return _sheets(visit, lookups, is_indexing, key=key, unread_lines=pasted.unread_lines)


@router.get("/lists/{key}/change", dependencies=FOR_CLINICIANS)
def change_list(visit: Visit, key: str) -> Response:
    if (pasted := _lists(visit).get(key)) is None:
        return visit.redirect("/patients", LIST_ENDED, "warning")
    return _form(visit, text=pasted.as_text())


@router.get("/of-study/{study_uid}")
def patient_of_study(visit: Visit, row: Named) -> Response:
    uid = row.status.study_uid
    if row.label is None or (header := current_header(visit.store, uid)) is None:
        raise HTTPException(404, "The node no longer has images that say whose study this is.")
    is_indexing = identities.read_some(visit.store)
    lookup = visit.console.patients.by_images(Identity.of(header))
    return _sheets(visit, [lookup], is_indexing, study_uid=uid)


def _lists(visit: Visitor) -> dict[str, PastedList]:
    return dict(visit.session.kept.get("patient lists", {}))


def _form(visit: Visitor, status: int = 200, text: str = "", **values: Any) -> Response:
    has_ehr, most = visit.config.fhir is not None, pasted_ids.MOST_PATIENTS
    return visit.page("patients.html", status, text=text, has_ehr=has_ehr, most=most, **values)


def _sheets(
    visit: Visitor,
    lookups: Sequence[PatientLookup],
    is_indexing: bool,
    key: str = "",
    unread_lines: Sequence[str] = (),
    study_uid: str = "",
) -> Response:
    _audit(visit, lookups)
    demo = visit.console.models
    models = demo.infos if demo else Registry(visit.store).models()
    retired = {each.version for each in models if each.state == ModelState.RETIRED}
    model = _brief_model(models)
    return visit.page(
        "patient-list.html",
        sheets=[sheet_of(each, model, retired) for each in lookups],
        first_places=_first_places(lookups),
        brief_model=model,
        brief_stamps=BRIEF_STAMPS,
        brief_words=brief_wording,
        still_indexing=STILL_INDEXING if is_indexing else "",
        **{"key": key, "unread_lines": unread_lines, "study_uid": study_uid},
    )


def _brief_model(models: Sequence[ModelInfo]) -> ModelInfo | None:
    """The approved version, else a shadow one. None if the brief is retired."""
    running = (each for each in models if each.task == BRIEF and each.state != ModelState.RETIRED)
    return max(running, key=lambda each: each.state == ModelState.APPROVED, default=None)


def _first_places(lookups: Sequence[PatientLookup]) -> list[int]:
    """Where each patient first stands in the list. After a merge, two IDs lead to one patient."""
    whose = [each.patient.ids[-1] if each.patient else place for place, each in enumerate(lookups)]
    return [whose.index(each) + 1 for each in whose]


def _audit(visit: Visitor, lookups: Sequence[PatientLookup]) -> None:
    key, by = visit.store.key, audit.account()
    with visit.store.database.writing() as session:
        for each in lookups:
            found = f"Patient/{each.patient.ids[-1]}" if each.patient else None
            asked = {"patient_id": each.asked_id, "patient": found, "status": each.chart.status}
            audit.record(session, key, "patient viewed", **asked, by=by)
            for study in each.studies.matched:
                audit.record(session, key, "study viewed", study=study.status.study_uid, by=by)
