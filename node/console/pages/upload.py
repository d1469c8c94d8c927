"""Try a case. The file is the request's whole body, as Starlette would spool a form to disk."""

import asyncio

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from handlers.clinical.sites import Site
from handlers.contract.finding import percent
from handlers.geometry.collage import LEVEL, WIDTH
from node.console import uploads
from node.console.frame import Visit, Visitor, for_viewers
from node.console.upload_analysis import Stated, UploadKind
from node.console.uploads import Upload, UploadBusyError
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import SURVIVAL, ModelState
from node.report.wording import STAMPS

MOST_MEGABYTES = {UploadKind.STUDY: 512, UploadKind.COLLAGE: 64, UploadKind.PHOTO: 64}
STALLED_SECONDS, SLOWEST_SECONDS = 30, 900
GONE = "That result is no longer kept, or is not yours. Upload the file again."

router = APIRouter(prefix="/try")


@router.get("")
def form(visit: Visit) -> Response:
    demo = visit.console.models
    running = demo.infos if demo else Registry(visit.store).running()
    return visit.page(
        "trial.html",
        models=[each for each in running if each.task not in (LOCATOR, SURVIVAL)],
        sites=list(Site),
        most=MOST_MEGABYTES,
        window=f"W {WIDTH} L {LEVEL}",
        kept_minutes=uploads.KEPT_SECONDS // 60,
        earlier=list(visit.console.trials.of(visit.user.name).values()),
    )


@router.post("")
@for_viewers
async def upload(visit: Visit, kind: UploadKind, site: str = "") -> Response:
    """Answers with the path of the result."""
    stated = Stated(kind, Site.parse(site) if site and kind != UploadKind.PHOTO else None)
    size = _declared_size(visit.request, kind)
    try:
        with visit.console.trials.receiving(visit.user.name, stated) as trial:
            await _read_into(trial.content, visit.request)
            told = {"kind": kind, "site": stated.site, "bytes": size}
            await run_in_threadpool(visit.audit, "case tried", **told)
    except UploadBusyError as busy:
        raise HTTPException(409, str(busy)) from None
    return PlainTextResponse(f"{router.prefix}/{trial.id}", 202)


@router.get("/{name}")
def result(visit: Visit, name: str) -> Response:
    return visit.page("trial-result.html", **_shown(_own(visit, name)))


@router.get("/{name}/now")
def result_now(visit: Visit, name: str, is_shown: bool = False) -> Response:
    trial = visit.console.trials.of(visit.user.name).get(name)
    if trial and is_shown:
        return Response(status_code=204)
    return visit.fragment("trial-outcome.html", **_shown(trial))


@router.get("/{name}/{number}.png")
def picture(visit: Visit, name: str, number: int) -> Response:
    result = _own(visit, name).result
    if result is None or number not in range(len(result.pictures)):
        raise HTTPException(404, "There is no such picture.")
    return Response(result.pictures[number][1], media_type="image/png")


@router.post("/{name}/forget")
@for_viewers
def forget(visit: Visit, name: str) -> Response:
    visit.console.trials.forget(_own(visit, name))
    return visit.redirect(router.prefix, "The result is forgotten.")


def _own(visit: Visitor, name: str) -> Upload:
    if trial := visit.console.trials.of(visit.user.name).get(name):
        return trial
    raise HTTPException(404, GONE)


def _shown(trial: Upload | None) -> dict[str, object]:
    words = {"gone": GONE, "stamp": STAMPS[ModelState.SHADOW]}
    return {"trial": trial, "percent": percent, **words}


def _declared_size(request: Request, kind: UploadKind) -> int:
    """The server reads no more than is declared, unless the body comes in chunks."""
    declared = request.headers.get("Content-Length", "")
    if "Transfer-Encoding" in request.headers or not declared.isdecimal():
        raise HTTPException(411, "An upload must state its Content-Length.")
    if int(declared) > MOST_MEGABYTES[kind] << 20:
        raise HTTPException(413, f"The file is over {MOST_MEGABYTES[kind]} MB, the limit.")
    if not int(declared):
        raise HTTPException(400, "The file is empty.")
    return int(declared)


async def _read_into(content: bytearray, request: Request) -> None:
    """A phone that loses its signal must not keep the turn from the next user."""
    try:
        async with asyncio.timeout(SLOWEST_SECONDS), asyncio.timeout(STALLED_SECONDS) as stall:
            async for chunk in request.stream():
                content += chunk
                stall.reschedule(asyncio.get_running_loop().time() + STALLED_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload broke off. Send the file again.") from None
