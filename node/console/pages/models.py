"""The Models pages: what is installed, the evidence for each, and how it does live."""

import threading
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Form, HTTPException, Response
from markdown_it import MarkdownIt
from markupsafe import Markup

from handlers.catalogue import TASKS
from models.errors import HyoidError
from node.console.visit import Visit, Visitor
from node.monitoring import display, pathology
from node.monitoring.watch import watches
from node.registry import eligibility
from node.registry.evidence import evidence_for
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import ModelInfo, ModelState
from node.storage import faults

router = APIRouter(prefix="/models")
Text = Annotated[str, Form()]

# A card comes from whoever trained the model, so it may hold no HTML, picture or link.
MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference"])
CHANGED = (
    "Nothing was approved, because this model was approved, retired or evaluated after you opened "
    "the page. The page now shows how it stands."
)
_DECIDING = threading.Lock()
ORDER = (ModelState.APPROVED, ModelState.DEMO, ModelState.SHADOW, ModelState.RETIRED)


@router.get("")
def models(visit: Visit) -> Response:
    listed = sorted(_models(visit), key=lambda e: (e.task == LOCATOR, ORDER.index(e.state), e.name))
    running = [each for each in listed if each.state in (ModelState.APPROVED, ModelState.SHADOW)]
    by_model = {each.model: each for each in watches(visit.store, running)}
    with visit.store.database.reading() as session:
        gpu_fault = faults.standing(session).get(faults.GPU)
    return visit.page(
        "models.html",
        models=listed,
        watches=by_model,
        gpu_fault=gpu_fault,
        has_ehr=visit.config.fhir is not None,
    )


@router.get("/{version}")
def model(visit: Visit, version: str) -> Response:
    info, store = _named(visit, version), visit.store
    registry, is_watched = Registry(store), info.task in TASKS and info.state != ModelState.DEMO
    can_decide = info.task != LOCATOR and info.state != ModelState.DEMO
    eligible = eligibility.eligibility_of(store, visit.config.models, info) if can_decide else None
    namesakes = (each for each in registry.models() if each.name == info.name and each != info)
    return visit.page(
        "model.html",
        model=info,
        card=_html(_card(visit, info)),
        eligible=eligible,
        how_to_move=eligibility.how_to_move(info),
        replaces=next((each for each in namesakes if each.state == ModelState.APPROVED), None),
        approvals=registry.approvals(info),
        evaluations=[(e, _html(e.results)) for e in evidence_for(store, info.sha256)],
        watch=watches(store, [info])[0] if is_watched else None,
        display=display,
        has_ehr=visit.config.fhir is not None,
        edition=_edition(visit, info) if can_decide else "",
    )


@router.get("/{version}/{source}/{chart}.png")
def plot(
    visit: Visit, version: str, source: Literal["live", "evaluated"], chart: display.Plot
) -> Response:
    info = _named(visit, version)
    found = watches(visit.store, [] if info.state == ModelState.DEMO else [info])
    if not found or not getattr(found[0], source).paired:
        raise HTTPException(404, "There is nothing to plot yet.")
    return Response(
        display.draw(chart, found[0], getattr(found[0], source)), media_type="image/png"
    )


@router.post("/{version}/approve")
def approve(
    visit: Visit,
    version: str,
    edition: Text = "",
    override: Text = "",
    review_on: Annotated[date | None, Form()] = None,
) -> Response:
    store, settings = visit.store, visit.config.models
    with _DECIDING:
        if edition != _edition(visit, info := _installed(visit, version)):
            raise HyoidError(CHANGED)
        eligibility.approve(store, settings, info.sha256, visit.user.in_full, override, review_on)
    told = f"{info.name} is approved, for studies that come from now on."
    return visit.redirect(f"/models/{info.version}", told)


@router.post("/{version}/retire")
def retire(visit: Visit, version: str) -> Response:
    info = Registry(visit.store).retire(_installed(visit, version).sha256)
    return visit.redirect("/models", f"{info.name} {info.version} is retired.")


@router.post("/{version}/look")
def look(visit: Visit, version: str) -> Response:
    info, count = _installed(visit, version), pathology.look_soon(visit.store)
    visit.audit("pathology asked for", predictions=count)
    told = f"Predictions to look up, about one a second: {count}. Load this page again to see."
    return visit.redirect(f"/models/{info.version}", told)


def _edition(visit: Visitor, info: ModelInfo) -> str:
    """Changes with whatever the person who approves has been shown."""
    registry = Registry(visit.store)
    namesakes = [(e.sha256, e.state, e.note) for e in registry.models() if e.name == info.name]
    tests = len(evidence_for(visit.store, info.sha256))
    shown = namesakes, len(registry.approvals(info)), tests, registry.locator().sha256
    return visit.store.key.digest(repr(shown).encode(), "approval form")[:16]


def _models(visit: Visitor) -> list[ModelInfo]:
    demo = visit.console.models
    return demo.infos if demo else Registry(visit.store).models()


def _named(visit: Visitor, version: str) -> ModelInfo:
    if found := [each for each in _models(visit) if each.version == version]:
        return found[0]
    raise HTTPException(404, "No model has that version.")


def _installed(visit: Visitor, version: str) -> ModelInfo:
    if visit.console.models:
        raise HyoidError("The demo's models cannot be approved or retired.")
    return _named(visit, version)


def _card(visit: Visitor, info: ModelInfo) -> str:
    if info.state == ModelState.DEMO:
        return "# Model card\nTrained on phantoms, to show the plumbing. It loads nowhere else."
    try:
        return Registry(visit.store).card(info)
    except HyoidError as error:
        return f"# Model card\nIt cannot be read: {error}"


def _html(markdown: str) -> Markup:
    return Markup(MARKDOWN.render(markdown))
