"""The "Try a case" page. The file is the whole body of its POST: a form would go to disk."""

import asyncio

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from handlers.clinical.sites import Site
from handlers.contract.finding import percent
from handlers.geometry.collage import LEVEL, WIDTH
from node.console import uploads
from node.console.access import for_viewers
from node.console.upload_analysis import Stated, UploadKind
from node.console.uploads import Upload, UploadBusyError
from node.console.visit import Visit, Visitor
from node.registry.installed import LOCATOR, Registry
from node.registry.model_info import CONTOURS, SURVIVAL, ModelState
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
        "upload.html",
        models=[each for each in running if each.task not in (LOCATOR, SURVIVAL, CONTOURS)],
        sites=list(Site),
        most=MOST_MEGABYTES,
        window=f"W {WIDTH} L {LEVEL}",
        kept_minutes=uploads.KEPT_SECONDS // 60,
        earlier=list(visit.console.uploads.of(visit.user.name).values()),
    )


@router.post("")
@for_viewers
async def receive(visit: Visit, kind: UploadKind, site: str = "") -> Response:
    """Takes the file, and answers with the path of its result's page."""
    stated = Stated(kind, Site.parse(site) if site and kind != UploadKind.PHOTO else None)
    size = _declared_size(visit.request, kind)
    try:
        with visit.console.uploads.receiving(visit.user.name, stated) as upload:
            await _read_into(upload.content, visit.request)
            details = {"kind": kind, "site": stated.site, "bytes": size}
            await run_in_threadpool(visit.audit, "case tried", **details)
    except UploadBusyError as busy:
        raise HTTPException(409, str(busy)) from None
    return PlainTextResponse(f"{router.prefix}/{upload.id}", 202)


@router.get("/{name}")
def result(visit: Visit, name: str) -> Response:
    return visit.page("upload-result.html", **_shown(_own(visit, name)))


@router.get("/{name}/now")
def result_now(visit: Visit, name: str, is_shown: bool = False) -> Response:
    upload = visit.console.uploads.of(visit.user.name).get(name)
    if upload and is_shown:
        return Response(status_code=204)
    return visit.fragment("upload-outcome.html", **_shown(upload))


@router.get("/{name}/{number}.png")
def picture(visit: Visit, name: str, number: int) -> Response:
    result = _own(visit, name).result
    if result is None or number not in range(len(result.pictures)):
        raise HTTPException(404, "There is no such picture.")
    return Response(result.pictures[number][1], media_type="image/png")


@router.post("/{name}/forget")
@for_viewers
def forget(visit: Visit, name: str) -> Response:
    visit.console.uploads.forget(_own(visit, name))
    return visit.redirect(router.prefix, "The result was deleted.")


def _own(visit: Visitor, name: str) -> Upload:
    if upload := visit.console.uploads.of(visit.user.name).get(name):
        return upload
    raise HTTPException(404, GONE)


def _shown(upload: Upload | None) -> dict[str, object]:
    words = {"gone": GONE, "stamp": STAMPS[ModelState.SHADOW]}
    return {"upload": upload, "percent": percent, **words}


def _declared_size(request: Request, kind: UploadKind) -> int:
    """Checks Content-Length, which bounds what the server reads unless the body is chunked."""
    declared = request.headers.get("Content-Length", "")
    if "Transfer-Encoding" in request.headers or not declared.isdecimal():
        raise HTTPException(411, "An upload must state its Content-Length.")
    if int(declared) > MOST_MEGABYTES[kind] << 20:
        raise HTTPException(413, f"The file is over {MOST_MEGABYTES[kind]} MB, the limit.")
    if not int(declared):
        raise HTTPException(400, "The file is empty.")
    return int(declared)


async def _read_into(content: bytearray, request: Request) -> None:
    """Gives up on a stalled upload, so that a phone with no signal does not block other users."""
    try:
        async with asyncio.timeout(SLOWEST_SECONDS), asyncio.timeout(STALLED_SECONDS) as stall:
            async for chunk in request.stream():
                content += chunk
                stall.reschedule(asyncio.get_running_loop().time() + STALLED_SECONDS)
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "The upload was interrupted. Send the file again.") from None
