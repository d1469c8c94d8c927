"""The console's routes. Those for monitoring need no login."""

import logging
from contextlib import suppress

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.types import ASGIApp, Receive, Scope, Send

from node.base.logs import without_message
from node.console import errors
from node.console.frame import Console, authorised
from node.console.gate import Gate
from node.console.health import not_ready, stopped_parts
from node.console.metrics import NodeCollector
from node.console.pages import account, connections, models, studies, study, study_commands, upload
from node.console.sessions import Sessions
from node.console.throttle import Throttle

log = logging.getLogger(__name__)


def console_app(console: Console) -> FastAPI:
    config, store, parts = console.config, console.store, console.parts
    # With no schema there are no documentation pages, which would load scripts from a CDN.
    app = FastAPI(openapi_url=None)
    app.add_middleware(_Discreet)
    registry = CollectorRegistry()
    registry.register(NodeCollector(config, store, parts))

    # Takes no thread from the pool, so it answers even when a slow disk holds them all.
    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return _verdict(stopped_parts(parts))

    @app.api_route("/readyz", methods=["GET", "HEAD"])
    def readyz() -> Response:
        return _verdict(not_ready(config, store, parts))

    @app.get("/metrics")
    def metrics(request: Request) -> Response:
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=content_type)

    app.mount("", pages_app(console))
    return app


def pages_app(console: Console) -> FastAPI:
    app = FastAPI(openapi_url=None, dependencies=[Depends(authorised)], redirect_slashes=False)
    app.state.console, app.state.throttle = console, Throttle()
    app.state.sessions = Sessions(console.config.console, console.store)
    app.add_middleware(Gate, console, app.state.sessions)
    app.add_middleware(_Discreet)
    for kind in errors.HANDLED:
        app.add_exception_handler(kind, errors.answer)
    for page in (account, studies, study, study_commands, models, connections, upload):
        app.include_router(page.router)
    app.mount("/static", StaticFiles(packages=[("node.console", "static")]))
    return app


def _verdict(wrong: list[str]) -> Response:
    return JSONResponse({"ok": not wrong, "wrong": wrong}, 503 if wrong else 200)


class _Discreet:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:  # noqa: BLE001 - uvicorn's report could quote a patient
            log.error("the console could not answer: %s", without_message(error))
            with suppress(RuntimeError):  # part of an answer has gone out
                await PlainTextResponse("See the node's log.", 500)(scope, receive, send)
