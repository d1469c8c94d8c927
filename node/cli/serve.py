"""hyoid serve"""

import logging
import signal
import time

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, held_notice

log = logging.getLogger(__name__)


def serve(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the node, until Ctrl-C or SIGTERM."""
    from node.config import load_config
    from node.logs import configure_logging
    from node.pipeline import heartbeat
    from node.pipeline.service import running_node
    from node.storage.store import Store, create_key_if_new

    configure_logging(logging.INFO)
    settings = load_config(config)
    node = settings.node
    if create_key_if_new(node):
        log.warning("made a key in %s: back it up, as the data are lost without it", node.keys_dir)
    if notice := held_notice(settings, Store.open(node)):
        log.warning("%s", notice)
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))

    with running_node(settings) as is_alive:
        log.info("ready: %s at %s:%d", node.ae_title, node.host, node.port)
        while not signalled and is_alive():
            heartbeat.beat(node.data_dir)
            time.sleep(0.5)
        heartbeat.stop_beating(node.data_dir)
        if not signalled:
            raise HyoidError(
                "A part of the node stopped; see the log. Start it again: nothing is lost."
            )
        log.info("stopping, once the work in hand is done")
