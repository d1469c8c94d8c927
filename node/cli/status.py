"""hyoid status and hyoid health"""

import json
from datetime import datetime

from models.errors import HyoidError
from node.admin.heartbeat import is_beating, is_beating_here
from node.cli.options import DEFAULT_CONFIG, ConfigOption, JsonOption, open_node, print_table


def status(config: ConfigOption = DEFAULT_CONFIG, as_json: JsonOption = False) -> None:
    """List the studies received, newest first, with each one's state, reason and remedy."""
    from node.admin.cluster_checks import workers_notice
    from node.registry.installed import held_notice
    from node.storage.lifecycle import StudyState
    from node.storage.overview import study_statuses

    settings, store = open_node(config)
    studies, notice = study_statuses(store), held_notice(settings, store)
    running = is_beating(store.folder)
    is_analysing = any(each.state == StudyState.ANALYSING for each in studies)
    if stalled := workers_notice(settings.node, store, is_analysing):
        notice = " ".join(filter(None, (stalled, notice)))
    if as_json:
        entries = [
            {
                "study_uid": s.study_uid,
                "state": s.state,
                "instances": s.instances,
                "reason": s.reason,
                "codes": list(dict.fromkeys(each.code.key for each in s.reasons)),
                "reasons": [each.as_json() for each in s.reasons],
                "remedy": s.remedy,
            }
            for s in studies
        ]
        print(json.dumps({"studies": entries, "running": running, "notice": notice}, indent=2))
        return
    print("The node is running." if running else "The node is not running.")
    if notice:
        print(notice)
    if not studies:
        print("No study has been received.")
        return
    print()
    rows = []
    for each in studies:
        received = f"{datetime.fromtimestamp(each.last_arrival_at):%Y-%m-%d %H:%M}"
        reason = f"{each.reason} What to do: {each.remedy}" if each.remedy else each.reason
        rows.append([received, each.study_uid, each.state, str(each.instances), reason])
    print_table(["received", "study", "state", "instances", "reason"], rows)


def health(config: ConfigOption = DEFAULT_CONFIG) -> None:
    """Exit with 0 if the node is running, and with 1 if not."""
    from node.config.settings import load_config

    if not is_beating_here(load_config(config).node):
        raise HyoidError("The node is not running.")
    print("The node is running.")
