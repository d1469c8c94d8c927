"""Follows a tutorial by running its own commands, in a hospital of phantoms."""

import re
import shlex
from pathlib import Path

from driving import hyoid, studies, wait_for
from paths import ROOT

from node.imaging.parsing import parse

CONFIG = Path("hyoid.toml")


class Reader:
    def __init__(self, page):
        self.text = (ROOT / "docs" / "start" / page).read_text()
        blocks = re.findall(r"```sh\n(.*?)```", self.text, re.DOTALL)
        self.commands = [shlex.split(line) for block in blocks for line in block.splitlines()]

    def takes(self, start):
        program, *arguments = self.commands.pop(0)
        assert program == "hyoid" and " ".join(arguments).startswith(start)
        return arguments

    def runs(self, start, *more):
        done = hyoid(*self.takes(start), *more)
        assert done.exit_code == 0, done.output
        return done.stdout


def routed(site, patient):
    """Sends their last study to the node, and gives its state once the node has done with it."""
    site.route(patient)

    def state():
        found = [e["state"] for e in studies(CONFIG) if e["study_uid"] == patient.study_uid]
        return found and found[0] not in ("receiving", "analysing", "sending") and found[0]

    return wait_for(state)


def results_in(site, modality):
    query = {"Level": "Instance", "Query": {"Modality": modality}}
    found = site.pacs.post("/tools/find", json=query).json()
    return [parse(site.pacs.get(f"/instances/{each}/file").content) for each in found]
