"""Serves the console from a thread of the running node. Health and metrics need no login."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder
from starlette.types import ASGIApp, Receive, Scope, Send

from models.errors import HyoidError
from node.admin.certificates import tls_context
from node.base.logs import without_message
from node.config.console import ConsoleSection
from node.config.settings import Config
from node.console.access import Gate, authorised
from node.console.health import Parts, not_ready, stopped_parts
from node.console.metrics import NodeCollector
from node.console.pages import (
    account,
    connections,
    facts,
    models,
    patients,
    site,
    studies,
    study,
    study_commands,
    upload,
    users,
)
from node.console.visit import HANDLED_ERRORS, Console, error_response
from node.jobs.polling_threads import PollingThreads
from node.storage import audit
from node.storage.store import Store

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

log = logging.getLogger(__name__)

GRACE_SECONDS = 1
"""How long open requests may go on when the node stops."""
INDEX_POLL_SECONDS = 60
"""How often new studies are indexed for search. A page indexes those that arrived since."""
PAGES = (
    account,
    studies,
    study,
    study_commands,
    site,
    facts,
    patients,
    models,
    connections,
    upload,
    users,
)


@contextmanager
def serving_console(
    config: Config, store: Store, parts: Parts, models: "ModelSet | None" = None
) -> Iterator[None]:
    """Serves until the block ends. `parts` is called from other threads, and must not block."""
    try:
        tls, listening = tls_context(config.console), _listen(config.console)
    except HyoidError as error:
        log.error("running without the console, health and metrics: %s", error)
        listening = None
    if listening is None:
        yield
        return
    with listening, closing(Console(config, store, parts, models)) as console:
        settings = uvicorn.Config(
            console_app(console),
            log_config=None,
            access_log=False,
            ws="none",  # uvicorn logs a WebSocket's URL even when the access log is off
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        settings.load()
        settings.ssl = tls
        server = uvicorn.Server(settings)
        # Outside the main thread, uvicorn leaves signals alone.
        run = partial(server.run, [listening])
        thread = threading.Thread(target=run, name="console", daemon=True)
        thread.start()
        indexer = PollingThreads(GRACE_SECONDS)
        indexer.add(console.study_index.catch_up, INDEX_POLL_SECONDS)
        indexer.add(partial(audit.index_some, store), 3600)
        log.info("the console is at %s", config.console.url)
        try:
            yield
        finally:
            server.should_exit = True
            indexer.stop()
            thread.join(GRACE_SECONDS + 2)


def console_app(console: Console) -> FastAPI:
    """The endpoints for monitoring, with the pages mounted behind them."""
    config, store, parts = console.config, console.store, console.parts
    # With no schema there are no documentation pages, which would load scripts from a CDN.
    app = FastAPI(openapi_url=None)
    app.add_middleware(_HideErrorText)
    registry = CollectorRegistry()
    registry.register(NodeCollector(config, store, parts))

    # This is async, so it answers even when a slow disk blocks all of the pool's threads.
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
    """The pages, all behind access control."""
    app = FastAPI(openapi_url=None, dependencies=[Depends(authorised)], redirect_slashes=False)
    app.state.console = console
    app.add_middleware(Gate, console)
    app.add_middleware(_HideErrorText)
    for kind in HANDLED_ERRORS:
        app.add_exception_handler(kind, error_response)
    for page in PAGES:
        app.include_router(page.router)
    app.mount("/static", StaticFiles(packages=[("node.console", "static")]))
    return app


def _verdict(wrong: list[str]) -> Response:
    return JSONResponse({"ok": not wrong, "wrong": wrong}, 503 if wrong else 200)


class _HideErrorText:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._app(scope, receive, send)
        except Exception as error:  # noqa: BLE001 - uvicorn's report could quote a patient
            log.error("the console could not answer: %s", without_message(error))
            with suppress(RuntimeError):  # part of a response has already been sent
                await PlainTextResponse("See the node's log.", 500)(scope, receive, send)


def _listen(console: ConsoleSection) -> socket.socket:
    """The socket is bound here, because uvicorn exits the process when it cannot bind."""
    try:
        found = socket.getaddrinfo(console.host, console.port, type=socket.SOCK_STREAM)
        # IPv4 is preferred for a name that has both kinds of address, such as localhost.
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        takes_ipv4_too = address[0] == "::" and socket.has_dualstack_ipv6()
        listening = socket.create_server(address, family=family, dualstack_ipv6=takes_ipv4_too)
        # Connections inherit it. Without it, each page's body waits 40 ms behind its headers.
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listening
    except OSError as error:
        raise HyoidError(
            f"port {console.port} of {console.host} cannot be opened ({error.strerror}). "
            "Change console.port, or console.host if that is not this machine"
        ) from error
