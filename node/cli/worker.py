"""hyoid worker"""

import logging
import signal
import time
from typing import Annotated

import typer

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption

log = logging.getLogger(__name__)


def worker(
    config: ConfigOption = DEFAULT_CONFIG,
    gpu: Annotated[
        int | None, typer.Option(min=0, help="The GPU to use, as nvidia-smi numbers them.")
    ] = None,
) -> None:
    """Analyse studies for a node of several machines, until Ctrl-C or SIGTERM."""
    from node.config import load_config
    from node.logs import configure_logging
    from node.servers import needing_the_extra
    from node.storage.store import Store

    settings = load_config(config)
    if settings.node.broker is None:
        raise HyoidError(
            "A worker needs node.ledger_url and node.broker_url. Without a broker, "
            "`hyoid serve` analyses studies itself."
        )
    with needing_the_extra("broker"):
        from node.pipeline.station import running_station

    configure_logging(logging.INFO, settings.node.log_format)
    store = Store.open(settings.node)
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))
    with running_station(settings, store, gpu) as station:
        while not signalled:
            if fault := station.fault:
                raise HyoidError(f"{fault.rstrip('.')}. The worker has stopped; no study is lost.")
            time.sleep(0.2)
        log.info("stopping, once the work in hand is done")
