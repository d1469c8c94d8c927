"""hyoid serve"""

import logging
import signal
import time
from importlib.metadata import version

from models.errors import HyoidError
from node.cli.options import DEFAULT_CONFIG, ConfigOption, held_notice

log = logging.getLogger(__name__)


def serve(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Run the node, until Ctrl-C or SIGTERM."""
    from node.config import load_config
    from node.logs import configure_logging
    from node.pipeline import heartbeat
    from node.pipeline.service import running_node
    from node.storage import audit, logins
    from node.storage.store import Store, create_key_if_new, has_ledger

    settings = load_config(config)
    node = settings.node
    configure_logging(logging.INFO, node.log_format)
    if not node.ledger and create_key_if_new(node):
        log.warning("made a key in %s: back it up, as the data are lost without it", node.keys_dir)
    elif not has_ledger(node):
        log.warning("%s held no ledger, so a new one is begun", node.data_dir)
    store = Store.open(node)
    if notice := held_notice(settings, store):
        log.warning("%s", notice)
    if not logins.users(store):
        log.warning("the console has no login: `hyoid users add` makes one")
    signalled: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signalled.append(number))

    with running_node(settings) as running:
        destinations = [each.name for each in settings.destinations]
        told = {"version": version("hyoid"), "by": audit.account(), "destinations": destinations}
        audit.record_alone(store, "started", **told)
        was_ready, name = False, heartbeat.name_for(node)
        while not signalled and not running.fault:
            heartbeat.beat(node.data_dir, name)
            if not was_ready and (was_ready := all(running.parts().values())):
                log.info("ready: %s at %s", node.ae_title, settings.addresses)
            time.sleep(0.2)
        heartbeat.stop_beating(node.data_dir, name)
        if not signalled:
            raise HyoidError(f"{running.fault} Start the node again: nothing is lost.")
        log.info("stopping, once the work in hand is done")
    audit.record_alone(store, "stopped")
