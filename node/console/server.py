"""Serves the console from a thread of the running node."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import uvicorn

from models.errors import HyoidError
from node.admin.certificates import tls_context
from node.config.console import ConsoleSection
from node.config.settings import Config
from node.console.app import console_app
from node.console.frame import Console
from node.console.health import Parts
from node.jobs.polling_threads import PollingThreads
from node.storage import audit, identities
from node.storage.store import Store

if TYPE_CHECKING:
    from node.analysis.loading import ModelSet

log = logging.getLogger(__name__)

GRACE_SECONDS = 1
"""For requests in hand when the node stops."""
INDEX_POLL_SECONDS = 20
"""A page reads for itself the few studies that came since."""


@contextmanager
def serving_console(
    config: Config, store: Store, parts: Parts, models: "ModelSet | None" = None
) -> Iterator[None]:
    """`parts` is called from other threads, and must not block."""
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
            ws="none",  # its handshakes are logged with their URLs, access log or not
            lifespan="off",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        settings.load()
        settings.ssl = tls
        server = uvicorn.Server(settings)
        # Outside the main thread, uvicorn leaves signals alone.
        thread = threading.Thread(
            target=server.run, args=([listening],), name="console", daemon=True
        )
        thread.start()
        indexer = PollingThreads(GRACE_SECONDS)
        indexer.add(partial(identities.read_some, store), INDEX_POLL_SECONDS)
        indexer.add(partial(audit.index_some, store), 3600)
        log.info("the console is at %s", config.console.url)
        try:
            yield
        finally:
            server.should_exit = True
            indexer.stop()
            thread.join(GRACE_SECONDS + 2)


def _listen(console: ConsoleSection) -> socket.socket:
    """Bound here, since uvicorn exits when it cannot bind."""
    try:
        found = socket.getaddrinfo(console.host, console.port, type=socket.SOCK_STREAM)
        # Of a name with both kinds of address, such as localhost, the IPv4 one.
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        takes_ipv4_too = address[0] == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, dualstack_ipv6=takes_ipv4_too)
    except OSError as error:
        raise HyoidError(
            f"port {console.port} of {console.host} cannot be opened ({error.strerror}). "
            "Change console.port, or console.host if that is not this machine"
        ) from error
