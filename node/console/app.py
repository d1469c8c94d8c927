"""The console's routes. Those for monitoring need no login."""

import logging
from collections.abc import Awaitable, Callable

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from node.config import Config
from node.console.health import Parts, not_ready, stopped_parts
from node.console.metrics import NodeCollector
from node.logs import without_message
from node.storage.store import Store

log = logging.getLogger(__name__)


def console_app(config: Config, store: Store, parts: Parts) -> FastAPI:
    # With no schema there are no documentation pages, which would load scripts from a CDN.
    app = FastAPI(openapi_url=None)
    app.middleware("http")(_keep_errors_discreet)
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

    return app


def _verdict(wrong: list[str]) -> Response:
    return JSONResponse({"ok": not wrong, "wrong": wrong}, 503 if wrong else 200)


async def _keep_errors_discreet(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    try:
        return await answer(request)
    except Exception as error:  # noqa: BLE001 - uvicorn's report could quote a patient
        log.error("the console could not answer: %s", without_message(error))
        return Response("See the node's log.", 500, media_type="text/plain")
